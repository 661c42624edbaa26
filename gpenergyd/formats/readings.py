"""Monitoring tools print a line for each CPU at each time. This gathers such readings into a trace."""

from array import array
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from gpenergyd.formats.dates import Times
from gpenergyd.formats.files import FormatError, check_size
from gpenergyd.model.cpus import MAX_CPUS
from gpenergyd.model.trace import Trace

ALL = -1
"""In place of a CPU number, for the mean of the whole machine."""


@lru_cache(MAX_CPUS)
def cpu_of(label: str) -> int:
    """Raises ValueError."""
    if label in ("all", "-", "-1"):
        return ALL
    if not (label.isdecimal() and int(label) < MAX_CPUS):
        raise ValueError(f"{label[:20]!r} is not a CPU number")
    return int(label)


def busy_percent(idle: float, iowait: float, others: Iterable[float]) -> float:
    """Older sysstat prints nothing but zeros for an offline CPU, which must not pass for 0% idle."""
    return 100 - idle - iowait if idle or iowait or any(others) else np.nan


def _is_cut_short(samples: NDArray[np.intp], cpus: NDArray[np.intp]) -> bool:
    """A log that stops among the CPUs of its last sample would seem to end with a fall in load."""
    before, last = (cpus[samples == sample] for sample in (samples[-1] - 1, samples[-1]))
    return np.array_equal(last, before[: len(last)]) and not np.isin(before, last).all()


def gather(
    times: Times,
    samples: NDArray[np.intp],
    cpus: NDArray[np.intp],
    busy: NDArray[np.float64],
    count: int | None,
) -> Trace:
    """Reading i is `busy[i]` percent on `cpus[i]` at `times[samples[i]]`. The machine has `count` CPUs."""
    cut = _is_cut_short(samples, cpus)
    if (cpus != ALL).any():
        samples, busy, cpus = samples[cpus != ALL], busy[cpus != ALL], cpus[cpus != ALL]
    known = ~np.isnan(busy)
    numbers = np.flatnonzero(np.bincount(cpus[known] - ALL)) + ALL
    if not len(numbers):
        raise FormatError("no samples of CPU utilization")
    check_size(len(times.seconds), len(numbers))
    values = np.full((len(times.seconds), len(numbers)), np.nan)
    values[samples[known], np.searchsorted(numbers, cpus[known])] = np.round(busy[known].clip(0, 100), 6)
    whole = values[:-1] if cut else values
    filled = np.flatnonzero(~np.isnan(whole).all(axis=1))
    seconds, first = np.unique(times.seconds[filled], return_index=True)
    per_cpu = numbers[0] != ALL
    remarks = {
        "the last sample is incomplete and is left out": cut,
        f"samples that repeat an earlier time are left out: {len(filled) - len(first)}": len(first)
        < len(filled),
        f"only {len(numbers)} of the machine's {count} CPUs are listed": per_cpu
        and len(numbers) < (count or 0),
    }
    return Trace(
        seconds,
        tuple(f"cpu{number}" for number in numbers) if per_cpu else ("all",),
        values[filled[first]],
        dates=times.dates,
        cpus=len(numbers) if per_cpu else count,
        notes=(*times.notes, *(remark for remark, holds in remarks.items() if holds)),
    )


class Readings:
    """Collects samples in the order of the file, compactly: a day from 32 CPUs is 3 million readings."""

    def __init__(self) -> None:
        self._sizes: list[int] = []
        self._cpus = array("q")
        self._busy = array("d")

    def __len__(self) -> int:
        return len(self._sizes)

    def begin_sample(self) -> None:
        self._sizes.append(0)

    def add(self, cpus: Sequence[int], busy: Iterable[float]) -> None:
        self._sizes[-1] += len(cpus)
        self._cpus.extend(cpus)
        self._busy.extend(busy)

    def trace(self, times: Times, count: int | None) -> Trace:
        samples = np.repeat(np.arange(len(self)), self._sizes)
        return gather(times, samples, np.asarray(self._cpus, np.intp), np.asarray(self._busy), count)
