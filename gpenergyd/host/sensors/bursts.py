"""Notices between ticks that the active CPUs are full."""

import math
import os
from pathlib import Path

import numpy as np

from gpenergyd.host.sensors.counters import Counters, Reading, elapsed_ticks
from gpenergyd.model.cpus import NO_CPUS, CpuSet

_WINDOW_SECONDS = 0.5
_TRIGGER = b"some 20000 %d\0" % (_WINDOW_SECONDS * 1e6)
_POLL_SECONDS = 0.25
_POLL_AFTER_TRIGGER_SECONDS = 0.05
_CONFIRM_SECONDS = 0.03
_IDLE_SHARE = 0.15


class BurstWatch:
    """A PSI trigger, or a poll where there is none, raises a suspicion; a second look confirms it.

    Pressure alone proves nothing, since a container held to its quota raises it too. A burst is more
    runnable threads than active CPUs, at both ends of a moment in which those CPUs were not idle.
    """

    def __init__(self, root: Path) -> None:
        self._counters = Counters(root)
        self._loadavg = os.open(root / "proc/loadavg", os.O_RDONLY)
        self.trigger = _arm(root)
        """A descriptor that raises POLLPRI under pressure, or None."""
        self.due = math.inf
        """When to `look` next."""
        self._active = NO_CPUS
        self._poll_until = 0.0 if self.trigger is not None else math.inf
        self._suspicion: tuple[Reading, int] | None = None

    def watch(self, active: CpuSet, now: float) -> None:
        """Watch these CPUs; none while there is nothing to bring back."""
        if active != self._active:
            self._active, self._suspicion = active, None
            self._rest(now)

    def triggered(self, now: float) -> None:
        # A trigger fires once a window at most, so the rest of that window is polled.
        self._poll_until = now + _WINDOW_SECONDS
        if self._active and not self._suspicion:
            self.due = now

    def look(self, now: float, not_work: int = 0) -> float | None:
        """The demand in CPUs, if there is a burst. So many runnable threads, besides ours, are `not_work`."""
        runnable = int(os.pread(self._loadavg, 128, 0).split()[3].partition(b"/")[0]) - 1 - not_work
        suspicion, self._suspicion = self._suspicion, None
        self._rest(now)
        if runnable <= len(self._active):
            return None
        reading = self._counters.read()
        if suspicion is None:
            self._suspicion, self.due = (reading, runnable), now + _CONFIRM_SECONDS
            return None
        busy, idle = np.nansum(elapsed_ticks(suspicion[0], reading, sorted(self._active)), axis=0)
        return float(min(runnable, suspicion[1])) if idle < _IDLE_SHARE * (busy + idle) else None

    def close(self) -> None:
        os.close(self._loadavg)
        if self.trigger is not None:
            os.close(self.trigger)

    def _rest(self, now: float) -> None:
        pause = _POLL_SECONDS if self.trigger is None else _POLL_AFTER_TRIGGER_SECONDS
        self.due = now + pause if self._active and now < self._poll_until else math.inf


def _arm(root: Path) -> int | None:
    try:
        descriptor = os.open(root / "proc/pressure/cpu", os.O_RDWR | os.O_NONBLOCK)
    except OSError:  # No PSI, or not for this user.
        return None
    try:
        os.write(descriptor, _TRIGGER)
    except OSError:  # So short a window needs CAP_SYS_RESOURCE.
        os.close(descriptor)
        return None
    return descriptor
