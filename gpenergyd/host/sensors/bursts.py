"""Notices between ticks that the active CPUs are full."""

import math
import os
from pathlib import Path

from gpenergyd.host.sensors.counters import Counters, Reading, elapsed_ticks, others_runnable
from gpenergyd.model.cpus import NO_CPUS, CpuSet

_POLL_SECONDS = 0.1
"""Half of this, the confirmation and the widening should add up to 100 ms."""
_CONFIRM_SECONDS = 0.025
"""/proc/stat counts in steps of 10 ms, so an idle CPU shows at least two."""
_IDLE_SHARE = 0.15
"""Allows for one of those steps among three CPUs."""


class BurstWatch:
    """A burst is a runnable thread for every CPU watched, at both ends of a moment in which none was idle.

    The kernel's pressure trigger cannot replace the poll: a program that sizes itself to its mask, as Go
    does, fills the CPUs without ever queueing.
    """

    def __init__(self, root: Path) -> None:
        self._counters = Counters(root)
        self._loadavg = os.open(root / "proc/loadavg", os.O_RDONLY)
        self.due = math.inf
        """When to `look` next."""
        self._cpus = NO_CPUS
        self._suspicion: tuple[Reading, int] | None = None

    def watch(self, cpus: CpuSet, now: float) -> None:
        """Watch the usable active CPUs; none while there is nothing to bring back."""
        if cpus != self._cpus:
            self._cpus, self._suspicion = cpus, None
            self.due = _next_poll(now) if cpus else math.inf

    def look(self, now: float, not_work: int = 0) -> float | None:
        """The demand in CPUs, if there is a burst. So many runnable threads, besides ours, are `not_work`."""
        runnable = others_runnable(os.pread(self._loadavg, 128, 0)) - not_work
        suspicion, self._suspicion, self.due = self._suspicion, None, _next_poll(now)
        if runnable < len(self._cpus):
            return None
        reading = self._counters.read()
        self._suspicion = reading, runnable
        if suspicion is None:
            self.due = now + _CONFIRM_SECONDS
            return None
        ticks = elapsed_ticks(suspicion[0], reading, reading.cpus)
        watched = [ticks.pop(cpu) for cpu in self._cpus if cpu in ticks]
        busy, idle = sum(busy for busy, _ in watched), sum(idle for _, idle in watched)
        if idle >= _IDLE_SHARE * (busy + idle):
            return None
        # A thread that has another CPU, reserved or parked, wants none of these.
        elsewhere = sum(busy > idle for busy, idle in ticks.values())
        return float(max(min(runnable, suspicion[1]) - elsewhere, len(self._cpus)))

    def close(self) -> None:
        os.close(self._loadavg)


def _next_poll(now: float) -> float:
    """On a grid, which the ticks share, so that one wake-up serves both."""
    return math.floor(now / _POLL_SECONDS + 1.2) * _POLL_SECONDS
