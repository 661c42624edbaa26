"""The scheduler's running totals, and the load that two readings of them show."""

import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from gpenergyd.host.kernel.procfs import read_file

# The first line is the total, which jumps on hotplug. Guest time is already inside user time, and steal is
# neither our work nor room for it.
_TIMES = re.compile(rb"\ncpu(\d+)" + rb" (\d+)" * 7)
_RUN_DELAY = re.compile(rb"\ncpu(\d+)(?: \d+){7} (\d+) (\d+)")
_SCHEDSTAT_MAX_CPUS = 128
"""/proc/schedstat prints every scheduling domain of every CPU: past this it would cost more than the tick."""


class Reading(NamedTuple):
    """/proc/stat at one moment."""

    cpus: dict[int, tuple[int, int]]
    """The busy and the idle clock ticks of each online CPU."""
    forks: int
    """Tasks created since boot."""
    switches: int
    """Context switches since boot."""


class Counters:
    def __init__(self, root: Path) -> None:
        self._path = str(root / "proc/stat")

    def read(self) -> Reading:
        text = read_file(self._path)
        cpus = {
            int(cpu): (int(user) + int(nice) + int(system) + int(irq) + int(softirq), int(idle) + int(iowait))
            for cpu, user, nice, system, idle, iowait, irq, softirq in _TIMES.findall(text)
        }
        forks, switches = (
            int(text.rpartition(label)[2].partition(b"\n")[0]) for label in (b"\nprocesses ", b"\nctxt ")
        )
        return Reading(cpus, forks, switches)


def others_runnable(loadavg: bytes) -> int:
    """The threads that /proc/loadavg shows to be running or queued just now, besides its reader."""
    return int(loadavg.split()[3].partition(b"/")[0]) - 1


def elapsed_ticks(before: Reading, after: Reading, cpus: Iterable[int]) -> dict[int, tuple[int, int]]:
    """The busy and idle ticks between two readings, of each of `cpus` that both have."""
    then, now = before.cpus, after.cpus
    return {
        cpu: (now[cpu][0] - then[cpu][0], now[cpu][1] - then[cpu][1])
        for cpu in cpus
        if cpu in now and cpu in then
    }


def utilization(before: Reading, after: Reading, cpus: Sequence[int]) -> list[float] | None:
    """The busy share of each of `cpus`, NaN for one that was offline; or None if a counter stepped back."""
    shares = dict.fromkeys(cpus, math.nan)
    for cpu, (busy, idle) in elapsed_ticks(before, after, cpus).items():
        # Idle and iowait are rounded apart and time moves between them, so their sum may lose one tick.
        if busy < 0 or idle < -1:
            return None
        shares[cpu] = busy / (busy + max(idle, 0) or 1)
    return list(shares.values())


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

    def waited(self, shares: Sequence[float], switches: int) -> tuple[float | None, float]:
        """Seconds waited since the last call, and for how many turns on a CPU.

        Meanwhile the CPUs were busy for these `shares` of the time, and switched tasks so often.
        """
        before, self._totals = self._totals, self._read()
        pairs = [(total, before[key]) for key, total in self._totals.items() if key in before]
        seconds = sum(max(total[0] - then[0], 0.0) for total, then in pairs)
        if self._exact:
            return seconds, sum(max(total[1] - then[1], 0) for total, then in pairs)
        # PSI is a mean over the CPUs, weighted by their busy time. This is their effective number.
        busy = [share for share in shares if share > 0] or [1.0]
        effective = sum(busy) ** 2 / sum([share * share for share in busy])
        # On a machine with room to spare, every other switch is to the idle task.
        return seconds * effective if self._totals else None, switches / 2
