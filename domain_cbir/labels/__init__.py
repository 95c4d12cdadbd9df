"""Label files, from bytes to items.

    files -> table -> matching -> applying, to a collection; or bales, to photos that are to be graded

`faults` checks a table before it is matched. `names`, `hvi` and `schemes` say what cells mean, and `grids`
reads a sheet of weights.
"""
