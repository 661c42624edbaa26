"""The reports that sar and mpstat print, in any locale and among any other sections."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from gpenergyd.formats.dates import CLOCK, WallClock, time_of_day
from gpenergyd.formats.files import FormatError, line_at, quoted
from gpenergyd.formats.readings import LABEL, MAX_PERCENT, busy_percent, cpus_of, gather
from gpenergyd.model.trace import Trace

# Around the clock may stand AM or PM and a time zone, such as CET or +03, each a single space apart.
_WORD = r"(?!all\b|CPU\b)(?:[+-]\d++|[^\s\d]++)"
_STAMP = rf"(?>(?:{_WORD} ){{0,2}}){CLOCK}[^\s\d]*+(?>(?: {_WORD}(?!\S)){{0,2}})"
_ROW = r"[ \t]++(?:all|\d++)[ \t]++\d[^\n]*+\n"
_ROWS_OF_ONE_TIME = rf"(?=[ \t]++(?P<cpu>\S++)){_ROW}(?:[ \t]*+(?P=stamp){_ROW})*+"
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
_BATCH = 256  # times whose rows NumPy parses in one call: enough to repay the call, and they fit the cache

_Readings = tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.float64]]
"""The sample, the CPU and the busy percentage of each row."""


@dataclass(frozen=True)
class _Columns:
    """The columns of the rows in a section of CPU utilization."""

    fields: np.dtype[np.void]
    """One for each column, so that a row with too few or too many is refused. Unused ones are not parsed."""
    cpu: str
    """The name of the field that holds the CPU."""
    percents: list[int]
    resting: list[str]
    """The names of the fields that hold %idle and, if there is one, %iowait."""
    stolen: list[str]
    """The name of the field that holds %steal, if there is one."""
    width: int
    """How many columns follow the time."""
    topology: int
    """How many columns mpstat -T leaves blank in the row of all CPUs."""


@lru_cache(64)
def _columns(heading: str, time_cells: int = 1) -> _Columns | None:
    """The cells of a time and the columns that a heading names, or None if it begins any other section."""
    names = heading.split()
    if names[:1] != ["CPU"] or "%idle" not in names:
        return None
    names = ["time"] * time_cells + names
    resting = [names.index(name) for name in ("%idle", "%iowait") if name in names]
    stolen = [i for i, name in enumerate(names) if name == "%steal"]
    kinds = {time_cells: LABEL} | dict.fromkeys(resting + stolen, "f8")
    return _Columns(
        np.dtype([("", kinds.get(i, "U1")) for i in range(len(names))]),
        f"f{time_cells}",
        [i for i, name in enumerate(names) if name.startswith("%")],
        [f"f{i}" for i in resting],
        [f"f{i}" for i in stolen],
        len(names) - time_cells,
        sum(name in _TOPOLOGY for name in names),
    )


def _read_rows(texts: Sequence[str], samples: Sequence[int], columns: _Columns) -> _Readings:
    """Each text is some whole lines of one sample. Raises ValueError."""
    plain = "".join(texts).replace(",", ".").replace("%", "")
    if columns.topology:
        plain = plain.replace("all", "all" + " -" * columns.topology)
    rows, sizes = plain[:-1].split("\n"), [text.count("\n") for text in texts]
    try:
        cells = np.loadtxt(rows, columns.fields, comments=None, ndmin=1)
    except ValueError:
        raise ValueError(f"expected {columns.width} columns of numbers after the time") from None
    resting = np.sum([cells[name] for name in columns.resting], axis=0)
    means = np.add.reduceat(resting, np.cumsum(sizes) - sizes) / sizes
    if not np.all((means >= 0) & (means <= MAX_PERCENT)):
        raise ValueError("%idle and %iowait are not percentages")
    busy = busy_percent(resting, sum(cells[name] for name in columns.stolen))
    if len(full := np.flatnonzero(resting == 0)):
        # Older sysstat prints nothing but zeros for an offline CPU, which must not pass for 0% idle.
        percents = np.loadtxt([rows[i] for i in full], comments=None, usecols=columns.percents, ndmin=2)
        busy[full[~percents.any(axis=1)]] = np.nan
    return np.repeat(samples, sizes), cpus_of(cells[columns.cpu]), busy


def _check_rows(item: re.Match[str], columns: _Columns) -> None:
    """Raise a FormatError, with its line, if a row of one time cannot be read."""
    try:
        _read_rows([item[0]], [0], columns)
    except ValueError:
        for line, row in enumerate(item[0][:-1].split("\n"), line_at(item.string, item.start())):
            try:
                _read_rows([row + "\n"], [0], columns)
            except ValueError as error:
                raise FormatError(f"{error}: {quoted(' '.join(row.split()))}", line) from None


class _Report:
    """What has been read of a report so far. Rows wait in a batch, to be parsed together."""

    def __init__(self) -> None:
        self._clock = WallClock()
        self._heading = ""
        """The current section's heading, if it is one of CPU utilization."""
        self._host: str | None = None
        self._cpus: int | None = None
        self._day_first: bool | None = None
        self._date = ""
        self._stamp = ""
        self._first_cpus: set[str] = set()
        self._sample = -1
        self._batch: list[tuple[re.Match[str], int]] = []
        self._columns: _Columns | None = None
        self._readings: list[_Readings] = []

    def banner(self, host: str, date: str, cpus: str | None) -> None:
        if self._host not in (None, host):
            raise ValueError(
                f"a report of {quoted(host)} follows one of {quoted(self._host or '')}; use a file for each"
            )
        self._host, self._date, self._heading = host, date, ""
        self._cpus = max(self._cpus or 0, int(cpus or 0)) or None
        self._clock.begin(date)

    def heading(self, stamp: str, heading: str, after_blank: bool) -> None:
        """Take a line with a time but no CPU. Comments, and the remarks of jobs, do not end a section."""
        if heading.lstrip().startswith("COM "):
            return
        if after_blank or _COLUMN_NAMES.search(heading):
            self._heading = heading if _columns(heading) else ""
            if self._heading:
                self._clock.advance(time_of_day(stamp))
        elif self._heading and len(_DECIMAL.findall(heading)) > 3:
            raise ValueError(f"expected a CPU number: {quoted(' '.join(heading.split()))}")

    def rows(self, item: re.Match[str]) -> None:
        """Take consecutive rows that have the same time."""
        if not self._heading:
            return
        stamp, cpu = item.group("stamp", "cpu")
        if self._sample < 0:
            # Locales with a decimal comma put the day first. Only en_US has AM, PM and a four-digit year.
            american = stamp.endswith("M") and len(self._date) == 10
            self._day_first = True if "," in item[0] else False if american else None
        # Other output may interrupt a sample.
        if stamp != self._stamp or cpu in self._first_cpus:
            self._clock.mark(time_of_day(stamp))
            self._sample, self._stamp, self._first_cpus = self._sample + 1, stamp, set()
        self._first_cpus.add(cpu)
        columns = _columns(self._heading, len(stamp.split()))
        if columns is not self._columns or len(self._batch) == _BATCH:
            self._parse_batch()
            self._columns = columns
        self._batch.append((item, self._sample))

    def _parse_batch(self) -> None:
        if not self._columns:
            return
        items, samples = zip(*self._batch, strict=True)
        try:
            self._readings.append(_read_rows([item[0] for item in items], samples, self._columns))
        except ValueError:
            for item in items:
                _check_rows(item, self._columns)
            raise
        self._batch = []

    def trace(self) -> Trace:
        self._parse_batch()
        if not self._readings:
            raise FormatError(
                "a sysstat report without samples of CPU utilization; make one with: sar -u -P ALL"
            )
        samples, cpus, busy = map(np.concatenate, zip(*self._readings, strict=True))
        return gather(self._clock.times(self._day_first), samples, cpus, busy, self._cpus)


def is_sysstat_text(head: str) -> bool:
    return any(
        item["date"] or _columns(item["heading"] or "")
        for item in _ITEM.finditer(_TERMINAL_COLOUR.sub("", head))
    )


def _whole_lines(text: str) -> str:
    """The text up to a line's end. A last row that is shorter than the one before was cut, and is dropped."""
    last = text.rfind("\n") + 1
    if last == len(text):
        return text
    before = text.rfind("\n", 0, max(0, last - 1)) + 1
    return text[:last] if len(text) - last < len(text[before:last].rstrip()) else text + "\n"


def parse_sysstat_text(text: str) -> Trace:
    text = _whole_lines(_TERMINAL_COLOUR.sub("", text) if "\x1b" in text else text)
    report = _Report()
    for item in _ITEM.finditer(text):
        try:
            if item["date"]:
                report.banner(item["host"], item["date"], item["cpus"])
            elif item["heading"] is None:
                report.rows(item)
            else:
                report.heading(item["stamp"], item["heading"], text.endswith("\n\n", 0, item.start()))
        except ValueError as error:
            raise FormatError(str(error), line_at(text, item.start())) from None
    return report.trace()
