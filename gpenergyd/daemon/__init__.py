"""The running service: its loop, signals, control socket and metrics."""
