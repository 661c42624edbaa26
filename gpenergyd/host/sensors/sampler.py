"""Turns running totals into the averages of one interval, and refuses intervals that cannot be trusted."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpenergyd.host.sensors.counters import Counters, RunQueues, utilization
from gpenergyd.host.sensors.meters import Meter
from gpenergyd.model.sample import Sample

_JUMP_SECONDS = 0.5


class Clocks(NamedTuple):
    monotonic: float
    """Stands still during suspend."""
    boot: float
    wall: float


def read_clocks() -> Clocks:
    return Clocks(time.monotonic(), time.clock_gettime(time.CLOCK_BOOTTIME), time.time())


class Sampler:
    def __init__(self, root: Path, meter: Meter | None, clocks: Callable[[], Clocks] = read_clocks) -> None:
        self._counters = Counters(root)
        self.meter = meter
        self._read_clocks = clocks
        self._clocks = clocks()
        self.reading = self._counters.read()
        """The latest one."""
        self.slept = False
        """The machine was suspended in the latest interval."""
        self._run_queues = RunQueues(root, len(self.reading.cpus))
        if meter:
            meter.watts(self._clocks.monotonic)

    def sample(self, cpus: tuple[int, ...], **found: Any) -> Sample | None:
        """The interval since the last call, or None if it must be dropped. `found` are its other fields."""
        then, before = self._clocks, self.reading
        now = self._clocks = self._read_clocks()
        self.reading = self._counters.read()
        interval = now.monotonic - then.monotonic
        self.slept = now.boot - then.boot - interval > _JUMP_SECONDS
        clock_stepped = abs(now.wall - then.wall - interval) > _JUMP_SECONDS
        shares = utilization(before, self.reading, cpus)
        # These are read even for a dropped interval, so that none of it spills into the next.
        waited, turns = self._run_queues.waited(shares or (), self.reading.switches - before.switches)
        watts = self.meter.watts(now.monotonic) if self.meter else None
        if shares is None or self.slept or clock_stepped:
            return None
        waiting = None if waited is None else waited / interval
        return Sample(
            now.monotonic,
            now.wall,
            interval,
            np.array(shares),
            waiting,
            watts,
            wakeups=turns / interval,
            **found,
        )
