"""Logs of turbostat: each CPU's Busy%, and the summary rows, which hold the watts."""

import re
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from gpenergyd.formats.dates import Times
from gpenergyd.formats.files import FormatError, head_of
from gpenergyd.formats.log import Columns, Log
from gpenergyd.formats.readings import ALL, Readings, cpu_of
from gpenergyd.formats.table import Table
from gpenergyd.model.trace import Trace

_DEFAULT_INTERVAL = 5.0  # seconds, as turbostat has it
_AT_ONCE = 0.05  # seconds: the CPUs of one interval are read closer together than this, and intervals are not
_BUSY = re.compile(r"(?<!\S)(?:Busy%|%Busy|%c0)(?!\S)")  # its names, from the newest release to the oldest
_NO_HEADING = re.compile(r"^time(?:_s)?\b|[,;]|\s--?[a-z]")  # a CSV header, or the command line
_CLOCKS = ("Time_Of_Day_Seconds", "collected")
_PLACES = ("CPU", "Package", "Die", "L3", "Node", "Core", "pk", "cor")
_PREFIX = re.compile(r"^\d{10}[\d.]*:", re.MULTILINE)  # collectors put a Unix time before each line
_ELAPSED = re.compile(r"^(?:\d+ +)?[\d.]+ sec$", re.MULTILINE)  # printed after a command
_ROW = re.compile(r"\s*[-\d][\d.]*\s+[^\sa-zA-Z]|\s*[\d.]+\s*$")
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")


@lru_cache(64)
def _names(line: str) -> tuple[str, ...] | None:
    if not _BUSY.search(line) or _NO_HEADING.search(line):
        return None
    # Some releases print no tab after a name of watts.
    cells = re.sub(r"(?<=Watt)(?=[A-Z])", " ", _BUSY.sub("Busy%", line)).split()
    return ("collected", *cells[1:]) if _NUMBER.fullmatch(cells[0]) else tuple(cells)


def _heading(line: str) -> tuple[str, ...] | None:
    # A new run's preamble, where lines may begin with a number, ends the rows of the one before.
    return _names(line) if "%" in line else ("",) if "turbostat v" in line else None


def is_turbostat(head: str) -> bool:
    return any(map(_names, _PREFIX.sub("", head).split("\n")))


def _lists_cpus(rows: Columns, opens: NDArray[np.bool_]) -> bool:
    """Whether rows without a place are a summary and its CPUs under each heading, or all summaries."""
    if opens.all() or opens.sum() == 1:
        return False
    if not np.isnan(rows["time"]).any():
        return bool(np.median(np.abs(np.diff(rows["time"]))[~opens[1:]]) < _AT_ONCE)
    # A summary is the mean of its CPUs, to within rounding and a little of their spread.
    blocks = [block for block in np.split(rows["busy"], np.flatnonzero(opens))[:200] if len(block) > 1]
    return bool(np.mean([abs(one[0] - one[1:].mean()) < 0.02 + one[1:].std() / 10 for one in blocks]) > 0.5)


class TurbostatLog:
    """A parsed log. Raises FormatError."""

    def __init__(self, text: str) -> None:
        text = text.replace(":", " ") if _PREFIX.search(head_of(text)) else text
        self._text = _ELAPSED.sub("", text) if " sec\n" in text else text
        log = Log(self._text)
        rows, self._damage = self._rows(log), log.damage
        opens, cpus = np.diff(rows["heading"], prepend=-1) != 0, rows["cpu"]
        if (unplaced := np.isnan(rows["place"])).any():
            rows["place"][unplaced & (opens | (not _lists_cpus(rows, opens)))] = ALL
        summaries = rows["place"] == ALL
        samples = (summaries | opens).cumsum() - 1
        times = Times(rows["time"][summaries | opens], dates=True)
        if np.isnan(times.seconds).all():
            note = f"the log has no times, so turbostat's default of {_DEFAULT_INTERVAL:g} s a row is assumed"
            times = Times(
                _DEFAULT_INTERVAL * np.arange(float(len(times.seconds))), dates=False, notes=(note,)
            )
        readings, kept = Readings(log.damage), summaries | (cpus != ALL)
        readings.add(rows["line"][kept], [samples[kept]], cpus[kept], rows["busy"][kept])
        self._summaries = (
            rows["line"][summaries],
            rows["heading"][summaries],
            times.seconds[samples[summaries]],
        )
        times = times._replace(seconds=times.seconds[list(map(int, readings.stamps))])
        self.trace: Trace = readings.trace(times, None, "turbostat --interval 1")

    @staticmethod
    def _rows(log: Log) -> Columns:
        parts = []
        for names, rows in log.sections(_heading):
            if "Busy%" in names:
                place, clock = (next(filter(names.__contains__, some), "") for some in (_PLACES, _CLOCKS))
                kinds = {place: cpu_of, clock: "f8", "Busy%": "f8"}
                cells = log.parse(
                    rows, names, kinds, lambda row: row if _ROW.match(row) else None, ragged=True
                )
                absent = np.full(len(cells["line"]), np.nan)
                time, busy = (
                    np.nan_to_num(cells.get(clock, absent), nan=np.nan, posinf=np.nan, neginf=np.nan),
                    np.nan_to_num(cells["Busy%"], nan=np.inf),
                )
                parts.append(
                    cells
                    | {"busy": busy, "place": cells.get(place, absent)}
                    | {"cpu": cells.get("CPU", np.full(len(busy), ALL))}
                    | {"time": np.where(time > 1e11, time / 1e3, time)}
                )
        if not any(len(part["line"]) for part in parts):
            log.damage.notes(0)
            raise FormatError("a turbostat heading without rows")
        names = ("line", "heading", "time", "place", "cpu", "busy")
        return {name: np.concatenate([part[name] for part in parts]) for name in names}

    @property
    def summary(self) -> Table:
        """A row for each interval that has a summary: `time_s`, then the log's columns, such as PkgWatt."""
        texts, rows = self._text.split("\n"), []
        for line, heading, time in zip(*self._summaries, strict=True):
            cells = zip(_names(texts[heading - 1]) or (), texts[line - 1].split(), strict=False)
            rows.append(
                {"time_s": time} | {name: float(one) for name, one in cells if _NUMBER.fullmatch(one)}
            )
        names = tuple(dict.fromkeys(name for row in rows for name in row))
        values = np.array([[row.get(name, np.nan) for name in names] for row in rows])
        return Table(names, values, self._summaries[0].tolist(), {}, has_header=True, damage=self._damage)
