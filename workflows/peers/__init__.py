"""What a user would write without this package, for `workflows.tuning_speed` to time."""
