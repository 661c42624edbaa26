"""Logs of turbostat: each CPU's Busy%, and the summary rows, which hold the watts."""

import re
from functools import lru_cache
from itertools import compress
from statistics import mode

import numpy as np

from gpenergyd.formats.arrays import Mask
from gpenergyd.formats.dates import Times
from gpenergyd.formats.files import Content, head_of
from gpenergyd.formats.log import NO_ROW, OTHER_SECTION, Log, Names
from gpenergyd.formats.numbers import to_number
from gpenergyd.formats.readings import ALL, Readings
from gpenergyd.formats.table import Table
from gpenergyd.model.trace import Trace

_DEFAULT_INTERVAL = 5.0  # seconds, as turbostat has it
_AT_ONCE = 0.05  # seconds: the CPUs of one interval are read closer together than this, and intervals are not
_BUSY = re.compile(r"(?<!\S)(?:Busy%|%Busy|%c0)(?!\S)")  # its names, from the newest release to the oldest
_NO_HEADING = re.compile(r"^time(?:_s)?\b|[,;]|\s--?[a-z]|\S\s+\d")  # a CSV header, a command or a row
_PLACES = ("CPU", "Package", "Die", "L3", "Node", "Core", "pk", "cor")
_PREFIX = re.compile(r"^\d{10}[\d.]*:", re.MULTILINE)  # collectors put a Unix time before each line


@lru_cache(64)
def _printed(line: str) -> Names:
    """The names in a heading, and none for another line."""
    if not _BUSY.search(line) or _NO_HEADING.search(line):
        return ()
    # Some releases print no tab after a name of watts.
    names = re.sub(r"(?<=Watt)(?=[A-Z])", " ", _BUSY.sub("Busy%", line)).split()
    return ("Unix time", *names[1:]) if names[0][0].isdigit() else tuple(names)


@lru_cache(64)
def _needed(names: Names) -> Names:
    """The columns up to the last that is read, since most rows lack those of the package."""
    place = next(filter(names.__contains__, _PLACES), "")
    roles = {place: "CPU", "Time_Of_Day_Seconds": "Unix time", "Unix time": "Unix time", "Busy%": "Busy%"}
    return tuple(roles.get(name, "") for name in names[: 1 + max(map(names.index, roles.keys() & names))])


def _names(line: str) -> Names | None:
    if "%" in line and (names := _printed(line)):
        return _needed(names)
    # A new run's preamble, where lines may begin with a number, ends the rows of the one before.
    return OTHER_SECTION if "turbostat v" in line else NO_ROW if " sec" in line else None


def is_turbostat(head: str) -> bool:
    return any(map(_printed, _PREFIX.sub("", head).split("\n")))


def _lists_cpus(log: Log, opens: Mask) -> bool:
    """Whether rows without a place are a summary and its CPUs under each heading, or all summaries."""
    if opens.all() or opens.sum() == 1:
        return False
    if np.isfinite(log.unix_times).all():
        return bool(np.median(np.abs(np.diff(log.unix_times))[~opens[1:]]) < _AT_ONCE)
    # A summary is the mean of its CPUs, to within rounding and a little of their spread.
    blocks = [one for one in np.split(log.busy.clip(0, 100), np.flatnonzero(opens)[:200]) if len(one) > 1]
    return bool(np.mean([abs(one[0] - one[1:].mean()) < 0.02 + one[1:].std() / 10 for one in blocks]) > 0.5)


class TurbostatLog:
    """A parsed log. Raises FormatError."""

    def __init__(self, content: Content) -> None:
        stamped = _PREFIX.search(head_of(content))
        log = Log(bytes(content).replace(b":", b" ") if stamped else content, _names, mend=None)
        under, names = log.rows_under(), list(map(_printed, log.headings.values()))
        placed = np.array([not set(_PLACES).isdisjoint(one) for one in names], bool)[under]
        opens, summaries = np.diff(under, prepend=-1) != 0, log.cpus == ALL
        if not placed.all() and _lists_cpus(log, opens):
            summaries &= placed | opens
        self._lines, self._damage = log.lines[summaries], log.damage
        texts = compress(log.summaries, summaries[log.cpus == ALL])
        self._rows = [(names[at], text.split()) for at, text in zip(under[summaries], texts, strict=True)]
        # Only the rows of CPUs lack cells, so a summary of an unusual width has lost or gained some.
        spare = [len(cells) - len(heading) for heading, cells in self._rows]
        log.busy[np.flatnonzero(summaries)[np.not_equal(spare, mode(spare or [0]))]] = np.inf
        begins, kept = summaries | opens, summaries | np.array(["CPU" in one for one in names], bool)[under]
        seconds = np.where(np.isfinite(log.unix_times[begins]), log.unix_times[begins], np.nan)
        times = Times(np.where(seconds > 1e11, seconds / 1e3, seconds), dates=True)
        if np.isnan(seconds).all():
            note = f"the log has no times, so turbostat's default of {_DEFAULT_INTERVAL:g} s a row is assumed"
            times = Times(_DEFAULT_INTERVAL * np.arange(float(len(seconds))), dates=False, notes=(note,))
        samples, stamps = begins.cumsum()[kept] - 1, list(map(str, seconds.tolist()))
        readings = Readings(log.lines[kept], samples, log.cpus[kept], log.busy[kept], stamps, log.damage)
        self.trace: Trace = readings.trace(times, None, "turbostat --interval 1")

    @property
    def summary(self) -> Table:
        """A row for each interval that has a summary, with the log's columns, such as PkgWatt."""
        rows = [dict(zip(*row, strict=False)) for row in self._rows]
        number = lru_cache(1 << 16)(to_number)
        names = tuple(dict.fromkeys(name for row in rows for name in row))
        values = np.array([[number(row.get(name, ""), ".") for name in names] for row in rows])
        values[np.isinf(values) | np.isin(self._lines, list(self._damage.causes))[:, None]] = np.nan
        return Table(names, values, self._lines, {}, has_header=True, damage=self._damage)
