"""Monitoring tools print a reading for each CPU at each time. This gathers such readings into a trace."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from gpenergyd.formats.arrays import Floats, Indexes, pivot
from gpenergyd.formats.damage import Damage
from gpenergyd.formats.dates import Times, in_place
from gpenergyd.formats.files import FormatError, quoted
from gpenergyd.model.cpus import MAX_CPUS
from gpenergyd.model.trace import Trace

ALL = -1  # the CPU number that stands for the mean of the whole machine
_OVERSHOOT = 10  # percent: counters that are read apart overshoot a little


def busy_percent(resting: ArrayLike, stolen: ArrayLike) -> Floats:
    """The utilization of a CPU that was idle or in iowait, and stolen, for these percentages of the time.

    Time that a hypervisor stole is neither work nor room for it, so it is left out, as the daemon does.
    """
    own = 100 - np.asarray(stolen, float)
    with np.errstate(all="ignore"):
        return np.asarray(100 * (own - np.asarray(resting, float)) / np.where(own == 0, np.inf, own))


@lru_cache(2 * MAX_CPUS)
def cpu_of(label: str) -> int:
    """The CPU number that a label stands for, or less than ALL if it is none. nmon's CPU001 is the first."""
    if not (found := re.fullmatch(r'[ "]*(?:all|-1?|CPU_ALL|(CPU)?(\d{1,5}))[ "]*', label)):
        return ALL - 1
    return int(found[2]) - bool(found[1]) if found[2] else ALL


def refuse_several(hosts: Collection[str]) -> None:
    if len(hosts) > 1:
        first, second, *_ = map(quoted, hosts)
        raise FormatError(f"holds both {first} and {second}; use a file for each host")


@dataclass
class Readings:
    """Each reading's line, sample, CPU and utilization, which is NaN for an offline CPU."""

    lines: Indexes
    samples: Indexes
    cpus: Indexes
    busy: Floats
    stamps: list[str]  # the time of each sample, as it was printed
    damage: Damage

    def trace(self, times: Times, count: int | None, advice: str) -> Trace:
        """`times` are those of the samples, and the machine has `count` CPUs. Raises FormatError."""
        seconds = in_place(times.seconds)[self.samples]
        wild = (self.busy < -_OVERSHOOT) | (self.busy > 100 + _OVERSHOOT)
        wild |= (self.cpus < ALL) | (self.cpus >= MAX_CPUS)
        self.damage.add(self.lines[wild & ~np.isnan(seconds)], "not a CPU and its percentages")
        for at in np.flatnonzero(np.isnan(seconds)):
            # Closing rows have a word such as "Average:" in place of a time.
            if not (stamp := self.stamps[self.samples[at]]).endswith(":"):
                self.damage.add([self.lines[at]], f"{quoted(stamp)} is not a time that fits here")
        sound = slice(None) if not (unsound := wild | np.isnan(seconds)).any() else ~unsound
        lines, seconds, cpus, busy = self.lines[sound], seconds[sound], self.cpus[sound], self.busy[sound]
        notes = [*self.damage.notes(len(busy)), *times.notes]
        if np.isnan(busy).all():
            raise FormatError(f"no samples of CPU utilization; make them with: {advice}")
        # A sample that lost some CPUs, to damage or to the end of the log, would look like a fall in load.
        after = np.searchsorted(lines, [*self.damage.causes, *self.damage.foreign])
        suspects = seconds[np.r_[after - 1, after, len(lines)].clip(0, len(lines) - 1)]
        listed = np.bincount(cpus - ALL) > 0
        numbers, offline = np.flatnonzero(listed) + ALL, np.where(np.isnan(busy), np.inf, busy)
        seconds, table = pivot(seconds, (listed.cumsum() - 1)[cpus - ALL], offline, len(numbers))
        sizes = np.pad((~np.isnan(table)).sum(axis=1), 1)
        short = np.isin(seconds, suspects) & (sizes[1:-1] < np.maximum(sizes[:-2], sizes[2:]))
        known = np.isfinite(table)
        if per_cpu := known[:, numbers != ALL].any():
            known[:, numbers == ALL] = False
        rows, columns = known.any(axis=1) & ~short, known.any(axis=0)
        # Rounding removes the binary dust that 100 − idle leaves.
        table = table[rows][:, columns].round(6)
        counts = {
            "incomplete samples are left out": short.sum(),
            "readings that repeat an earlier time are left out": len(busy) - sizes.sum(),
            "CPUs that a sample lacks are taken to be offline": np.isnan(table).sum(),
            "CPUs of the machine that are not listed": per_cpu * max(0, (count or 0) - columns.sum()),
        }
        notes += (f"{what}: {number:,}" for what, number in counts.items() if number)
        names = tuple(f"cpu{number}" for number in numbers[columns]) if per_cpu else ("all",)
        table, count = np.where(np.isinf(table), np.nan, table.clip(0, 100)), len(names) if per_cpu else count
        return Trace(seconds[rows], names, table, times.dates, count, notes=tuple(notes), meaning="busy")
