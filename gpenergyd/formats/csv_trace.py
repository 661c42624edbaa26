"""Our own trace format: a CSV table with a column of times and a column for each series."""

import re
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpenergyd.formats.damage import strays
from gpenergyd.formats.dates import DAY, Floats, Times, parse_times, past_summer_time
from gpenergyd.formats.files import FormatError, quoted
from gpenergyd.formats.layout import is_date
from gpenergyd.formats.numbers import refuse_units
from gpenergyd.formats.readings import pivot
from gpenergyd.formats.table import Table, parse_table
from gpenergyd.model.trace import Trace, cpu_number

_TIME_NAME = re.compile(
    r"(?:t|ts|(?:date|unix)?[ _]?time(?:[ _]?stamp)?|date|epoch|elapsed|seconds)"
    r"(?:[ _]*[(\[]?(?P<unit>s|secs?|seconds|ms|utc)[)\]]?)?",
    re.IGNORECASE,
)
_SERIES_NAME = re.compile(
    r"_?(?:series|metric|field|host|instance|server|node|machine|vm|pod|cpu|core)(?:[ _]?(?:name|id))?|name",
    re.IGNORECASE,
)
_PACKED = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)?(\d\d)?(\d\d)?(\d\d)?")  # such as 20240131
_SERIAL_1970 = 25569
"""The day number that spreadsheets give 1 January 1970."""

_Labels = tuple[list[str], NDArray[np.intp]]
"""A column's distinct cells, and which of them each row has."""


def _unpacked(number: float) -> str:
    if not (packed := _PACKED.fullmatch(f"{number:.15g}")):
        return ""
    return f"{packed[1]}-{packed[2]}-{packed[3] or '01'}T{':'.join(packed.groups('00')[3:])}"


def _numeric_times(name: str, numbers: Floats) -> Times:
    known = numbers[~np.isnan(numbers)]
    if not len(known):
        return Times(numbers, dates=False)
    # Seconds hardly ever spell dates for long, and a few rows may be damaged.
    if np.isnan(parse_times(list(map(_unpacked, known[:200]))).seconds).mean() < 0.1:
        return parse_times(list(map(_unpacked, numbers)))
    middle, step = np.median(known), np.median(np.abs(np.diff(known))) if len(known) > 1 else 1.0
    if _SERIAL_1970 < middle < 3 * _SERIAL_1970 and (0 < step < 0.045 or name.lower() == "date"):
        # No tick is this short, so these are a spreadsheet's day numbers.
        return Times(np.round((numbers - _SERIAL_1970) * DAY, 3), dates=True)
    # As seconds, Unix times this large would lie thousands of years ahead.
    for per_second in (1e9, 1e6, 1e3):
        if middle > 1e8 * per_second:
            return Times(numbers / per_second, dates=False)
    named = _TIME_NAME.fullmatch(name)
    return Times(numbers / 1e3 if named and named["unit"] == "ms" else numbers, dates=False)


def _find_times(table: Table, sound: NDArray[np.bool_]) -> tuple[Times, list[str]]:
    """The times, and the names of the columns that they came from."""
    for name, column in zip(table.names, table.values.T, strict=True):
        if _TIME_NAME.fullmatch(name):
            return _numeric_times(name, column), [name]
    usual = {name: sorted(cells[:5], key=len)[len(cells[:5]) // 2] for name, cells in table.text.items()}
    if dated := [name for name, cell in usual.items() if _TIME_NAME.fullmatch(name) or is_date(cell)]:
        # The date and the time of day may have a column each.
        days = [name for name in dated if ":" not in usual[name]]
        clocks = [name for name in dated if ":" in usual[name][:3]]
        used = [days[0], clocks[0]] if days and clocks else dated[:1]
        return parse_times(list(map(" ".join, zip(*map(table.text.__getitem__, used), strict=True)))), used
    name, column = table.names[0], table.values[:, 0]
    if len(table.names) > 1 and cpu_number(name) is None and (np.diff(column[sound]) > 0).all():
        times = _numeric_times(name, column)
        return times._replace(notes=(f"column {quoted(name)} is taken as the time",)), [name]
    note = "there is no time column, so rows are taken to be a second apart"
    return Times(np.arange(len(column), dtype=float), dates=False, notes=(note,)), []


def _coded(cells: ArrayLike, form: str = "{}") -> _Labels:
    distinct, codes = np.unique(cells, return_inverse=True)
    return [form.format(cell) for cell in distinct.tolist()], codes


def _labels(table: Table, used: list[str], rows: NDArray[np.intp], seconds: Floats) -> dict[str, _Labels]:
    """The columns that say which series a row is of, where series are given as rows."""
    texts = {name: cells for name, cells in table.text.items() if name not in used}
    columns = {
        name: _coded([cells[row].strip()[:200] for row in rows.tolist()]) for name, cells in texts.items()
    }
    shared = 2 * len(np.unique(seconds)) <= len(rows) + 1
    if shared and len(set(table.names) - set(used)) > 1:
        for name in filter(_SERIES_NAME.fullmatch, table.names):
            if not ((numbers := table.values[rows, table.names.index(name)]) % 1).any():
                columns[name] = _coded(numbers.astype(int), name + "{}")
    varied = {name: labels for name, labels in columns.items() if 1 < len(labels[0]) < len(rows)}
    if named := {name: labels for name, labels in varied.items() if _SERIES_NAME.fullmatch(name)}:
        return named
    # Under another name, labels show by times that they share, or that start over with each of them.
    for name, (distinct, codes) in varied.items():
        start_over = np.count_nonzero(np.diff(codes)) == len(distinct) - 1 == (np.diff(seconds) <= 0).sum()
        if (shared or start_over) and len(np.unique(seconds + 1j * codes)) == len(rows):
            return {name: (distinct, codes)}
    return {}


def _in_order(times: Times, values: Floats, lines: NDArray[np.intp]) -> tuple[Times, NDArray[np.intp]]:
    """One series' times and rows, in order. An exact repeat, as where exports overlap, counts once."""
    order = np.argsort(times.seconds, kind="stable")
    repeats = np.flatnonzero(np.diff(times.seconds[order]) == 0)
    one, other = values[order[repeats]], values[order[repeats + 1]]
    clashes = repeats[((one != other) & ~(np.isnan(one) & np.isnan(other))).any(axis=1)]
    if times.dates and (len(clashes) or not len(repeats)):
        written = np.arange(len(order))[:: -1 if np.sign(np.diff(times.seconds)).sum() < 0 else 1]
        moved = past_summer_time(times._replace(seconds=times.seconds[written]))
        if (np.diff(moved.seconds) > 0).all():
            return moved, written
    if len(clashes):
        earlier, later = lines[order[clashes[0] : clashes[0] + 2]]
        raise FormatError(
            f"the same time as line {earlier}, with other values. Give each series a column, or name it in a "
            "column called series; check that times kept their seconds and, across summer time, their zone",
            later,
        )
    order = np.delete(order, repeats + 1)
    return times._replace(seconds=times.seconds[order]), order


def _from_rows(times: Times, wide: Trace, lines: NDArray[np.intp], labels: dict[str, _Labels]) -> Trace:
    """Give each label's rows columns of their own."""
    keys, groups = next(iter(labels.values()))
    for distinct, codes in list(labels.values())[1:]:
        pairs, groups = np.unique(groups * len(distinct) + codes, return_inverse=True)
        keys = [f"{keys[pair // len(distinct)]} {distinct[pair % len(distinct)]}" for pair in pairs]
    members = np.split(np.argsort(groups, kind="stable"), np.bincount(groups).cumsum()[:-1])
    parts = [
        _in_order(times._replace(seconds=times.seconds[at]), wide.values[at], lines[at]) for at in members
    ]
    rows = np.concatenate([at[order] for at, (_, order) in zip(members, parts, strict=True)])
    seconds, width = np.concatenate([one.seconds for one, _ in parts]), len(wide.names)
    columns = (width * groups[rows, None] + np.arange(width)).ravel()
    seconds, values = pivot(seconds.repeat(width), columns, wide.values[rows].ravel(), width * len(keys))
    names = tuple(f"{key} {name}" if width > 1 else key for key in keys for name in wide.names)
    notes = tuple(dict.fromkeys(note for one, _ in parts for note in one.notes))
    idle = width == 1 and "idle" in wide.names[0].lower()
    return Trace(seconds, names, values, notes=notes, meaning="idle or busy" if idle else None)


def parse_csv_trace(text: str) -> Trace:
    table = parse_table(text)
    lines, sound = np.array(table.lines), ~np.isin(table.lines, list(table.damage.causes))
    times, used = _find_times(table, sound)
    # A time far from all others is damage where it is also out of order.
    steps = np.diff(times.seconds[sound])
    timeless = np.isnan(times.seconds) | ((steps > 0).any() and (steps < 0).any() and strays(times.seconds))
    table.damage.add(lines[timeless], "no time such as 1706706300 or 2024-01-31T13:05:00")
    rows = np.flatnonzero(sound & ~timeless)
    notes, times = table.damage.notes(len(rows)), times._replace(seconds=times.seconds[rows])
    labels = _labels(table, used, rows, times.seconds)
    unused = [name for name in table.text if name not in (*used, *labels)]
    columns = [i for i, name in enumerate(table.names) if name not in (*used, *labels)]
    for name in unused:
        if cpu_number(name) is not None or not columns:
            refuse_units(name, table.text[name], table.lines)
            cause = f"column {quoted(name)}: {quoted(table.text[name][0])} is not a number"
            raise FormatError(cause, table.lines[0])
    if not columns:
        raise FormatError("there are times, but no column of values", table.lines[0])
    trace = Trace(times.seconds, tuple(table.names[i] for i in columns), table.values[rows][:, columns])
    if labels:
        trace = _from_rows(times, trace, lines[rows], labels)
    else:
        ordered, order = _in_order(times, trace.values, lines[rows])
        trace = Trace(
            ordered.seconds, trace.names, trace.values[order], lines=lines[rows][order], notes=ordered.notes
        )
    numbers = np.array(list(map(cpu_number, trace.names)), float)
    order = np.argsort(numbers, kind="stable")
    left_out = (f"column {quoted(name)} holds text and is left out" for name in unused)
    return replace(
        trace,
        names=tuple(trace.names[i] for i in order),
        values=trace.values[:, order],
        dates=times.dates,
        cpus=int((numbers >= 0).sum()) or None,
        notes=(*notes, *table.notes, *trace.notes, *left_out),
    )
