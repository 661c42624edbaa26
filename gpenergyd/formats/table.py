"""CSV tables of numbers, read as spreadsheets save them and written so that spreadsheets open them safely."""

import csv
import io
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpenergyd.formats.arrays import Floats, Indexes
from gpenergyd.formats.damage import LARGEST, Damage
from gpenergyd.formats.files import Content, FormatError, NoTableError, decoded, quoted, read_file
from gpenergyd.formats.layout import Layout, split
from gpenergyd.formats.numbers import fault, to_number
from gpenergyd.formats.output import write_output
from gpenergyd.model.text import printable

_SWAP = str.maketrans(",.", ".,")
_CHUNK_ROWS = 2048  # parsed at once: few, because one odd cell sends its whole chunk the slow way


class Table(NamedTuple):
    names: tuple[str, ...]  # of the numeric columns, in the file's order; one without a name is `column 3`
    values: Floats  # NaN is missing, as is all of a damaged row
    lines: Indexes
    text: Mapping[str, NDArray[np.object_]]  # the other columns, such as remarks and dates
    has_header: bool
    damage: Damage
    notes: tuple[str, ...] = ()
    titles: Sequence[str] = ()  # the lines above the header

    def remarks(self) -> tuple[str, ...]:
        """What was assumed or damaged. Raises FormatError if most rows are damaged."""
        return self.damage.notes(int((~np.isin(self.lines, list(self.damage.causes))).sum())) + self.notes


def _read_chunk(layout: Layout, start: int, number: Callable[[str], float], damage: Damage) -> NDArray[Any]:
    """Some rows' cells. NumPy reads plain numbers with none missing, and `number` all other spellings."""
    rows, width = layout.rows[start : start + _CHUNK_ROWS].tolist(), len(layout.names)
    kinds = np.dtype([(str(i), float if one else object) for i, one in enumerate(layout.numeric)])
    if layout.decimal_mark == "." or (layout.decimal_mark == "," and layout.separator != ","):
        # NumPy knows only decimal points, so the marks are swapped for it, and back again in text.
        swap = layout.decimal_mark == ","
        plain = "\n".join(rows).translate(_SWAP).split("\n") if swap else rows
        # Equal cells become one string, which saves memory and later comparisons.
        text = cache(lambda cell: (cell.translate(_SWAP) if swap else cell).strip())
        load = partial(np.loadtxt, converters={i: text for i, one in enumerate(layout.numeric) if not one})
        with suppress(ValueError):
            return load(plain, kinds, None, layout.separator, quotechar='"').reshape(len(rows))
    table, cells = np.empty(len(rows), kinds), [split(row, layout.separator) for row in rows]
    needed = max((i + 1 for i, name in enumerate(layout.names) if name and layout.numeric[i]), default=width)
    for at in [at for at, row in enumerate(cells) if len(row) != width]:
        if len(cells[at]) < needed or any(map(str.strip, cells[at][width:])):
            cause = f"{len(cells[at])} cells where the table has {width} columns"
            damage.add([layout.lines[start + at]], cause)
            cells[at] = []
        cells[at] = (cells[at] + [""] * width)[:width]
    for i, column in enumerate(zip(*cells, strict=True)):
        table[str(i)] = list(map(number if layout.numeric[i] else str.strip, column))
    return table


def _is_filler(column: Floats, first: bool) -> bool:
    """Whether a column is left by a trailing separator, or is the row numbers of pandas and R."""
    shift = (column - np.arange(len(column)))[np.isfinite(column)]
    return not len(shift) or (first and set(shift.tolist()) in ({0}, {1}))


def parse_table(content: Content) -> Table:
    """As `read_table`, from a file's content. Raises FormatError."""
    layout = Layout(decoded(content), damage := Damage())
    names = [name or f"column {i}" for i, name in enumerate(layout.names, 1)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise FormatError(f"more than one column is named {quoted(repeated[0])}", layout.lines[0] - 1)
    number = lru_cache(1 << 16)(partial(to_number, mark=layout.decimal_mark))
    chunks = [_read_chunk(layout, start, number, damage) for start in range(0, len(layout.rows), _CHUNK_ROWS)]
    columns = [np.concatenate([chunk[str(i)] for chunk in chunks]) for i in range(len(names))]
    words = {name: columns[i] for i, name in enumerate(names) if not layout.numeric[i]}
    has_header, numeric = any(layout.names), np.flatnonzero(layout.numeric)
    kept = [i for i in numeric if layout.names[i] or not _is_filler(columns[i], has_header and i == 0)]
    if not kept:
        for name, cells in words.items():
            fault(name, cells[0], layout.lines[0])
        raise NoTableError(f"expected columns of numbers, found {quoted(layout.rows[0])}", layout.lines[0])
    values = np.column_stack([columns[i] for i in kept])
    wrong = np.abs(values) > LARGEST
    for row in np.flatnonzero(wrong.any(axis=1))[: len(values) // 2 + 1]:
        i, line = kept[wrong[row].argmax()], layout.lines[row]
        damage.add([line], fault(names[i], split(layout.rows[row], layout.separator)[i], line))
    values[wrong.any(axis=1)] = np.nan
    if np.isin(layout.lines, list(damage.causes)).mean() > 0.5:
        raise NoTableError(damage.causes[min(damage.causes)], min(damage.causes))
    named = tuple(names[i] for i in kept)
    return Table(named, values, layout.lines, words, has_header, damage, layout.notes, layout.titles)


def read_table(path: Path) -> Table:
    """Read a CSV file. Raises InputError with the file, line and cause."""
    return read_file(path, parse_table)


def format_header(names: Iterable[str]) -> str:
    """A line of names, none of which a spreadsheet would run as a formula, or a terminal as a command."""
    safe = ("'" * name.lstrip().startswith(tuple("=+-@")) + name for name in map(printable, names))
    csv.writer(line := io.StringIO(), lineterminator="\n").writerow(safe)
    return line.getvalue()


def format_rows(arrays: Collection[NDArray[np.generic]], digits: int = 15) -> str:
    """Lines of numbers, to `digits` significant digits and empty for NaN. Columns of dates are ISO 8601."""
    line = ",".join("%s" if array.dtype.kind == "M" else f"%.{digits}g" for array in arrays) + "\n"
    cells = ((array.astype(str) if array.dtype.kind == "M" else array).tolist() for array in arrays)
    return "".join(line % row for row in zip(*cells, strict=True)).replace("nan", "")


def write_table(path: Path, names: Iterable[str], columns: Iterable[NDArray[np.generic]]) -> None:
    """Write a CSV file whole, or leave what was there."""
    write_output(path, (format_header(names) + format_rows([*columns])).encode())
