"""Monitoring tools print a line for each CPU at each time. This gathers such readings into a trace."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpenergyd.formats.dates import Times
from gpenergyd.formats.files import FormatError, check_size
from gpenergyd.model.cpus import MAX_CPUS
from gpenergyd.model.trace import Trace

Row = TypeVar("Row")

ALL = -1
"""The CPU number that stands for the mean of the whole machine."""
LABEL = "S8"
"""The dtype of a column of CPU labels. Eight bytes can be sorted as one integer, which is far quicker."""
MAX_PERCENT = 110
"""The highest reading that is taken for a percentage. Counters that are read apart overshoot a little."""


def busy_percent(resting: ArrayLike, stolen: ArrayLike) -> NDArray[np.float64]:
    """The utilization of a CPU that was idle or in iowait, and stolen, for these percentages of the time.

    Time that a hypervisor stole is neither work nor room for it, so it is left out, as the daemon does.
    """
    own = 100 - np.asarray(stolen, float)
    percent: NDArray[np.float64] = 100 * (own - np.asarray(resting, float)) / np.where(own > 0, own, np.inf)
    return percent


def cpu_of(label: str) -> int:
    """The CPU number that a label stands for. Raises ValueError."""
    if label in ("all", "-", "-1"):
        return ALL
    if not (label.isdecimal() and int(label) < MAX_CPUS):
        raise ValueError(f"{label[:20]!r} is not a CPU number")
    return int(label)


def cpus_of(labels: NDArray[np.bytes_]) -> NDArray[np.intp]:
    """The CPU numbers of a column of dtype LABEL. Raises ValueError."""
    distinct, index = np.unique(labels.view(np.uint64), return_inverse=True)
    return np.array([cpu_of(label.decode("latin-1")) for label in distinct.view(LABEL)], np.intp)[index]


def first_unreadable(rows: Sequence[Row], read: Callable[[Sequence[Row]], object]) -> int:
    """The index of the first row on which `read` raises ValueError, found by bisection."""
    start, end = 0, len(rows)
    while end - start > 1:
        middle = (start + end) // 2
        try:
            read(rows[start:middle])
            start = middle
        except ValueError:
            end = middle
    return start


def _is_cut_short(samples: NDArray[np.intp], cpus: NDArray[np.intp]) -> bool:
    """Whether the log stops among the CPUs of its last sample, which would look like a fall in load."""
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
    known = ~np.isnan(busy)
    if (cpus != ALL).any():
        known &= cpus != ALL
    samples, slots, busy = samples[known], cpus[known] - ALL, busy[known]
    listed = np.bincount(slots) > 0
    numbers = np.flatnonzero(listed) + ALL
    if not len(numbers):
        raise FormatError("no samples of CPU utilization")
    check_size(len(times.seconds), len(numbers))
    values = np.full((len(times.seconds), len(numbers)), np.nan)
    # Rounding removes the binary dust that 100 − idle leaves.
    values[samples, (listed.cumsum() - 1)[slots]] = busy.clip(0, 100).round(6)
    whole = values[:-1] if cut else values
    filled = np.flatnonzero(~np.isnan(whole).all(axis=1))
    seconds, first = np.unique(times.seconds[filled], return_index=True)
    per_cpu = numbers[0] != ALL
    notes = list(times.notes)
    if cut:
        notes.append("the last sample is incomplete and is left out")
    if len(first) < len(filled):
        notes.append(f"samples that repeat an earlier time are left out: {len(filled) - len(first)}")
    if per_cpu and len(numbers) < (count or 0):
        notes.append(f"only {len(numbers)} of the machine's {count} CPUs are listed")
    return Trace(
        seconds,
        tuple(f"cpu{number}" for number in numbers) if per_cpu else ("all",),
        values[filled[first]],
        dates=times.dates,
        cpus=len(numbers) if per_cpu else count,
        notes=tuple(notes),
    )
