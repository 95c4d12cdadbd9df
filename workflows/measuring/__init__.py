"""Instruments: scores, intervals, a simulated user, time and memory."""
