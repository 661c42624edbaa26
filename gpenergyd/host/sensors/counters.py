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
_RUN_DELAY = re.compile(rb"\ncpu(\d+)(?: \d+){7} (\d+) (\d+)")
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
    switches: int
    """Context switches since boot."""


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
        forks, switches = (
            int(text.rpartition(label)[2].partition(b"\n")[0]) for label in (b"\nprocesses ", b"\nctxt ")
        )
        return Reading(tuple(table[:, 0].tolist()), table[:, :8] @ _BUSY_AND_IDLE, forks, switches)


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

    def _read(self) -> dict[bytes, tuple[float, int]]:
        if self._exact:
            rows = _RUN_DELAY.findall(read_file(self._schedstat))
            return {cpu: (int(delay) / 1e9, int(turns)) for cpu, delay, turns in rows}
        try:
            return {b"some": (int(read_file(self._pressure).split()[4].removeprefix(b"total=")) / 1e6, 0)}
        except OSError:  # ENOENT without PSI, EOPNOTSUPP with psi=0
            return {}

    def waited(self, shares: NDArray[np.float64], switches: int) -> tuple[float | None, float]:
        """Seconds waited since the last call, and for how many turns on a CPU.

        Meanwhile the CPUs were busy for these `shares` of the time, and switched tasks so often.
        """
        before, self._totals = self._totals, self._read()
        pairs = [(total, before[key]) for key, total in self._totals.items() if key in before]
        seconds = sum(max(total[0] - then[0], 0.0) for total, then in pairs)
        if self._exact:
            return seconds, sum(max(total[1] - then[1], 0) for total, then in pairs)
        # PSI is a mean over the CPUs, weighted by their busy time. This is their effective number.
        busy = np.fmax(shares, 1e-6)
        # On a machine with room to spare, every other switch is to the idle task.
        return seconds * float(busy.sum() ** 2 / (busy @ busy)) if self._totals else None, switches / 2
