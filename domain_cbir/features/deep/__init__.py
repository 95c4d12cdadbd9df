"""The feature `embedding`. Only `network` imports torch, and only when a model is first needed."""
