"""What a user would write without this package, for `benchmark` and `tuning_speed` to time."""
