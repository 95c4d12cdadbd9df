"""Finds, in other frames, the place that looks most like a box on one frame."""
