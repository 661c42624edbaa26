"""Where the table is in a CSV file: its separator, its header, and which lines and columns hold numbers."""

import csv
import re
from collections.abc import Sequence
from itertools import compress, pairwise
from statistics import mode

import numpy as np

from gpenergyd.formats.damage import Damage
from gpenergyd.formats.files import FormatError, NoTableError, check_size, quoted
from gpenergyd.formats.numbers import decimal_mark, is_missing, is_number

MAX_LINES = 10_000_000  # bounds memory: each line becomes a Python string
MAX_COLUMNS = 10_000  # more than any machine has CPUs
_HEAD_LINES = 40  # searched for the header: enough for titles, units and some rows of data
_SAMPLE_CELLS = 4000  # examined to find the numeric columns and the decimal mark, in a few milliseconds

_NO_CONTENT = re.compile(r'[\s,;"]*$|"?#(?![A-Z/0]+[!?]|N/A)|```|"?sep=.?"?$')
_DATE = re.compile(
    r"\d{1,4}[-/. ]+\w{1,9}[-/. ]+\d{1,4}|\w{3,9} \d{1,2},? \d{4}|\w{3} \w{3} +\d|\d{1,2}:\d\d"
    r"|(?:\d{4}(?:[-/]\d\d|[- ]?Q\d)|(?:\d\d/|Q\d[- ])\d{4}|[JFMASOND][aepuco][a-z]{1,7}[- ]\d{2,4})$"
)
_UNIT = re.compile(r"(?i)|-|[(\[].*[)\]]|%|percent|pct|[mµun]?s|secs?|seconds|utc|k?w|watts|°.*|deg.*")
_DAMAGED_NUMBER = re.compile(r"\d[.,]\d|\s\d+$|^#|^[+-]?inf(?:inity)?$", re.IGNORECASE)
_OPEN_QUOTE = re.compile(r'(?:^|[,;\t])"(?:[^"]|"")*$')
_ROW_START = re.compile(r'"?\d[-\d.:/TZ ]*"?[,;\t]')
_TOTAL = re.compile(r'[\s,;"]*(?:grand )?(?:totals?|sum|summe|gesamt|average|avg|mean)\b', re.IGNORECASE)


def split(line: str, separator: str) -> list[str]:
    if '"' not in line:
        return line.split(separator)
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:  # a cell of over 128 KiB, which is damage
        return [line]


def is_date(cell: str) -> bool:
    return bool(_DATE.match(cell.strip())) and not is_number(cell)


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


def _columns(sample: Sequence[Sequence[str]], width: int) -> list[list[str]]:
    """The cells of each column that are not missing."""
    return [[row[i] for row in sample if i < len(row) and not is_missing(row[i])] for i in range(width)]


def _header(head: Sequence[Sequence[str]]) -> tuple[int | None, int]:
    """The index of the row of names, if there is one, and that of the first row after it and its units."""
    width = mode(map(len, head))
    valued = [i for i, cells in enumerate(_columns(head, width)) if not all(map(_is_word, cells))]
    cells = ([row[i] for i in valued if i < len(row) and not is_missing(row[i])] for row in head)
    first = next((i for i, row in enumerate(cells) if row and not any(map(_is_word, row))), len(head))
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
    for start, end in pairwise(unbalanced):
        # A stray quote must not swallow the rows after it.
        if _OPEN_QUOTE.search(lines[start]) and not any(map(_ROW_START.match, lines[start + 1 : end + 1])):
            lines[start : end + 1] = [" ".join(lines[start : end + 1]), *[""] * (end - start)]
    return lines


class Layout:
    """The table among titles, comments, units, empty rows, repeated headers and rows of totals."""

    def __init__(self, text: str, damage: Damage) -> None:
        every = np.array(_lines(text), object)
        filled = np.strings.isalnum(initials := every.astype("U1")) & (initials != "s")  # as sep= begins
        filled[~filled] = [not _NO_CONTENT.match(line) for line in every[~filled]]
        lines = np.flatnonzero(filled) + 1
        if not (top := every[lines[:_HEAD_LINES] - 1].tolist()):
            raise NoTableError("no rows of numbers") if text.strip() else FormatError("the file is empty")
        if max(line.count(separator) for line in top for separator in ",;\t") > MAX_COLUMNS:
            raise FormatError(f"more than the limit of {MAX_COLUMNS:,} columns")
        self.separator = separator = _separator(top)
        header, start = _header(head := [split(line, separator) for line in top])
        heading, names = (None, [""] * len(head[0])) if header is None else (top[header], head[header])
        self.titles = [line.strip(' \t,;"#') for line in every[: lines[header or 0] - 1]]
        first_line, lines = lines[0], lines[start:][(every != np.array(heading, object))[lines[start:] - 1]]
        if len(every) in lines[-1:] and len(damage.uncut(text, separator)) < len(text):
            lines = lines[:-1]
        while len(lines) and _TOTAL.match(every[lines[-1] - 1]):
            lines = lines[:-1]
        if not len(lines):
            raise NoTableError(f"no rows of numbers under {quoted(top[0])}", first_line)
        check_size(len(lines), len(names))
        self.names = [" ".join(name.split()) for name in names]  # empty where the header gives none
        self.lines, self.rows = lines, every[lines - 1]
        step = 1 + len(lines) // max(20, _SAMPLE_CELLS // len(names))
        sample = [split(row, separator) for row in self.rows[::step]]
        # A row that is cut within its first cell tells nothing of that column.
        columns = _columns([row for row in sample if row[1:] or not names[1:]], len(names))
        # A few numbers make a column numeric, so that stray words in it are reported, not dropped with it.
        self.numeric = [5 * sum(map(is_number, cells)) >= len(cells) for cells in columns]
        self.decimal_mark, doubt = decimal_mark(list(compress(columns, self.numeric)), separator)
        self.notes = ("points, as in 1.234, are read as decimal points and not as thousands",) * doubt
