"""The commands that record load and analyse files. None of them needs the daemon."""
