"""The values that cross boundaries. Nothing here imports numpy at run time."""
