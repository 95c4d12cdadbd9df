"""Seeded synthetic phantoms and lint, for the demo and the tests. They back no claim of accuracy."""
