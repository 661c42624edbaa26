"""Logs of turbostat: each CPU's Busy%, and the summary rows, which hold the watts."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpenergyd.formats.dates import Times
from gpenergyd.formats.files import FormatError, head_of, quoted
from gpenergyd.formats.readings import ALL, LABEL, cpus_of, first_unreadable, gather
from gpenergyd.formats.table import Table
from gpenergyd.model.trace import Trace

DEFAULT_INTERVAL = 5.0  # seconds, as turbostat has it

_BUSY = ("Busy%", "%Busy", "%c0")  # one column's names, from the newest release to the oldest
_HEADING = re.compile(r"^(?!time\b|time_s)[^,;\n]*(?<!\S)(?:Busy%|%Busy|%c0)(?!\S)[^,;\n]*$", re.MULTILINE)
_CLOCK = "Time_Of_Day_Seconds"
_TOPOLOGY = ("Package", "Die", "L3", "Node", "Core", "pk", "cor")
# Collectors put Unix seconds or milliseconds before each line.
_PREFIX = re.compile(r"^(\d{10})(\d{3})?(\.\d+)?:", re.MULTILINE)
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
# A row begins with a dash or a number. So does the "1.02 sec" that turbostat prints after a command.
_ROWS = re.compile(
    r"^(?:(?:[0-9]{10}[0-9.]*+:|)[ \t]*+[-0-9][.0-9]*+(?!\S)[^\n]*+(?<! sec)(?:\n|\Z))++", re.MULTILINE
)


class _Run(NamedTuple):
    """Consecutive rows."""

    names: list[str]
    under_heading: bool
    """False where the rows go on after a message."""
    line: int
    rows: list[str]


class _Interval(NamedTuple):
    """The first row of an interval, which is its summary if it has one."""

    names: list[str]
    line: int
    row: str
    is_summary: bool

    def time(self) -> float:
        """The Unix time, or NaN if the log tells none. Raises FormatError."""
        if _CLOCK in self.names:
            try:
                return float(_cells(self.row)[self.names.index(_CLOCK)])
            except (ValueError, IndexError):
                raise FormatError(f"expected {_CLOCK}, found {quoted(self.row)}", self.line) from None
        prefix = _PREFIX.match(self.row)
        return float(prefix[1] + (prefix[3] or "")) + int(prefix[2] or 0) / 1e3 if prefix else np.nan

    def numbers(self) -> dict[str, float]:
        cells = zip(self.names, _cells(self.row), strict=False)
        return {name: float(cell) for name, cell in cells if _NUMBER.fullmatch(cell)}


def is_turbostat(text: str) -> bool:
    head = head_of(text)
    return any(name in head for name in _BUSY) and bool(_HEADING.search(head))


def _cells(line: str) -> list[str]:
    return _PREFIX.sub("", line).split()


def _busy_column(names: list[str]) -> int:
    return next(i for i, name in enumerate(names) if name in _BUSY)


@lru_cache(64)
def _last_heading(lines: str) -> list[str] | None:
    headings = (cells for cells in map(_cells, reversed(lines.split("\n"))) if set(cells) & set(_BUSY))
    return next(headings, None)


def _runs(text: str) -> Iterator[_Run]:
    """The rows under each heading. turbostat's messages and other programs' output are passed over."""
    names, line, end = None, 1, 0
    for match in _ROWS.finditer(text):
        between, rows = text[end : match.start()], match[0].split("\n")
        heading = _last_heading(between)
        names, line, end = heading or names, line + between.count("\n"), match.end()
        # A log that is still being written may end in the middle of a line.
        if not rows[-1] or (names and len(_cells(rows[-1])) < min(len(names), _busy_column(names) + 2)):
            rows.pop()
        if names and rows:
            yield _Run(names, heading is not None, line, rows)
        line += len(rows)


def _summaries(
    names: list[str], rows: list[str], opens: NDArray[np.bool_], repeats: bool
) -> NDArray[np.bool_]:
    """Which rows are summaries, in a log without a CPU column. `opens` marks the first under each heading."""
    if places := [i for i, name in enumerate(names) if name in _TOPOLOGY]:
        return np.array([row.split()[places[0] : places[0] + 1] == ["-"] for row in rows])
    # With --Summary the heading is not repeated, and no row lacks the package's columns.
    if repeats and "PkgWatt" not in names:
        return opens
    whole = np.logical_and.reduceat([len(row.split()) == len(names) for row in rows], np.flatnonzero(opens))
    summaries: NDArray[np.bool_] = opens | whole[opens.cumsum() - 1]
    return summaries


def _readings(rows: Sequence[str], names: list[str]) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Each row's CPU and Busy%. Raises ValueError."""
    columns = names.index("CPU") if "CPU" in names else 0, _busy_column(names)
    cells = np.loadtxt(rows, f"{LABEL},f8", comments=None, usecols=columns, ndmin=1)
    return cpus_of(cells["f0"]) if "CPU" in names else np.full(len(rows), ALL), cells["f1"]


class TurbostatLog:
    """A parsed log. Raises FormatError."""

    def __init__(self, text: str) -> None:
        self._intervals: list[_Interval] = []
        repeats = sum(map(text.count, _BUSY)) > 1
        parts = [self._read(list(runs), repeats) for _, runs in groupby(_runs(text), lambda run: run.names)]
        if not self._intervals:
            raise FormatError("a turbostat heading without rows")
        times = Times(np.array([interval.time() for interval in self._intervals]), dates=True)
        if np.isnan(times.seconds).any():
            note = (
                f"the log has no times, so turbostat's default of {DEFAULT_INTERVAL:g} s a sample is assumed"
            )
            times = Times(DEFAULT_INTERVAL * np.arange(float(len(times.seconds))), dates=False, notes=(note,))
        self._seconds = times.seconds
        samples, cpus, busy = map(np.concatenate, zip(*parts, strict=True))
        self.trace: Trace = gather(times, samples, cpus, busy, None)

    def _read(self, runs: list[_Run], repeats: bool) -> tuple[NDArray[np.generic], ...]:
        """Add the intervals of runs with the same columns. Returns each reading's interval, CPU and Busy%."""
        names, sizes = runs[0].names, np.array([len(run.rows) for run in runs])
        written, starts = [row for run in runs for row in run.rows], sizes.cumsum() - sizes
        rows = (
            _PREFIX.sub("", "\n".join(written)).split("\n")
            if any(":" in run.rows[0] for run in runs)
            else written
        )
        lines = np.repeat([run.line for run in runs] - starts, sizes) + np.arange(len(rows))
        opens = np.zeros(len(rows), bool)
        opens[starts] = [run.under_heading for run in runs]
        kept = np.arange(len(rows))
        if "CPU" not in names:
            summaries = _summaries(names, rows, opens, repeats)
            kept = np.flatnonzero(summaries)
            rows = [rows[i] for i in kept]
        try:
            cpus, busy = _readings(rows, names) if rows else (kept, np.empty(0))
        except ValueError:
            row = first_unreadable(rows, partial(_readings, names=names))
            found = quoted(" ".join(rows[row].split()))
            cause = f"expected a CPU and its {names[_busy_column(names)]}, found {found}"
            raise FormatError(cause, int(lines[kept[row]])) from None
        if "CPU" in names:
            summaries = cpus == ALL
        begins, before = summaries | opens, len(self._intervals)
        self._intervals += [
            _Interval(names, int(lines[i]), written[i], bool(summaries[i])) for i in np.flatnonzero(begins)
        ]
        return (before + begins.cumsum() - 1)[kept], cpus, busy

    @property
    def summary(self) -> Table:
        """A row for each interval that has a summary: `time_s`, then the log's columns, such as PkgWatt."""
        names = list(dict.fromkeys(name for interval in self._intervals for name in interval.names))
        rows, lines = [], []
        for interval, time in zip(self._intervals, self._seconds, strict=True):
            if interval.is_summary:
                numbers = interval.numbers()
                rows.append([time, *(numbers.get(name, np.nan) for name in names)])
                lines.append(interval.line)
        columns = ("time_s", *("Busy%" if name in _BUSY else name for name in names))
        return Table(columns, np.array(rows).reshape(len(rows), len(columns)), lines, {}, has_header=True)
