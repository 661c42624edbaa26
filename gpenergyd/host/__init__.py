"""The only code that reads or writes Linux. Each part takes a root, so it also reads a recording."""
