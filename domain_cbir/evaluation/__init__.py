"""Scores rankings against labels."""
