"""Saves energy by putting idle CPU cores to sleep."""
