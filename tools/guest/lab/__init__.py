"""Real services on a real kernel, with and without the installed daemon: python -m tools.guest.lab --help"""
