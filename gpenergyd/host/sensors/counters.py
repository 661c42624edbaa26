"""The scheduler's running totals, and the load that two readings of them show."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gpenergyd.host.kernel.procfs import read_file

# Columns: cpu user nice system idle iowait irq softirq. Guest time is already inside user time, and
# steal is neither our work nor room for it.
_BUSY_AND_IDLE = np.array([[0, 1, 1, 1, 0, 0, 1, 1], [0, 0, 0, 0, 1, 1, 0, 0]], dtype=np.float64).T
_RUN_DELAY = re.compile(rb"\ncpu(\d+)(?: \d+){7} (\d+)")
_SCHEDSTAT_MAX_CPUS = 128
"""/proc/schedstat prints every scheduling domain of every CPU: past this it would cost more than the tick."""


@dataclass(frozen=True, slots=True)
class Reading:
    """/proc/stat at one moment. It lists online CPUs only."""

    cpus: tuple[int, ...]
    times: NDArray[np.float64]
    """A row a CPU: its busy and its idle clock ticks."""
    forks: int
    """Tasks created since boot."""


class Counters:
    def __init__(self, root: Path) -> None:
        self._path = str(root / "proc/stat")

    def read(self) -> Reading:
        text = read_file(self._path)
        # The first line is the total, which jumps on hotplug.
        lines = text[text.index(b"\ncpu") : text.index(b"\n", text.rindex(b"\ncpu") + 1)]
        table = np.fromstring(lines.replace(b"cpu", b""), dtype=np.int64, sep=" ").reshape(
            lines.count(b"\n"), -1
        )
        forks = text.rpartition(b"\nprocesses ")[2].partition(b"\n")[0]
        return Reading(tuple(table[:, 0].tolist()), table[:, :8] @ _BUSY_AND_IDLE, int(forks))


def elapsed_ticks(before: Reading, after: Reading, cpus: Sequence[int]) -> NDArray[np.float64]:
    """The busy and idle ticks of each of `cpus` between two readings; NaN where either lacks the CPU."""

    def times(reading: Reading) -> NDArray[np.float64]:
        if reading.cpus == cpus:
            return reading.times
        rows = dict(zip(reading.cpus, range(len(reading.cpus)), strict=True))
        return np.vstack([reading.times, [np.nan, np.nan]])[[rows.get(cpu, -1) for cpu in cpus]]

    return times(after) - times(before)


def utilization(before: Reading, after: Reading, cpus: Sequence[int]) -> NDArray[np.float64] | None:
    """The busy share of each of `cpus`, NaN for one that was offline; or None if a counter stepped back."""
    ticks = elapsed_ticks(before, after, cpus)
    busy, idle = ticks[:, 0], ticks[:, 1]
    # Idle and iowait are rounded apart and time moves between them, so their sum may lose one tick.
    if np.fmin.reduce(np.minimum(busy, idle + 1)) < 0:
        return None
    shares: NDArray[np.float64] = busy / np.maximum(busy + np.maximum(idle, 0), 1)
    return shares


class RunQueues:
    """How long runnable threads wait for a CPU: from /proc/schedstat, else a lower bound from PSI."""

    def __init__(self, root: Path, cpus: int) -> None:
        self._schedstat = str(root / "proc/schedstat")
        self._pressure = str(root / "proc/pressure/cpu")
        self._exact = cpus <= _SCHEDSTAT_MAX_CPUS and Path(self._schedstat).exists()
        self._totals = self._read()

    def _read(self) -> dict[bytes, float]:
        if self._exact:
            return {cpu: int(delay) / 1e9 for cpu, delay in _RUN_DELAY.findall(read_file(self._schedstat))}
        try:
            return {b"some": int(read_file(self._pressure).split()[4].removeprefix(b"total=")) / 1e6}
        except OSError:  # ENOENT without PSI, EOPNOTSUPP with psi=0
            return {}

    def waited(self, shares: NDArray[np.float64]) -> float | None:
        """Seconds waited since the last call, while the CPUs were busy for these shares of the time."""
        before, self._totals = self._totals, self._read()
        if not self._totals:
            return None
        seconds = sum(max(total - before.get(key, total), 0.0) for key, total in self._totals.items())
        if self._exact:
            return seconds
        # PSI is a mean over the CPUs, weighted by their busy time. This is their effective number.
        busy = np.fmax(shares, 1e-6)
        return seconds * float(busy.sum() ** 2 / (busy @ busy))
