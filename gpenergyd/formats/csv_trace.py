"""Our own trace format: a CSV table with a column of times and a column for each series."""

import re
from dataclasses import replace
from statistics import median_low

import numpy as np

from gpenergyd.formats.arrays import Floats, Indexes, Mask, aligned, coded, pivot
from gpenergyd.formats.damage import strays
from gpenergyd.formats.dates import DAY, HOUR, Times, parse_times, past_summer_time
from gpenergyd.formats.files import Content, FormatError, quoted
from gpenergyd.formats.layout import is_date
from gpenergyd.formats.numbers import fault
from gpenergyd.formats.table import Table, parse_table
from gpenergyd.model.trace import Trace, cpu_number

_TIME_NAME = re.compile(
    r"(?:t|ts|(?:date|unix)?[ _]?time(?:[ _]?stamp)?|date|epoch|elapsed|seconds)"
    r"(?:(?:[ _]*[(\[]|[ _]+)?(?P<unit>s|secs?|seconds|ms|min|minutes|h|hours|days|utc)[)\]]?)?",
    re.IGNORECASE,
)
_UNITS = {"ms": 1e-3, "min": 60, "minutes": 60, "h": HOUR, "hours": HOUR, "days": DAY}
_SECONDS_NAME = re.compile(r"sec|elapsed|epoch|unix|[\W_]s\b", re.IGNORECASE)
_SERIES_NAME = re.compile(
    r"_?(?:series|metric|field|host|instance|server|node|machine|vm|pod|cpu|core)(?:[ _]?(?:name|id))?|name",
    re.IGNORECASE,
)
IDLE = re.compile(r"idle|\bidl\b|^%?id$|cpu[ _]free|free[ _]cpu", re.IGNORECASE)
_PACKED = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)?(\d\d)?(\d\d)?(\d\d)?")  # such as 20240131
_ONE_ROW_A_TIME = "Name each row's series in a column called series, and keep the seconds and zone of times"
_SERIAL_1970, _SERIAL_2050 = 25569, 54789  # the day numbers that spreadsheets give the start of these years


def _unpacked(number: float) -> str:
    found = _PACKED.fullmatch(f"{number:.15g}")
    return f"{found[1]}-{found[2]}-{found[3] or '01'}T{':'.join(found.groups('00')[3:])}" if found else ""


def _numeric_times(name: str, numbers: Floats) -> Times:
    if not len(known := np.unique(numbers[~np.isnan(numbers)])):
        return Times(numbers, dates=False)
    # Seconds hardly ever spell dates for long, and a few rows may be damaged.
    if np.isnan(parse_times(map(_unpacked, known[:200])).seconds).mean() <= 0.2:
        return parse_times(map(_unpacked, numbers.tolist()))
    low, middle, high = np.quantile(known, [0.1, 0.5, 0.9], method="nearest")
    # As seconds, Unix times this large would lie thousands of years ahead.
    for per_second in (1e9, 1e6, 1e3):
        if middle > 1e8 * per_second:
            return Times(numbers / per_second, dates=False)
    unit = _UNITS.get((named["unit"] or "").lower(), 1) if (named := _TIME_NAME.fullmatch(name)) else 1
    if _SERIAL_1970 < low < high < _SERIAL_2050 and unit in (1, DAY) and not _SECONDS_NAME.search(name):
        # No monitor ticks this fast, and no calendar steps by 5, 10 or 60 as monitors do.
        if (step := np.median(np.diff(known))) < 0.045 or re.search("date|day", name, re.IGNORECASE):
            return Times(np.round((numbers - _SERIAL_1970) * DAY, 3), dates=True)
        if step < 4.5 or HOUR % round(step):
            doubt = f"{known[0]:g} in column {quoted(name)} may be seconds or a spreadsheet's day number"
            raise FormatError(f"{doubt}; say which by naming the column seconds or date")
    return Times(numbers * unit, dates=False)


def _find_times(table: Table, sound: Mask) -> tuple[Times, list[str]]:
    """The times, and the names of the columns that they came from."""
    for name, column in zip(table.names, table.values.T, strict=True):
        if _TIME_NAME.fullmatch(name):
            return _numeric_times(name, column), [name]
    usual = {name: median_low(cells[:5]) for name, cells in table.text.items()}
    if dated := [*filter(_TIME_NAME.fullmatch, usual), *(name for name in usual if is_date(usual[name]))]:
        # The date and the time of day may have a column each.
        days = [name for name in dated if ":" not in usual[name]]
        clocks = [name for name in dated if ":" in usual[name][:3]]
        if days and clocks:
            return parse_times(table.text[days[0]] + " " + table.text[clocks[0]]), [days[0], clocks[0]]
        return parse_times(table.text[dated[0]]), dated[:1]
    name, column = table.names[0], table.values[:, 0]
    if len(table.names) > 1 and cpu_number(name) is None and (np.diff(column[sound]) > 0).all():
        note = f"column {quoted(name)} is taken as the time"
        return _numeric_times(name, column)._replace(notes=(note,)), [name]
    note = "there is no time column, so rows are taken to be a second apart"
    return Times(np.arange(len(column), dtype=float), dates=False, notes=(note,)), []


def _labels(table: Table, used: list[str], rows: Indexes, seconds: Floats) -> dict[str, list[str]]:
    """The columns that say which series a row is of, where series are given as rows."""
    columns = {name: table.text[name][rows].tolist() for name in table.text if name not in used}
    shared = 2 * len(np.unique(seconds)) <= len(rows) + 1
    for name in filter(_SERIES_NAME.fullmatch, table.names * (shared and len({*table.names} - {*used}) > 1)):
        # Numbers name series only while a time has several rows of one name, for `cpu` may be the load.
        words = [columns[one] for one in filter(_SERIES_NAME.fullmatch, columns)]
        several = not words or 2 * len(set(zip(seconds.tolist(), *words, strict=True))) <= len(rows) + 1
        if several and not ((numbers := table.values[rows, table.names.index(name)]) % 1).any():
            spelt = {n: f"{name}{n:.0f}" if n >= 0 else "all" for n in np.unique(numbers).tolist()}
            columns[name] = list(map(spelt.__getitem__, numbers.tolist()))
    varied = {name: cells for name, cells in columns.items() if 1 < len(set(cells)) < len(rows)}
    if named := {name: cells for name, cells in varied.items() if _SERIES_NAME.fullmatch(name)}:
        return named
    # Under another name, labels show by times that they share, or that start over with each of them.
    for name, cells in varied.items():
        distinct, codes = coded(cells)
        start_over = np.count_nonzero(np.diff(codes)) == len(distinct) - 1 == (np.diff(seconds) <= 0).sum()
        if (shared or start_over) and len(np.unique(seconds + 1j * codes)) == len(rows):
            return {name: cells}
    return {}


def _in_order(times: Times, rows: Indexes, values: Floats, table: Table) -> tuple[Times, Indexes]:
    """One series' times and rows, in order. An exact repeat, as where exports overlap, counts once."""
    order = rows[np.argsort(times.seconds[rows], kind="stable")]
    repeats = np.flatnonzero(np.diff(times.seconds[order]) == 0)
    same = np.isclose(values[order[repeats]], values[order[repeats + 1]], rtol=0, atol=0, equal_nan=True)
    clashes = repeats[~same.all(axis=1)]
    if times.dates and (len(clashes) or not len(repeats)):
        written = rows[:: -1 if np.sign(np.diff(times.seconds[rows])).sum() < 0 else 1]
        if (np.diff((moved := past_summer_time(times.of(written))).seconds) > 0).all():
            return moved, written
    if len(clashes) > len(rows) // 20:  # more than damage would explain
        earlier, later = table.lines[order[clashes[0] : clashes[0] + 2]]
        raise FormatError(f"the same time as line {earlier}, with other values. {_ONE_ROW_A_TIME}", later)
    table.damage.add(table.lines[order[clashes + 1]], "the time of an earlier row, with other values")
    return times.of(order := np.delete(order, repeats + 1)), order


def parse_csv_trace(content: Content) -> Trace:
    table = parse_table(content)
    sound = ~np.isin(table.lines, list(table.damage.causes))
    times, used = _find_times(table, sound)
    # A time far from all others is damage where it is also out of order.
    steps = np.diff(times.seconds[sound])
    timeless = np.isnan(times.seconds) | ((steps > 0).any() and (steps < 0).any() and strays(times.seconds))
    table.damage.add(table.lines[timeless], "no time such as 1706706300 or 2024-01-31T13:05:00")
    table.remarks()  # refuses a table that is mostly damaged
    notes, rows = list[str](), np.flatnonzero(sound & ~timeless)
    labels = _labels(table, used, rows, times.seconds[rows])
    columns = {name: i for i, name in enumerate(table.names) if name not in (*used, *labels)}
    for name in (name for name in table.text if name not in (*used, *labels)):
        if cpu_number(name) is not None or not columns:
            raise FormatError(fault(name, table.text[name][0], table.lines[0]), table.lines[0])
        notes.append(f"column {quoted(name)} holds text and is left out")
    if not columns:
        raise FormatError("there are times, but no column of values", table.lines[0])
    keys, groups = coded(map(" ".join, zip(*labels.values(), strict=True)) if labels else [""] * len(rows))
    members = np.split(rows[np.argsort(groups, kind="stable")], np.bincount(groups).cumsum()[:-1])
    values = table.values[:, list(columns.values())]
    series, orders = zip(*(_in_order(times, one, values, table) for one in members), strict=True)
    (seconds, moved), rows = aligned([one.seconds for one in series]), np.concatenate(orders)
    groups = np.arange(len(keys)).repeat([*map(len, orders)])
    seconds, values = pivot(seconds, groups, values[rows], len(keys))
    names = [f"{key} {name}".strip() if len(columns) > 1 else key or name for key in keys for name in columns]
    numbers = np.array(list(map(cpu_number, names)), float)
    order = np.argsort(numbers, kind="stable")
    notes = [*table.remarks(), *notes, *moved, *dict.fromkeys(note for one in series for note in one.notes)]
    # A column that says the same in every row, such as mode=idle, tells what the values are. So may a title.
    fixed = [text[rows[0]] for text in table.text.values() if all(map(text[rows[0]].__eq__, text[rows]))]
    if not all(re.search("busy|util", name, re.IGNORECASE) for name in columns):
        fixed += filter(IDLE.search, table.titles)
    trace = Trace(seconds, tuple(names[i] for i in order), values.reshape(len(seconds), -1)[:, order])
    trace = replace(trace, dates=times.dates, cpus=int((numbers >= 0).sum()) or None, notes=tuple(notes))
    measures = tuple(" ".join([name, *fixed]) for name in columns) if labels else (" ".join(fixed),)
    return replace(trace, measures=measures, lines=None if labels else table.lines[rows])
