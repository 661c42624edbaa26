"""Who wakes each CPU: the demo's workers, by their own count, and everything, by the kernel's."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpenergyd.host.sensors.sleep import SleepSensor, Totals
from gpenergyd.model.cpus import CpuSet, format_cpus
from gpenergyd.model.status import AWAKE_LOAD, AWAKE_WAKEUPS

_FALLEN = 0.8  # of the earlier rate: a smaller fall in a few seconds can be chance


@dataclass(frozen=True)
class Wakeups:
    """Counts for each CPU in so many seconds. The kernel's two lack any CPU that it does not count for."""

    seconds: float
    ours: dict[int, float]
    total: dict[int, float]
    busy_seconds: dict[int, float]

    def since(self, earlier: "Wakeups") -> "Wakeups":
        pairs = (
            (self.ours, earlier.ours),
            (self.total, earlier.total),
            (self.busy_seconds, earlier.busy_seconds),
        )
        gains = ({cpu: now[cpu] - then[cpu] for cpu in now.keys() & then.keys()} for now, then in pairs)
        return Wakeups(self.seconds - earlier.seconds, *gains)


def count_wakeups(sensor: SleepSensor, counts_file: Path, cpus: CpuSet) -> Wakeups:
    ours, reading = np.fromfile(counts_file, np.int64), sensor.read(cpus)
    try:
        while True:
            next(reading)
    except StopIteration as done:
        kernel: dict[int, Totals] = done.value
    return Wakeups(
        time.monotonic(),
        {cpu: int(ours[cpu]) for cpu in cpus},
        {cpu: totals.wakeups for cpu, totals in kernel.items()},
        {cpu: totals.busy for cpu, totals in kernel.items()},
    )


def _rates(periods: Sequence[Wakeups], cpus: CpuSet) -> list[float]:
    """Each of the three counts, a second and a CPU. NaN if it is not known."""
    counts = [
        [each.get(cpu, np.nan) for each in (period.ours, period.total, period.busy_seconds)]
        for period in periods
        for cpu in cpus
    ]
    return (np.sum(counts, axis=0) / len(cpus) / sum(period.seconds for period in periods)).tolist()


def _conclusion(before: float, after: float, busy: float) -> str:
    others = "The demo moves only its workers; the service moves other programs and interrupts too."
    # A CPU that never rests never wakes, either.
    if busy >= AWAKE_LOAD:
        return f"Other programs keep these CPUs {busy:.0%} busy, so they do not sleep. {others}"
    if not before + after > 0:
        return "This kernel does not tell how often a CPU wakes."
    if after >= _FALLEN * before:
        return f"The kernel's count did not clearly fall. {others}"
    if after >= AWAKE_WAKEUPS:
        return f"Wake-ups fell, but the kernel and other programs still wake these CPUs. {others}"
    return "That is seldom enough for a core to sleep."


def compare(before: Sequence[Wakeups], after: Sequence[Wakeups], parked: CpuSet) -> list[str]:
    """A small table of the parked CPUs' wake-ups, and what it does and does not show."""
    (ours_before, total_before, _), (ours, total, busy) = _rates(before, parked), _rates(after, parked)
    rows = [("by the workers", ours_before, ours), ("by anything, as the kernel counts", total_before, total)]
    return [
        f"{'Wake-ups a second on a parked CPU':36}{'before':>8}{'parked':>8}   (CPU {format_cpus(parked)})",
        *(f"  {who:34}{then:8.0f}{now:8.0f}" for who, then, now in rows if not np.isnan(then + now)),
        _conclusion(total_before, total, busy),
    ]
