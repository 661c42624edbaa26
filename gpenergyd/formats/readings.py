"""Monitoring tools print a reading for each CPU at each time. This gathers such readings into a trace."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpenergyd.formats.damage import Damage
from gpenergyd.formats.dates import Times
from gpenergyd.formats.files import FormatError, check_size, quoted
from gpenergyd.formats.log import Columns
from gpenergyd.model.cpus import MAX_CPUS
from gpenergyd.model.trace import Trace

Floats = NDArray[np.float64]

ALL = -1
"""The CPU number that stands for the mean of the whole machine."""
_OVERSHOOT = 10  # percent: counters that are read apart overshoot a little


def busy_percent(resting: ArrayLike, stolen: ArrayLike) -> Floats:
    """The utilization of a CPU that was idle or in iowait, and stolen, for these percentages of the time.

    Time that a hypervisor stole is neither work nor room for it, so it is left out, as the daemon does.
    """
    own = 100 - np.asarray(stolen, float)
    with np.errstate(all="ignore"):
        percent: Floats = 100 * (own - np.asarray(resting, float)) / np.where(own == 0, np.inf, own)
    return percent


@lru_cache(2 * MAX_CPUS)
def cpu_of(label: str) -> float:
    """The CPU number that a label stands for. Raises ValueError."""
    if label in ("all", "-", "-1"):
        return ALL
    if not (label.isdecimal() and int(label) < MAX_CPUS):
        raise ValueError(f"{quoted(label)} is not a CPU number")
    return float(label)


SYSSTAT = {"CPU": cpu_of, "%idle": "f8", "%iowait": "f8", "%steal": "f8"}
"""The kinds of the columns that `sysstat_busy` and `Readings` need."""


def sysstat_busy(cells: Columns) -> Floats:
    """Each row's utilization. Older sysstat prints nothing but zeros for an offline CPU, which gives NaN."""
    resting, stolen = cells["%idle"] + cells.get("%iowait", 0), cells.get("%steal", 0)
    busy, zeros = busy_percent(resting, stolen), np.flatnonzero(resting + stolen == 0)
    for name in cells.keys() - SYSSTAT.keys():
        zeros = zeros[np.strings.strip(cells[name][zeros], b"0.") == b""] if name[0] == "%" else zeros
    busy[np.isnan(busy)] = np.inf
    busy[zeros] = np.nan
    return busy


def pivot(seconds: Floats, columns: NDArray[np.intp], values: Floats, width: int) -> tuple[Floats, Floats]:
    """The distinct times, and a table with a row for each. Of two values for one cell, the first counts."""
    times = np.unique(seconds[np.diff(seconds, prepend=np.nan) != 0])
    check_size(len(times), width)
    table = np.full((len(times), width), np.nan)
    table[np.searchsorted(times, seconds)[::-1], columns[::-1]] = values[::-1]
    return times, table


class Readings:
    def __init__(self, damage: Damage) -> None:
        self.stamps: list[str] = []
        """The time of each sample, as it was printed."""
        self._damage = damage
        self._parts: list[tuple[NDArray[Any], ...]] = []

    def add(self, lines: ArrayLike, stamps: Sequence[NDArray[Any]], cpus: ArrayLike, busy: Floats) -> None:
        """Add rows whose times are printed in the columns `stamps`. A `busy` of NaN is an offline CPU."""
        begins = np.ones(len(busy), bool)
        begins[1:] = np.any([column[1:] != column[:-1] for column in stamps], axis=0)
        new = [
            " ".join(map(str, cells)) for cells in zip(*(one[begins].tolist() for one in stamps), strict=True)
        ]
        if new and new[:1] == self.stamps[-1:]:
            self.stamps.pop()
        samples = len(self.stamps) + begins.cumsum() - 1
        # A column that is a view would keep all of its rows' cells in memory.
        self._parts.append((np.asarray(lines), samples, np.full(len(busy), cpus, float), busy))
        self.stamps += new

    def _sound(self, times: Times) -> tuple[NDArray[Any], ...]:
        """The line, time, CPU and value of each reading that is not damaged."""
        lines, samples, cpus, busy = (np.concatenate(part) for part in zip(*self._parts, strict=True))
        seconds, wild = times.seconds[samples], np.abs(busy - 50) > 50 + _OVERSHOOT
        wild |= ~((cpus >= ALL) & (cpus < MAX_CPUS) & (cpus == np.floor(cpus)))
        self._damage.add(lines[wild], "not a CPU and its percentages")
        for at in np.flatnonzero(np.isnan(seconds)):
            # Closing rows have a word such as "Average:" in place of a time.
            if any(map(str.isdigit, stamp := self.stamps[samples[at]])):
                self._damage.add([lines[at]], f"{quoted(stamp)} is not a time")
        sound = ~(wild | np.isnan(seconds))
        return lines[sound], seconds[sound], cpus[sound].astype(np.int32), busy[sound]

    def trace(self, times: Times, count: int | None, advice: str) -> Trace:
        """`times` are those of `stamps`, and the machine has `count` CPUs. Raises FormatError."""
        lines, seconds, cpus, busy = self._sound(times) if self._parts else np.empty((4, 0))
        notes = [*self._damage.notes(len(busy)), *times.notes]
        if np.isnan(busy).all():
            raise FormatError(f"no samples of CPU utilization; make them with: {advice}")
        # A sample that lost some CPUs, to damage or to the end of the log, would look like a fall in load.
        after = np.searchsorted(lines, list(self._damage.causes))
        suspects = seconds[np.r_[after - 1, after, len(lines)].clip(0, len(lines) - 1)]
        listed = np.bincount(cpus - ALL) > 0
        numbers, offline = np.flatnonzero(listed) + ALL, np.nan_to_num(busy, nan=np.inf)
        seconds, table = pivot(seconds, (listed.cumsum() - 1)[cpus - ALL], offline, len(numbers))
        sizes = np.pad((~np.isnan(table)).sum(axis=1), 1)
        short = np.isin(seconds, suspects) & (sizes[1:-1] < np.maximum(sizes[:-2], sizes[2:]))
        known = np.isfinite(table)
        if per_cpu := known[:, numbers != ALL].any():
            known[:, numbers == ALL] = False
        rows, columns = known.any(axis=1) & ~short, known.any(axis=0)
        if short.any():
            notes.append(f"incomplete samples are left out: {short.sum():,}")
        if sizes.sum() < len(busy):
            notes.append(f"readings that repeat an earlier time are left out: {len(busy) - sizes.sum():,}")
        if per_cpu and columns.sum() < (count or 0):
            notes.append(f"only {columns.sum()} of the machine's {count} CPUs are listed")
        return Trace(
            seconds[rows],
            tuple(f"cpu{number}" for number in numbers[columns]) if per_cpu else ("all",),
            # Rounding removes the binary dust that 100 − idle leaves.
            np.where(known, table.clip(0, 100).round(6), np.nan)[np.ix_(rows, columns)],
            dates=times.dates,
            cpus=int(columns.sum()) if per_cpu else count,
            notes=tuple(notes),
            meaning="busy",
        )
