"""Measurements of load, delay, sleep and power."""
