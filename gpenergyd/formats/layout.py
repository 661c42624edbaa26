"""Where the table is in a CSV file: its separator, its header, and which lines and columns hold numbers."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, compress

from gpenergyd.formats.damage import Damage
from gpenergyd.formats.files import FormatError, NoTableError, check_size, quoted
from gpenergyd.formats.numbers import decimal_mark, is_missing, is_number, may_be_thousands, shows_thousands

MAX_LINES = 10_000_000  # bounds memory: each line becomes a Python string
MAX_COLUMNS = 10_000  # more than any machine has CPUs
_HEAD_LINES = 40  # searched for the header: enough for titles, units and some rows of data
_SAMPLE_CELLS = 4000  # examined to find the numeric columns and the decimal mark, in a few milliseconds

_NO_CONTENT = re.compile(r'[\s,;"]*$|"?#(?![A-Z/0]+[!?]|N/A)|```')
_SEPARATOR_HINT = re.compile(r'"?sep=.?"?')
_DATE_OR_CLOCK = re.compile(
    r"\s*(?:\d{1,4}[-/. ]+\w{1,9}[-/. ]+\d{1,4}|\w{3,9} \d{1,2},? \d{4}|\d{1,2}:\d\d)"
)
_MONTH = re.compile(r"\d{4}(?:[-/]\d\d|[- ]?Q\d)|(?:\d\d/|Q\d[- ]|[JFMASOND][aepuco][a-z]{1,7}[- ])\d{4}")
_UNIT = re.compile(
    r"|-|[(\[].*[)\]]|%|percent|pct|[mµun]?s|secs?|seconds|utc|k?w|watts|°.*|deg.*", re.IGNORECASE
)
_DAMAGED_NUMBER = re.compile(r"\d[.,]\d|\s\d+$|^#|^[+-]?inf(?:inity)?$", re.IGNORECASE)
_OPEN_QUOTE = re.compile(r'(?:^|[,;\t])"(?:[^"]|"")*$')
_TOTAL = re.compile(r'[\s,;"]*(?:grand )?(?:totals?|sum|summe|gesamt|average|avg|mean)\b', re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    separator: str
    decimal_mark: str | None
    names: list[str]
    """A name for each column; empty where the header gives none."""
    numeric: list[bool]
    rows: list[str]
    """The lines that hold data."""
    lines: list[int]
    """Each row's line number in the file, from 1."""
    notes: tuple[str, ...]


def split(line: str, separator: str, number: int | None = None) -> list[str]:
    if line.count(separator) > MAX_COLUMNS:
        raise FormatError(f"more than the limit of {MAX_COLUMNS:,} columns", number)
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise FormatError(f"not CSV: {error}", number) from None


def is_date(cell: str) -> bool:
    return bool(_DATE_OR_CLOCK.match(cell) or _MONTH.fullmatch(cell)) and not is_number(cell)


def _is_word(cell: str) -> bool:
    return not (is_missing(cell) or is_number(cell) or is_date(cell))


def _separator(head: Sequence[str]) -> str:
    for separator in "\t;,":
        divided = [separator in line and len(split(line, separator)) > 1 for line in head]
        if 2 * sum(divided) > len(head):
            break
    else:
        return ";" if any("," in line and is_number(line) for line in head) else ","
    # Under a header of one name, 12,5 is one number.
    names = [line for line in head if not is_number(line.strip('"'))]
    return ";" if separator == "," and names and not any("," in line for line in names) else separator


def _sample(rows: Sequence[str], separator: str) -> list[list[str]]:
    """Rows from all over the file, cut into cells."""
    width = rows[0].count(separator) + 1
    check_size(len(rows), width)
    step = max(1, len(rows) // max(20, _SAMPLE_CELLS // width))
    return [split(row, separator) for row in rows[::step]]


def _columns(sample: Sequence[Sequence[str]], width: int) -> list[list[str]]:
    """The cells of each column that are not missing."""
    return [[row[i] for row in sample if i < len(row) and not is_missing(row[i])] for i in range(width)]


def _header(head: Sequence[Sequence[str]]) -> tuple[int | None, int]:
    """The index of the row of names, if there is one, and that of the first row after it and its units."""
    width = Counter(map(len, head)).most_common(1)[0][0]
    valued = [i for i, cells in enumerate(_columns(head, width)) if not all(map(_is_word, cells))]

    def is_data(row: Sequence[str]) -> bool:
        cells = [row[i] for i in valued if i < len(row)]
        return not any(map(_is_word, cells)) and not all(map(is_missing, cells))

    first = next((i for i, row in enumerate(head) if is_data(row)), len(head))
    wordy = [i for i in range(first) if all(_is_word(cell) or is_missing(cell) for cell in head[i])]
    units = [i for i in wordy if all(_UNIT.fullmatch(cell.strip()) for cell in head[i])]
    worded = [i for i in wordy if any(map(_is_word, head[i]))]
    if not worded:
        # Columns may be named by number, as in time,0,1,2.
        return (first - 1, first) if first and first - 1 not in wordy else (None, 0)
    named = [i for i in worded if i not in units and not all(map(_DAMAGED_NUMBER.search, head[i]))]
    header = max(reversed(named or worded[:1]), key=lambda i: sum(bool(cell.strip()) for cell in head[i]))
    return header, header + 1 + (header + 1 in units)


def _lines(text: str) -> list[str]:
    """The lines. A row with line breaks in a quoted cell is joined, and empty lines keep the numbering."""
    if text.count("\n") > MAX_LINES:
        raise FormatError(f"more than the limit of {MAX_LINES:,} lines")
    lines = text.split("\n")
    unbalanced = [i for i, line in enumerate(lines) if line.count('"') % 2] if '"' in text else []
    for start, end in zip(unbalanced[::2], unbalanced[1::2], strict=False):
        if _OPEN_QUOTE.search(lines[start]):
            lines[start : end + 1] = [" ".join(lines[start : end + 1]), *[""] * (end - start)]
    return lines


def find_layout(text: str, damage: Damage) -> Layout:
    """Find the table among titles, comments, units, empty rows, repeated headers and rows of totals."""
    every = _lines(text)
    lines = [n for n, line in enumerate(every, 1) if line[:1].isalnum() or not _NO_CONTENT.match(line)]
    if lines and _SEPARATOR_HINT.fullmatch(every[lines[0] - 1]):
        del lines[0]
    if not lines:
        raise NoTableError("no rows of numbers")
    separator = _separator([every[n - 1] for n in lines[:_HEAD_LINES]])
    head = [split(every[n - 1], separator, n) for n in lines[:_HEAD_LINES]]
    header, start = _header(head)
    heading = None if header is None else every[lines[header] - 1]
    first_line, lines = lines[0], [n for n in lines[start:] if every[n - 1] != heading]
    if lines[-1:] == [len(every)] and len(damage.uncut(text, separator)) < len(text):
        lines.pop()
    while lines and _TOTAL.match(every[lines[-1] - 1]):
        lines.pop()
    if not lines:
        raise NoTableError(f"no rows of numbers under {quoted(every[first_line - 1])}", first_line)
    rows = [every[n - 1] for n in lines]
    names = [""] * len(head[0]) if header is None else [" ".join(name.split()) for name in head[header]]
    # A row that is cut within its first cell tells nothing of that column.
    columns = _columns([row for row in _sample(rows, separator) if row[1:] or not names[1:]], len(names))
    # A few numbers make a column numeric, so that stray words in it are reported and not dropped with it.
    numeric = [5 * sum(map(is_number, cells)) >= len(cells) for cells in columns]
    numbers = list(chain.from_iterable(compress(columns, numeric)))
    mark = decimal_mark(numbers, separator)
    ambiguous = separator == ";" and mark == "." and may_be_thousands(numbers)
    if ambiguous and any(map(shows_thousands, compress(columns, numeric))):
        mark, ambiguous = ",", False
    notes = ("points, as in 1.234, are read as decimal points and not as thousands",) if ambiguous else ()
    return Layout(separator, mark, names, numeric, rows, lines, notes)
