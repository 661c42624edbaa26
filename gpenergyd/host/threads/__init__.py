"""Finds the threads that may be re-pinned, and sets their masks."""
