"""What /proc and /sys say of processes, CPUs and cgroups."""
