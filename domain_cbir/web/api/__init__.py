"""The JSON API. The pages call the same functions, so the two cannot disagree."""
