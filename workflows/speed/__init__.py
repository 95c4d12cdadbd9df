"""The rows of `workflows.benchmark`."""
