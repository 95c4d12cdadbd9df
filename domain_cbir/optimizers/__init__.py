"""Population searches that maximise a fitness over the unit cube. They know nothing of images."""
