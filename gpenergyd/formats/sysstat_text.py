"""The reports that sar and mpstat print, in any locale and among any other sections."""

import re
from array import array
from dataclasses import dataclass
from functools import lru_cache

from gpenergyd.formats.dates import CLOCK, WallClock, time_of_day
from gpenergyd.formats.files import FormatError, line_at, quoted
from gpenergyd.formats.readings import Readings, busy_percent, cpu_of
from gpenergyd.model.trace import Trace

# Around the clock may stand AM or PM and a time zone, such as CET or +03, each a single space apart.
_WORD = r"(?!all\b|CPU\b)(?:[+-]\d++|[^\s\d]++)"
_STAMP = rf"(?>(?:{_WORD} ){{0,2}}){CLOCK}[^\s\d]*+(?>(?: {_WORD}(?!\S)){{0,2}})"
_ROW = r"[ \t]++(?:all|\d++)[ \t]++\d[^\n]*+(?:\n|\Z)"
_ROWS_OF_ONE_TIME = rf"(?P<rows>{_ROW}(?>(?:[ \t]*+(?P=stamp){_ROW})*))"
_BANNER = (
    r"Linux \S+ \((?P<host>[^)\n]*)\)[ \t]+(?P<date>[^\t\n]+?)[ \t]*"
    r"(?:[\t ]_\S+_[ \t]+\((?P<cpus>\d+) CPU\)[ \t]*)?$"
)
_ITEM = re.compile(
    rf"^[ \t]*+(?:(?P<stamp>{_STAMP})(?:{_ROWS_OF_ONE_TIME}|(?P<heading>[^\n]*+))|{_BANNER})", re.MULTILINE
)
_COLUMN_NAMES = re.compile(r"^\s*(?:CPU|NODE)\s|[a-zA-Z]/s\b|%[a-z]")
_TERMINAL_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_DECIMAL = re.compile(r"\d[.,]\d")
_TOPOLOGY = ("CORE", "SOCK", "NODE")


@dataclass(frozen=True)
class _Columns:
    """Positions in a row, counted from its CPU."""

    width: int
    percents: slice
    idle: int
    iowait: int | None
    topology: int
    """How many columns mpstat -T leaves blank in the row of all CPUs."""


@lru_cache(64)
def _columns(heading: str) -> _Columns | None:
    """None for the heading of any other section."""
    names = heading.split()
    if names[:1] != ["CPU"] or "%idle" not in names:
        return None
    percents = [i for i, name in enumerate(names) if name.startswith("%")]
    return _Columns(
        len(names),
        slice(percents[0], percents[-1] + 1),
        names.index("%idle"),
        names.index("%iowait") if "%iowait" in names else None,
        sum(name in _TOPOLOGY for name in names),
    )


@lru_cache(64)
def _cpus(labels: tuple[str, ...]) -> "array[int]":
    return array("q", map(cpu_of, labels))


def _read_rows(rows: str, stamp: str, columns: _Columns) -> tuple["array[int]", list[float]]:
    """All the rows of one time at once: row by row takes twice as long. Raises ValueError."""
    plain = rows.replace(",", ".").replace("%", "")
    if columns.topology:
        plain = plain.replace("all", "all" + " -" * columns.topology)
    cells, skip = plain.split(), len(stamp.split())
    width = skip + columns.width
    if len(cells) != width * (rows.count("\n") + (not rows.endswith("\n"))):
        raise ValueError(f"expected {columns.width} columns after the time")
    idle = list(map(float, cells[skip + columns.idle :: width]))
    iowait = list(map(float, cells[skip + columns.iowait :: width])) if columns.iowait else [0.0] * len(idle)
    if not 0 <= sum(idle) + sum(iowait) <= 110 * len(idle):
        raise ValueError("%idle and %iowait are not percentages")
    busy = [100 - one - other for one, other in zip(idle, iowait, strict=True)]
    if 100 in busy:
        for row in (row for row, percent in enumerate(busy) if percent == 100):
            busy[row] = busy_percent(
                0, 0, map(float, cells[row * width + skip : (row + 1) * width][columns.percents])
            )
    return _cpus(tuple(cells[skip::width])), busy


def _bad_row(text: str, item: re.Match[str], columns: _Columns | None, error: ValueError) -> FormatError:
    """Narrow a fault in an item down to its line."""
    first = line_at(text, item.start())
    if columns and item["rows"]:
        for line, row in enumerate(item[0].splitlines(), first):
            try:
                _read_rows(row, item["stamp"], columns)
            except ValueError as cause:
                return FormatError(f"{cause}: {quoted(' '.join(row.split()))}", line)
    return FormatError(str(error), first)


class _Report:
    """What has been read of a report so far."""

    def __init__(self) -> None:
        self.readings = Readings()
        self.clock = WallClock()
        self.columns: _Columns | None = None
        self.host: str | None = None
        self.cpus: int | None = None
        self.day_first: bool | None = None
        self._date = ""
        self._stamp = ""
        self._seen: set[int] = set()

    def banner(self, host: str, date: str, cpus: str | None) -> None:
        if self.host not in (None, host):
            raise ValueError(
                f"a report of {quoted(host)} follows one of {quoted(self.host or '')}; use a file for each"
            )
        self.host, self._date, self.columns = host, date, None
        self.cpus = max(self.cpus or 0, int(cpus or 0)) or None
        self.clock.begin(date)

    def heading(self, stamp: str, heading: str, after_blank: bool) -> None:
        """A line with a time but no CPU. Comments, and the remarks of jobs, do not end a section."""
        if heading.lstrip().startswith("COM "):
            return
        if after_blank or _COLUMN_NAMES.search(heading):
            self.columns = _columns(heading)
            if self.columns:
                self.clock.advance(time_of_day(stamp))
        elif self.columns and len(_DECIMAL.findall(heading)) > 3:
            raise ValueError(f"expected a CPU number: {quoted(' '.join(heading.split()))}")

    def rows(self, stamp: str, rows: str) -> None:
        if not self.columns:
            return
        cpus, busy = _read_rows(rows, stamp, self.columns)
        if not self.readings:
            # Locales with a decimal comma put the day first. Only en_US has AM, PM and a four-digit year.
            self.day_first = (
                True if "," in rows else False if stamp.endswith("M") and len(self._date) == 10 else None
            )
        # Other output may interrupt a sample.
        if stamp != self._stamp or cpus[0] in self._seen:
            self.clock.mark(time_of_day(stamp))
            self.readings.begin_sample()
            self._stamp, self._seen = stamp, set()
        self._seen.add(cpus[0])
        self.readings.add(cpus, busy)


def is_sysstat_text(head: str) -> bool:
    return any(
        item["date"] or _columns(item["heading"] or "")
        for item in _ITEM.finditer(_TERMINAL_COLOUR.sub("", head))
    )


def _whole_lines(text: str) -> str:
    """A report that is still being written may end in the middle of a number. Its rows are equally long."""
    last = text.rfind("\n") + 1
    before = text.rfind("\n", 0, max(0, last - 1)) + 1
    return text[:last] if len(text) - last < len(text[before:last].rstrip()) else text


def parse_sysstat_text(text: str) -> Trace:
    text = _whole_lines(_TERMINAL_COLOUR.sub("", text) if "\x1b" in text else text)
    report = _Report()
    for item in _ITEM.finditer(text):
        try:
            if item["date"]:
                report.banner(item["host"], item["date"], item["cpus"])
            elif item["heading"] is None:
                report.rows(item["stamp"], item[0])
            else:
                report.heading(item["stamp"], item["heading"], text.endswith("\n\n", 0, item.start()))
        except ValueError as error:
            raise _bad_row(text, item, report.columns, error) from None
    if not report.readings:
        raise FormatError("a sysstat report without samples of CPU utilization; make one with: sar -u -P ALL")
    return report.readings.trace(report.clock.times(report.day_first), report.cpus)
