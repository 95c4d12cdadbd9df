"""The collection's SQLite file, and the scan cache derived from it. No SQL lives anywhere else."""
