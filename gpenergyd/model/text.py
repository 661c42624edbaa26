"""Text from outside (process names, column names, paths), made safe to show."""


def printable(text: str) -> str:
    """Spell out control characters, so that a name can neither drive a terminal nor start a log line."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
