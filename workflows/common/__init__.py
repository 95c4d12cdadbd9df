"""What the programs share: their edges, their tables, and the way from a folder to a tuned collection."""
