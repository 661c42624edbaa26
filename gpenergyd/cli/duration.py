"""Lengths of time on the command line: 90, 90s, 30m, 1h30m, 2d."""

import re

import click

_SECONDS = {"ms": 0.001, "": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
_PART = r"([0-9]{1,9}(?:\.[0-9]+)?) ?(ms|sec|min|[smhdw]|$) ?"


def duration(value: object) -> float:
    text = str(value).strip()
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, text))
    if not (re.fullmatch(f"(?:{_PART})+", text) and seconds > 0):
        raise click.BadParameter(f"{text!r} is not a length of time such as 90s, 30m, 1h30m or 2d")
    return seconds


DURATION = click.types.FuncParamType(duration)
"""Gives seconds, above 0."""
