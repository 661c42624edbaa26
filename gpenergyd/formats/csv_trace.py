"""Our own trace format: a CSV table with a column of times and a column for each series."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gpenergyd.formats.dates import DAY, Times, parse_times
from gpenergyd.formats.files import FormatError, quoted
from gpenergyd.formats.layout import is_date
from gpenergyd.formats.table import Table, parse_table
from gpenergyd.model.trace import Trace, cpu_number

_TIME_NAME = re.compile(
    r"(?:t|ts|(?:date|unix)?[ _]?time(?:[ _]?stamp)?|date|epoch|elapsed|seconds)"
    r"(?:[ _]*[(\[]?(?P<unit>s|secs?|seconds|ms|utc)[)\]]?)?",
    re.IGNORECASE,
)
_SERIAL_1970 = 25569
"""The day number that spreadsheets give 1 January 1970."""


def _numeric_times(name: str, numbers: NDArray[np.float64], lines: Sequence[int]) -> Times:
    if np.isnan(numbers).any():
        raise FormatError(
            f"column {quoted(name)}: the time is missing", lines[int(np.isnan(numbers).argmax())]
        )
    low, step = numbers.min(), np.median(np.abs(np.diff(numbers))) if len(numbers) > 1 else 1.0
    if low > _SERIAL_1970 and numbers.max() < 3 * _SERIAL_1970 and 0 < step < 0.045:
        # No tick is this short, so these are a spreadsheet's day numbers.
        return Times(np.round((numbers - _SERIAL_1970) * DAY, 3), dates=True)
    # As seconds, Unix times this large would lie thousands of years ahead.
    for per_second in (1e9, 1e6, 1e3):
        if low > 1e8 * per_second:
            return Times(numbers / per_second, dates=False)
    named = _TIME_NAME.fullmatch(name)
    return Times(numbers / 1e3 if named and named["unit"] == "ms" else numbers, dates=False)


def find_times(table: Table) -> tuple[Times, list[str]]:
    """The times, and the names of the columns that they came from."""
    for name, column in zip(table.names, table.values.T, strict=True):
        if _TIME_NAME.fullmatch(name):
            return _numeric_times(name, column, table.lines), [name]
    dated = [name for name, cells in table.text.items() if _TIME_NAME.fullmatch(name) or is_date(cells[0])]
    if dated:
        # The date and the time of day may have a column each.
        days = [name for name in dated if ":" not in table.text[name][0]]
        clocks = [name for name in dated if ":" in table.text[name][0][:3]]
        if days and clocks:
            cells = list(map(" ".join, zip(table.text[days[0]], table.text[clocks[0]], strict=True)))
            return parse_times(cells, table.lines), [days[0], clocks[0]]
        return parse_times(table.text[dated[0]], table.lines), dated[:1]
    name, column = table.names[0], table.values[:, 0]
    if len(table.names) > 1 and cpu_number(name) is None and (np.diff(column) > 0).all():
        times = _numeric_times(name, column, table.lines)
        return Times(times.seconds, times.dates, (f"column {quoted(name)} is taken as the time",)), [name]
    note = "there is no time column, so rows are taken to be a second apart"
    return Times(np.arange(len(column), dtype=float), dates=False, notes=(note,)), []


def _in_time_order(seconds: NDArray[np.float64], table: Table) -> NDArray[np.intp]:
    """The rows to keep. One that repeats another exactly, as where exports overlap, counts once."""
    order = np.argsort(seconds, kind="stable")
    repeats = np.flatnonzero(np.diff(seconds[order]) == 0)
    one, other = table.values[order[repeats]], table.values[order[repeats + 1]]
    clashes = repeats[((one != other) & ~(np.isnan(one) & np.isnan(other))).any(axis=1)]
    if len(clashes):
        earlier, later = (table.lines[row] for row in order[clashes[0] : clashes[0] + 2])
        raise FormatError(
            f"the same time as line {earlier}, with other values. A trace has one row a time and one column "
            "a series; if a spreadsheet saved it, check that it kept the seconds",
            later,
        )
    return np.delete(order, repeats + 1)


def parse_csv_trace(text: str) -> Trace:
    table = parse_table(text)
    times, used = find_times(table)
    for name, cells in table.text.items():
        if cpu_number(name) is not None:
            raise FormatError(f"column {quoted(name)}: {quoted(cells[0])} is not a number", table.lines[0])
    columns = [i for i, name in enumerate(table.names) if name not in used]
    if not columns:
        raise FormatError("there are times, but no column of values", table.lines[0])
    numbers = {i: number for i in columns if (number := cpu_number(table.names[i])) is not None}
    columns.sort(key=lambda i: numbers.get(i, np.inf))
    rows = _in_time_order(times.seconds, table)
    left_out = [
        f"column {quoted(name)} holds text and is left out" for name in table.text if name not in used
    ]
    return Trace(
        times.seconds[rows],
        tuple(table.names[i] for i in columns),
        table.values[np.ix_(rows, np.array(columns))],
        dates=times.dates,
        cpus=len(numbers) or None,
        lines=np.array(table.lines)[rows],
        notes=(*table.notes, *times.notes, *left_out),
    )
