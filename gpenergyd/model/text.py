"""Text for people: names from outside made safe to show, and lengths of time."""


def printable(text: str) -> str:
    """Spell out control characters, so that a name can neither drive a terminal nor start a log line."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def roughly(seconds: float) -> str:
    """A length of time, such as `3 hours` or `0.25 seconds`."""
    units = (86400, "day"), (3600, "hour"), (60, "minute")
    size, unit = next((each for each in units if seconds >= 2 * each[0]), (1, "second"))
    number = f"{seconds / size:,.0f}" if seconds >= 2 else f"{seconds:.2g}"
    return f"{number} {unit}{'s' * (number != '1')}"
