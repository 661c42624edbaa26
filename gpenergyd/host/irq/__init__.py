"""Steers interrupts and the kernel's own work away from parked CPUs."""
