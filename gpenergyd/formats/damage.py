"""The rule of every format: a cut or damaged row costs only itself, and gets a note."""

import re
from collections.abc import Iterable

import numpy as np

from gpenergyd.formats.arrays import Floats, Mask
from gpenergyd.formats.files import FormatError

LARGEST = 1e100  # nothing that is measured comes near it, and sums of squares stay finite below it
_LAST_CELL = re.compile(r'"?[+-]?([-\d:T ]*)([.,]?)(\d*)(%?"?|Z)')  # a number or a time, and what closes it
_COMPARED = range(3, 100)  # how many lines before the last can show how a whole line ends
_STRAY = 30  # times as far out as any other value: the spikes of recorded load stay well within that


def strays(values: Floats) -> Mask:
    """Which values, at most one in a thousand, lie so far from the rest that they must be mistakes."""
    known = values[~np.isnan(values)]
    if len(known) < 20:  # too few to show their range
        return np.zeros(len(values), bool)
    middle = np.median(known)
    reach = max(np.sort(np.abs(known - middle))[-2 - len(known) // 1000], abs(middle) * 1e-4)
    return (np.abs(values - middle) > _STRAY * reach) & bool(reach)


def _ending(line: str, separator: str | None) -> tuple[bool, bool, int] | None:
    """How far a line's last cell gets: whether it is closed, whether it has decimals, and its digits."""
    cell = _LAST_CELL.fullmatch(line.rsplit(separator, 1)[-1].strip()) if line.strip() else None
    return (bool(cell[4]), bool(cell[2]), 0 if cell[4] else len(cell[3 if cell[2] else 1])) if cell else None


class Damage:
    """The rows of a file that cannot be read, by their place in it."""

    def __init__(self, place: str = "line") -> None:
        self.causes: dict[int, str] = {}
        self.foreign: list[int] = []  # lines that seem to be another program's output
        self._place = place
        self._doubts: list[str] = []

    def add(self, places: Iterable[int], cause: str) -> None:
        for place in places:
            self.causes.setdefault(int(place), cause)

    def uncut(self, text: str, separator: str | None, first_line: int = 1) -> str:
        """The text, less a last line that has no line end and stops in a shorter cell than those above."""
        *above, last = text[-(1 << 20) :].split("\n")[-_COMPARED.stop :]
        if not (ending := _ending(last, separator)) or ending[0]:
            return text
        endings = [one for row in above if (one := _ending(row, separator))]
        line = first_line + text.count("\n")
        if len(endings) in _COMPARED and ending < min(endings):
            self.add([line], "it is cut short")
            return text.removesuffix(last)
        if any(ending) and not (ending[1] and ending >= max(endings, default=ending)):
            self._doubts = [f"line {line} has no line end; if the file was cut there, so is its last value"]
        return text

    def notes(self, read: int) -> tuple[str, ...]:
        """What to tell the user. Raises FormatError if fewer rows were read, since the layout is wrong."""
        place, cause = min(self.causes.items(), default=(0, ""))
        if len(self.causes) > read:
            raise FormatError(cause, place if self._place == "line" else None)
        more = f", and {len(self.causes) - 1:,} more" * (len(self.causes) > 1)
        notes = [f"left out as damaged: {self._place} {place} ({cause}){more}"] * bool(self.causes)
        if lines := self.foreign:
            notes.append(f"lines of other output are left out: {len(lines):,}, from line {lines[0]}")
        return (*notes, *self._doubts)
