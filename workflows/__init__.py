"""Programs on the public API. They are not installed: run them from a clone, with `python -m`."""
