"""Numbers as spreadsheets write them: decimal commas, grouped thousands, percent signs."""

import math
import re
import unicodedata
from collections.abc import Sequence

from gpenergyd.formats.files import FormatError, quoted

_MISSING = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "null", "none", "undefined"})

_NUMBER = r"[+-]?(?:(?:[1-9]\d{0,2}(?:[G '’]\d{3})+|\d+)(?:[M]\d*)?|[M]\d+)(?:[eE][+-]?\d+)?"  # Group, Mark
_WITH_MARK = {mark: re.compile(_NUMBER.replace("G", by).replace("M", mark)) for mark, by in (".,", ",.")}
_WITH_UNIT = re.compile(r"[-\d.,]*\d ?((?:[kKMGT]i?B?|[BM]il|B|[mµn]?s|k?W|req|ops)(?:/s)?)")
_TO_PLAIN = {".": str.maketrans("", "", ", '’"), ",": str.maketrans(",", ".", ". '’")}


def _tidy(cell: str) -> str:
    cell = unicodedata.normalize("NFKC", cell).replace("−", "-").strip().removesuffix("%").rstrip()
    # Accountants' negatives: (12.5) and 12.5-
    return "-" + cell[:-1].removeprefix("(") if cell.endswith("-") or cell[:1] + cell[-1:] == "()" else cell


def _readings(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark that fits it."""
    cell = _tidy(cell)
    return {mark: float(cell.translate(_TO_PLAIN[mark])) for mark in ".," if _WITH_MARK[mark].fullmatch(cell)}


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in _MISSING


def is_number(cell: str) -> bool:
    return bool(_WITH_MARK["."].fullmatch(cell) or _readings(cell))


def decimal_mark(columns: Sequence[Sequence[str]], separator: str) -> tuple[str | None, bool]:
    """The mark that these columns use, or None if they leave it open; and whether it is only the likelier."""
    marks = [_readings(cell).keys() for cells in columns for cell in cells if "," in cell or "." in cell]
    if len(proven := {mark for one in marks if len(one) == 1 for mark in one}) == 1:
        return proven.pop(), False
    # Spreadsheets separate by semicolons precisely where the comma is the decimal mark.
    if any("," in cell for cells in columns for cell in cells):
        return "," if separator == ";" and not proven else None, False
    if proven or not marks or separator != ";":
        return ".", False
    # In 950 and 1.200 the point groups thousands: as decimals, 950 would be 950.000.
    padded = [cells for cells in columns if any("." in cell and _tidy(cell).endswith("0") for cell in cells)]
    return (",", False) if any("." not in cell for cells in padded for cell in cells) else (".", True)


def to_number(cell: str, mark: str | None) -> float:
    """The value of a cell: NaN if it is missing, and infinite if it is damaged or in doubt."""
    if mark and _WITH_MARK[mark].fullmatch(cell):
        return float(cell.translate(_TO_PLAIN[mark]))
    readings = _readings(cell)
    values = {readings[mark]} if mark in readings else set(readings.values())
    return values.pop() if len(values) == 1 else math.nan if is_missing(cell) else math.inf


def fault(name: str, cell: str, line: int) -> str:
    """Why a cell has no value. Raises FormatError on doubt: to leave out `1.2 K` would lose a peak."""
    what, both = f"column {quoted(name)}: {quoted(cell)}", _readings(cell)
    if _WITH_UNIT.fullmatch(cell.strip()):
        raise FormatError(f"{what} has a unit; export plain numbers (Grafana: no Formatted data)", line)
    if len(set(both.values())) > 1:
        raise FormatError(f"{what} may be {both['.']:g} or {both[',']:g}; save it without grouping", line)
    return f"{what} is {'too large' if both else 'not a number'}"
