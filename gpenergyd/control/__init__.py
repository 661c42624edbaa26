"""Everything that decides. Pure: no clock, no files, no system calls."""
