"""Numbers as spreadsheets write them: decimal commas, grouped thousands, percent signs."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence

from gpenergyd.formats.files import FormatError, quoted

MISSING = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "null", "none", "undefined"})

_EXPONENT = r"(?:[eE][+-]?[0-9]+)?"
_WITH_MARK = {
    ".": re.compile(
        rf"[+-]?(?:(?:[1-9][0-9]{{0,2}}(?:[, '’][0-9]{{3}})+|[0-9]+)(?:\.[0-9]*)?|\.[0-9]+){_EXPONENT}"
    ),
    ",": re.compile(
        rf"[+-]?(?:(?:[1-9][0-9]{{0,2}}(?:[. '’][0-9]{{3}})+|[0-9]+)(?:,[0-9]*)?|,[0-9]+){_EXPONENT}"
    ),
}
_WITH_UNIT = re.compile(r"[-\d.,]*\d ?((?:[kKMGT]i?B?|[BM]il|B|[mµn]?s|k?W|req|ops)(?:/s)?)")
_TO_PLAIN = {".": str.maketrans("", "", ", '’"), ",": str.maketrans(",", ".", ". '’")}


def _tidy(cell: str) -> str:
    cell = unicodedata.normalize("NFKC", cell).replace("−", "-").strip().removesuffix("%").rstrip()
    # Accountants' negatives: (12.5) and 12.5-
    return "-" + cell[:-1].removeprefix("(") if cell.endswith("-") or cell[:1] + cell[-1:] == "()" else cell


def _readings(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark that fits it."""
    cell = _tidy(cell)
    return {
        mark: float(cell.translate(_TO_PLAIN[mark]))
        for mark, form in _WITH_MARK.items()
        if form.fullmatch(cell)
    }


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING


def is_number(cell: str) -> bool:
    return bool(_WITH_MARK["."].fullmatch(cell) or _readings(cell))


def may_be_thousands(cells: Iterable[str]) -> bool:
    """Whether every point in these cells might also group thousands, as in 12.794."""
    pointed = [cell for cell in cells if "." in cell]
    return bool(pointed) and all(len(_readings(cell)) > 1 for cell in pointed)


def shows_thousands(column: Sequence[str]) -> bool:
    """Whether points must group thousands, as in 950 and 1.200: as decimals, 950 would be 950.000."""
    padded = any("." in cell and _tidy(cell).endswith("0") for cell in column)
    return padded and may_be_thousands(column) and not all("." in cell for cell in column)


def decimal_mark(cells: Iterable[str], separator: str) -> str | None:
    """The mark that these cells use, or None if they leave it open, as "1,234" alone does."""
    marked = [cell for cell in cells if "," in cell or "." in cell]
    if not any("," in cell or cell.count(".") > 1 for cell in marked):
        return "."
    proven = {next(iter(marks)) for marks in map(_readings, marked) if len(marks) == 1}
    if len(proven) == 1:
        return proven.pop()
    # Spreadsheets separate by semicolons precisely where the comma is the decimal mark.
    return "," if separator == ";" and not proven else None


def refuse_units(name: str, cells: Sequence[str], lines: Sequence[int]) -> None:
    """Raise FormatError if cells name their units. Leaving out `1.2 K` beside `950` would lose the peaks."""
    found = {
        line: unit[1]
        for line, cell in zip(lines, cells, strict=True)
        if (unit := _WITH_UNIT.fullmatch(cell.strip()))
    }
    if found:
        units = ", ".join(dict.fromkeys(found.values()))
        advice = "export plain numbers: in Grafana, turn off Formatted data"
        raise FormatError(f"column {quoted(name)} has units in its cells ({units}); {advice}", min(found))


def to_number(cell: str, mark: str | None) -> float:
    """The value of a cell, NaN if it is missing. Raises ValueError on damage, and FormatError on doubt."""
    readings = _readings(cell)
    if not readings:
        if is_missing(cell):
            return math.nan
        raise ValueError(f"{quoted(cell)} is not a number")
    if mark not in readings and len(set(readings.values())) > 1:
        raise FormatError(
            f"{quoted(cell)} may be {readings['.']:g} or {readings[',']:g}; "
            "save the file with decimal points and no thousands separators"
        )
    value = readings[mark] if mark in readings else next(iter(readings.values()))
    if math.isinf(value):
        raise ValueError(f"{quoted(cell)} is too large")
    return value
