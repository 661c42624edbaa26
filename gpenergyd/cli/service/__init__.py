"""The commands that show and steer the daemon on this machine."""
