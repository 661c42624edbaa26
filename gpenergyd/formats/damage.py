"""The rule of every format: a cut or damaged row costs only itself, and gets a note."""

import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from gpenergyd.formats.files import FormatError

_NUMBER = re.compile(r"[+-]?(\d*)([.,]?)(\d*)")
_COMPARED = range(3, 100)  # how many lines before the last can show how a whole line ends
_STRAY = 30  # times as far out as any other value: the spikes of recorded load stay well within that


def strays(values: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Which values, at most one in a thousand, lie so far from the rest that they must be mistakes."""
    known = values[~np.isnan(values)]
    if len(known) < 20:  # too few to show their range
        return np.zeros(len(values), bool)
    middle = np.median(known)
    reach = max(np.sort(np.abs(known - middle))[-2 - len(known) // 1000], abs(middle) * 1e-4)
    return (np.abs(values - middle) > _STRAY * reach) & bool(reach)


def _ending(line: str, separator: str | None) -> tuple[bool, int] | None:
    """Whether the number that ends a line has decimals, and how many, or else how many digits it has."""
    number = _NUMBER.fullmatch(line.rsplit(separator, 1)[-1].strip()) if line.strip() else None
    return (bool(number[2]), len(number[3] if number[2] else number[1])) if number else None


class Damage:
    """The rows of a file that cannot be read, by their place in it."""

    def __init__(self, place: str = "line") -> None:
        self.causes: dict[int, str] = {}
        self._place = place
        self._doubts: tuple[str, ...] = ()

    def add(self, places: Iterable[int], cause: str) -> None:
        for place in places:
            self.causes.setdefault(int(place), cause)

    def uncut(self, text: str, separator: str | None) -> str:
        """The text, less a last line that has no line end and stops in a shorter number than those above."""
        if text.endswith("\n"):
            return text
        *above, last = text[-(1 << 20) :].split("\n")[-_COMPARED.stop :]
        endings = [ending for line in above if (ending := _ending(line, separator))]
        ending, line = _ending(last, separator), text.count("\n") + 1
        if ending and len(endings) in _COMPARED and ending < min(endings):
            self.add([line], "it is cut short")
            return text.removesuffix(last)
        if ending and ending[1] and not (ending[0] and ending >= max(endings, default=ending)):
            self._doubts = (f"line {line} has no line end; if the file was cut there, so is its last value",)
        return text

    def notes(self, read: int) -> tuple[str, ...]:
        """What to tell the user. Raises FormatError if fewer rows were read, since the layout is wrong."""
        if not self.causes:
            return self._doubts
        place, cause = min(self.causes.items())
        if len(self.causes) > read:
            raise FormatError(cause, place) if self._place == "line" else FormatError(cause)
        more = f", and {len(self.causes) - 1:,} more" * (len(self.causes) > 1)
        return (f"left out as damaged: {self._place} {place} ({cause}){more}", *self._doubts)
