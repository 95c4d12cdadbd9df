"""One published experiment a file. Each has `reproduce(study)`, and an entry in `workflows.reproduce`."""
