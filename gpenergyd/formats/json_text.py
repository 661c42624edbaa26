"""JSON documents of a known shape, and the points that monitoring services answer with."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np

from gpenergyd.formats.arrays import Floats, Indexes, pivot
from gpenergyd.formats.damage import LARGEST, Damage
from gpenergyd.formats.files import Content, FormatError


def decode(content: Content, kind: object) -> Any:
    """Decode and validate. Numbers may be written as strings. Raises FormatError."""
    try:
        return msgspec.json.decode(content, type=kind, strict=False)
    except (msgspec.ValidationError, UnicodeDecodeError, RecursionError) as error:
        raise FormatError(f"unexpected JSON: {error}") from None
    except msgspec.DecodeError as error:
        byte = re.search(r"\(byte (\d+)\)", str(error))
        before = bytes(content[: int(byte[1])]) if byte else bytes(content).rstrip()
        raise FormatError(str(error) if byte else "the JSON is cut short", before.count(b"\n") + 1) from None


def _number(cell: Any) -> float:
    try:
        return float(cell)
    except (TypeError, ValueError, OverflowError):
        return np.inf


def tabulate(times: Floats, series: Indexes, cells: Iterable[Any]) -> tuple[Floats, Floats, tuple[str, ...]]:
    """The distinct times of some points, a table with a column for each series, and notes on damage."""
    values, damage = np.fromiter(map(_number, cells), float), Damage("point")
    sound = (np.abs(times) < LARGEST) & ~(np.abs(values) > LARGEST)
    damage.add(1 + np.flatnonzero(~sound), "not a time and a number")
    return *pivot(times[sound], series[sound], values[sound], series.max() + 1), damage.notes(sound.sum())
