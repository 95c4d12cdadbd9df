"""Distances and nearest items, on plain arrays."""
