"""Programs on the public API. They are not installed: run them from a clone, with `python -m`.

Each module here is a program. The packages beside them hold what the programs are made of.
"""
