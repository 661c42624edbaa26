"""Logs of turbostat: each CPU's Busy%, and the summary rows, which hold the watts."""

import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from gpenergyd.formats.dates import Times
from gpenergyd.formats.files import FormatError, head_of, quoted
from gpenergyd.formats.readings import ALL, Readings, cpu_of
from gpenergyd.formats.table import Table
from gpenergyd.model.trace import Trace

DEFAULT_INTERVAL = 5.0

_BUSY = ("Busy%", "%Busy", "%c0")
_HEADING = re.compile(r"^(?!time\b|time_s)[^,;\n]*(?<!\S)(?:Busy%|%Busy|%c0)(?!\S)[^,;\n]*$", re.MULTILINE)
_TOPOLOGY = frozenset({"Package", "Die", "L3", "Node", "Core", "pk", "cor"})
# Collectors put Unix seconds or milliseconds before each line.
_PREFIX = re.compile(r"(\d{10})(\d{3})?(\.\d+)?:")
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")


@dataclass(frozen=True)
class TurbostatLog:
    trace: Trace
    summary: Table
    """A row for each interval that has a summary: `time_s`, then the log's own columns, such as PkgWatt."""


@dataclass
class _Interval:
    names: list[str]
    line: int
    time: float | None
    summary: list[str] | None = None
    cpus: "array[int]" = field(default_factory=lambda: array("q"))
    busy: "array[float]" = field(default_factory=lambda: array("d"))


_Row = tuple[int, float | None, list[str]]
"""The line, the time before it if any, and the cells."""


def is_turbostat(text: str) -> bool:
    head = head_of(text)
    return any(name in head for name in _BUSY) and bool(_HEADING.search(head))


@lru_cache(4096)
def _starts_row(cell: str) -> bool:
    return cell == "-" or bool(_NUMBER.fullmatch(cell))


def _tables(text: str) -> Iterator[tuple[list[str], list[_Row]]]:
    """Each heading's names with the rows under it. turbostat's messages and other output are passed over."""
    names: list[str] = []
    rows: list[_Row] = []
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        time = None
        if ":" in line and (prefix := _PREFIX.match(line)):
            time, line = (
                float(prefix[1] + (prefix[3] or "")) + int(prefix[2] or 0) / 1e3,
                line[prefix.end() :],
            )
        cells = line.split()
        if "%" in line and any(name in cells for name in _BUSY):
            yield names, rows
            names, rows = cells, []
        elif names and cells and _starts_row(cells[0]) and not line.endswith(" sec"):
            # A log that is still being written may end in the middle of a line.
            whole = number < len(lines) or len(cells) >= min(len(names), _busy_column(names) + 2)
            if whole:
                rows.append((number, time, cells))
    yield names, rows


def _busy_column(names: list[str]) -> int:
    return next(i for i, name in enumerate(names) if name in _BUSY)


def _summaries(names: list[str], rows: list[_Row], repeated: bool) -> list[bool]:
    """Which rows are summaries. They have a dash for a CPU or core, if such a column is shown."""
    place = next((i for i, name in enumerate(names) if name == "CPU" or name in _TOPOLOGY), None)
    if place is not None:
        return ["-" in cells[place : place + 1] for _, _, cells in rows]
    # With --Summary the heading is not repeated, and no row lacks the package's columns.
    every = not repeated or "PkgWatt" in names
    every = every and all(len(cells) == len(names) for _, _, cells in rows)
    return [every or i == 0 for i in range(len(rows))]


def _intervals(names: list[str], rows: list[_Row], repeated: bool) -> list[_Interval]:
    busy = _busy_column(names)
    cpu = names.index("CPU") if "CPU" in names else None
    clock = names.index("Time_Of_Day_Seconds") if "Time_Of_Day_Seconds" in names else None
    intervals: list[_Interval] = []
    for (line, time, cells), is_summary in zip(rows, _summaries(names, rows, repeated), strict=True):
        try:
            if is_summary or not intervals:
                time = time if clock is None else float(cells[clock])
                intervals.append(_Interval(names, line, time, cells if is_summary else None))
            if is_summary or cpu is not None:
                intervals[-1].cpus.append(ALL if is_summary or cpu is None else cpu_of(cells[cpu]))
                intervals[-1].busy.append(float(cells[busy]))
        except (ValueError, IndexError):
            raise FormatError(
                f"expected a CPU and its {names[busy]}, found {quoted(' '.join(cells))}", line
            ) from None
    return intervals


def _summary_table(intervals: list[_Interval], times: Times) -> Table:
    names = list(dict.fromkeys(name for interval in intervals for name in interval.names))
    rows, lines = [], []
    for interval, time in zip(intervals, times.seconds, strict=True):
        if interval.summary:
            cells = zip(interval.names, interval.summary, strict=False)
            numbers = {name: float(cell) for name, cell in cells if _NUMBER.fullmatch(cell)}
            rows.append([time, *(numbers.get(name, np.nan) for name in names)])
            lines.append(interval.line)
    columns = ("time_s", *("Busy%" if name in _BUSY else name for name in names))
    return Table(columns, np.array(rows).reshape(len(rows), len(columns)), lines, {}, has_header=True)


def parse_turbostat(text: str) -> TurbostatLog:
    repeated = sum(map(text.count, _BUSY)) > 1
    intervals = [one for names, rows in _tables(text) if rows for one in _intervals(names, rows, repeated)]
    if not intervals:
        raise FormatError("a turbostat heading without rows")
    times = Times(np.array([interval.time for interval in intervals], float), dates=True)
    if np.isnan(times.seconds).any():
        note = f"the log has no times, so turbostat's default of {DEFAULT_INTERVAL:g} s a sample is assumed"
        times = Times(DEFAULT_INTERVAL * np.arange(len(intervals), dtype=float), dates=False, notes=(note,))
    readings = Readings()
    for interval in intervals:
        readings.begin_sample()
        readings.add(interval.cpus, interval.busy)
    return TurbostatLog(readings.trace(times, None), _summary_table(intervals, times))
