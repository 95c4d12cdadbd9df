"""A cotton lab's work: calibrate the rig, measure samples, and grade them by the references."""
