"""A QEMU guest in which the daemon may change anything: tests and benchmarks drive it from outside."""
