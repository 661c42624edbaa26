"""What helps or hinders saving energy on a machine."""
