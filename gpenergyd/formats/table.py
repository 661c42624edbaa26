"""CSV tables of numbers, read as spreadsheets save them and written so that spreadsheets open them safely."""

import csv
import io
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain, compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gpenergyd.formats.damage import Damage
from gpenergyd.formats.files import FormatError, NoTableError, quoted, read_text
from gpenergyd.formats.layout import Layout, find_layout, split
from gpenergyd.formats.numbers import refuse_units, to_number
from gpenergyd.formats.output import write_output
from gpenergyd.model.text import printable

_CHUNK_ROWS = 2048  # parsed at once: few, because one odd cell sends its whole chunk the slow way

_Chunk = tuple[NDArray[np.float64], list[list[str]]]
"""Some rows' numbers, and their columns of text."""


@dataclass(frozen=True)
class Table:
    names: tuple[str, ...]
    """The names of the numeric columns, in the file's order. One without a name is `column 3`."""
    values: NDArray[np.float64]
    """A row for each row of data and a column for each name. NaN is missing, as is all of a damaged row."""
    lines: Sequence[int]
    """Each row's line in the file, for error messages."""
    text: Mapping[str, list[str]]
    """The other columns, such as remarks and dates."""
    has_header: bool
    damage: Damage
    notes: tuple[str, ...] = ()
    """What was assumed in reading."""

    def remarks(self) -> tuple[str, ...]:
        """The notes, and those on damage. Raises FormatError if most rows are damaged."""
        return self.damage.notes(len(self.lines) - len(self.damage.causes.keys() & self.lines)) + self.notes


def _with_points(rows: list[str], layout: Layout) -> list[str]:
    """The rows with decimal points. Raises ValueError if they mix marks, since 1.234 may then be 1234."""
    if layout.decimal_mark == ".":
        return rows
    text = "\n".join(rows)
    if layout.decimal_mark is None or layout.separator == "," or "." in text:
        raise ValueError
    return text.replace(",", ".").split("\n")


def _read_plain(rows: list[str], layout: Layout) -> _Chunk:
    """Read the usual rows, of plain numbers with none missing, by NumPy. Raises ValueError on others."""
    fields = np.dtype([(str(i), float if numeric else object) for i, numeric in enumerate(layout.numeric)])
    plain = _with_points(rows, layout)
    cells = np.loadtxt(plain, fields, comments=None, delimiter=layout.separator, quotechar='"', ndmin=1)
    numbers = [cells[str(i)] for i, numeric in enumerate(layout.numeric) if numeric]
    values = np.array(numbers).reshape(len(numbers), len(rows)).T
    if np.isinf(values).any():
        raise ValueError
    text = [cells[str(i)].tolist() for i, numeric in enumerate(layout.numeric) if not numeric]
    return values, text if plain is rows else [[cell.replace(".", ",") for cell in column] for column in text]


def _read_cells(layout: Layout, part: slice, number: Callable[[str], float], damage: Damage) -> _Chunk:
    """Read rows cell by cell, which takes every other spelling and can say which cell is wrong."""
    width, names = len(layout.names), list(compress(_names(layout), layout.numeric))
    required = max(
        (i + 1 for i, name in enumerate(layout.names) if name and layout.numeric[i]), default=width
    )
    table, values = [], []
    for row, line in zip(layout.rows[part], layout.lines[part], strict=True):
        cells = split(row, layout.separator, line) if '"' in row else row.split(layout.separator)
        if len(cells) < required or any(map(str.strip, cells[width:])):
            damage.add([line], f"{len(cells)} cells where the table has {width} columns")
            cells = []
        table.append(cells := cells[:width] + [""] * (width - len(cells)))
        numbers: list[float] = []
        try:
            numbers.extend(map(number, compress(cells, layout.numeric)))
        except FormatError as error:
            raise FormatError(f"column {quoted(names[len(numbers)])}: {error}", line) from None
        except ValueError as error:
            refuse_units(names[len(numbers)], [list(compress(cells, layout.numeric))[len(numbers)]], [line])
            damage.add([line], f"column {quoted(names[len(numbers)])}: {error}")
            numbers = [np.nan] * len(names)
        values.append(numbers)
    text = [[cells[i] for cells in table] for i, numeric in enumerate(layout.numeric) if not numeric]
    return np.array(values), text


def _read_chunks(layout: Layout, damage: Damage) -> Iterable[_Chunk]:
    number = lru_cache(1 << 16)(partial(to_number, mark=layout.decimal_mark))
    for start in range(0, len(layout.rows), _CHUNK_ROWS):
        part = slice(start, start + _CHUNK_ROWS)
        try:
            chunk = _read_plain(layout.rows[part], layout)
        except ValueError:
            chunk = _read_cells(layout, part, number, damage)
        yield chunk


def _names(layout: Layout) -> list[str]:
    return [name or f"column {i}" for i, name in enumerate(layout.names, 1)]


def _is_filler(column: NDArray[np.float64], first: bool) -> bool:
    """Whether a column is left by a trailing separator, or is the row numbers of pandas and R."""
    shift = (column - np.arange(len(column)))[~np.isnan(column)]
    counts = first and set(shift.tolist()) in ({0}, {1})
    return counts or bool(np.isnan(column).all())


def parse_table(text: str) -> Table:
    """As `read_table`, from text. Raises FormatError."""
    layout = find_layout(text, damage := Damage())
    names = _names(layout)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise FormatError(f"more than one column is named {quoted(repeated[0])}", layout.lines[0] - 1)
    chunks = list(_read_chunks(layout, damage))
    values = np.concatenate([numbers for numbers, _ in chunks])
    has_header = any(layout.names)
    numeric = list(compress(range(len(names)), layout.numeric))
    keep = [
        bool(layout.names[i]) or not _is_filler(column, has_header and i == 0)
        for i, column in zip(numeric, values.T, strict=True)
    ]
    others = [name for name, is_numeric in zip(names, layout.numeric, strict=True) if not is_numeric]
    words = {name: list(chain.from_iterable(text[i] for _, text in chunks)) for i, name in enumerate(others)}
    if not any(keep):
        for name, cells in words.items():
            refuse_units(name, cells, layout.lines)
        raise NoTableError(f"expected columns of numbers, found {quoted(layout.rows[0])}", layout.lines[0])
    kept = tuple(names[i] for i in compress(numeric, keep))
    table = Table(kept, values[:, keep], layout.lines, words, has_header, damage, layout.notes)
    try:
        table.remarks()
    except FormatError as error:
        raise NoTableError(error.cause, error.line) from None
    return table


def read_table(path: Path) -> Table:
    """Read a CSV file. Raises InputError with the file, line and cause."""
    try:
        return parse_table(read_text(path))
    except FormatError as error:
        raise error.in_file(path) from None


def format_header(names: Iterable[str]) -> str:
    """A line of names, none of which a spreadsheet would run as a formula, or a terminal as a command."""
    line = io.StringIO()
    safe = (
        "'" + name if name.lstrip().startswith(("=", "+", "-", "@")) else name
        for name in map(printable, names)
    )
    csv.writer(line, lineterminator="\n").writerow(safe)
    return line.getvalue()


def format_rows(columns: Iterable[NDArray[np.generic]], digits: int = 15) -> str:
    """Lines of numbers, to `digits` significant digits and empty for NaN. Columns of dates are ISO 8601."""
    arrays = list(columns)
    line = ",".join("%s" if array.dtype.kind == "M" else f"%.{digits}g" for array in arrays) + "\n"
    cells = ((array.astype(str) if array.dtype.kind == "M" else array).tolist() for array in arrays)
    return "".join(line % row for row in zip(*cells, strict=True)).replace("nan", "")


def write_table(path: Path, names: Iterable[str], columns: Iterable[NDArray[np.generic]]) -> None:
    """Write a CSV file whole, or leave what was there."""
    write_output(path, (format_header(names) + format_rows(columns)).encode())
