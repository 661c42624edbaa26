"""Evidence that overrides the forecast: bursts, run-queue delay, dropped packets, work that will not move."""

import math

from gpenergyd.config import Config
from gpenergyd.control.background import Background
from gpenergyd.control.caution import Caution
from gpenergyd.control.demand import Load
from gpenergyd.control.migrator import Migrator
from gpenergyd.control.queueing import servers_needed
from gpenergyd.model.sample import Sample

_NEGLIGIBLE_WAITING = 0.02
"""Run-queue seconds a second, like the next."""
_NOISY = 0.05
_TRICKLE = 0.5
"""CPUs of work. Less than this on the parked CPUs still leaves them asleep most of the time."""
_STRAY_SECONDS = 10.0
"""Longer than it takes the host to find and re-pin a new thread."""


class Backoff:
    """The servers that must be active because of what was measured, whatever is forecast."""

    def __init__(self, config: Config) -> None:
        self._max_blocking = config.migrator.max_blocking
        self._queues = Caution(max(5.0, 5 * config.predictor.tick))
        self._packets = Caution(30.0)
        self._strays = Caution(60.0)
        self._background = Background()
        self._blamed = math.inf
        self._stray_seconds = 0.0
        self.servers = 0.0
        self.why = ""

    def update(self, sample: Sample, load: Load, migrator: Migrator, parking: bool) -> None:
        """`parking`: some cores really were parked during the sample."""
        if self.servers or not parking:
            for caution in (self._queues, self._packets, self._strays):
                caution.discount(0.0 if parking else sample.interval)
                caution.update(sample.time, load.demand)
        if sample.waiting is not None:
            if parking:
                self._watch_queues(sample.time, sample.waiting, load, migrator)
            else:
                self._watch_background(sample.waiting)
        if parking and sample.dropping_packets:
            self._packets.strike(sample.time, math.inf, load.demand, "because packets began to drop")
        if parking and (load.on_parked > _TRICKLE or self._stray_seconds):
            self._watch_strays(sample, load, migrator)
        self._settle()

    def burst(self, time: float, demand: float, migrator: Migrator) -> None:
        """The active CPUs are full, and `demand` threads are runnable."""
        cores = servers_needed(min(demand, len(migrator.usable_places)), self._max_blocking)
        servers = max(cores * max(migrator.worth), 2 * migrator.servers)
        self._queues.strike(time, servers, 0.0, "because a burst filled the active CPUs")
        self._blamed = math.inf
        self._settle()

    def _settle(self) -> None:
        if self._strays.servers or self._packets.servers:
            strongest = self._strays if self._strays.servers else self._packets
        else:
            strongest = self._queues
        self.servers, self.why = strongest.servers, strongest.why

    def _watch_background(self, waiting: float) -> None:
        self._background.learn(waiting)
        if self._queues.servers and self._background.usual > 0.8 * self._blamed:
            # Giving every core back cured nothing.
            self._queues.forget()

    def _watch_queues(self, time: float, waiting: float, load: Load, migrator: Migrator) -> None:
        # A thread waits for a parked CPU only while every active one is busy.
        ours = self._background.excess(waiting, load.least * len(migrator.resting_places))
        if load.saturated and waiting > self._background.usual + _NEGLIGIBLE_WAITING:
            self.burst(time, load.demand, migrator)
        elif ours > max(_NEGLIGIBLE_WAITING, self._max_blocking * load.on_active):
            servers = self._cores_to_cure(waiting, load, migrator) * max(migrator.worth)
            why = "because threads queued in spurts that the average load hides"
            self._queues.strike(time, servers, load.demand, why)
            self._blamed = waiting

    def _cores_to_cure(self, waiting: float, load: Load, migrator: Migrator) -> int:
        """A pool wants a core for each of its threads, if their number can be told."""
        queued = (waiting - self._background.usual) / load.least
        if queued < 1:
            return len(migrator.awake) + 1
        if self._background.noise > _NOISY:
            return 2 * len(migrator.awake)
        return len(migrator.active_places) + math.ceil(queued) + 1

    def _watch_strays(self, sample: Sample, load: Load, migrator: Migrator) -> None:
        pinned = sum(
            work for mask, work in sample.workload.pinned.items() if not mask.isdisjoint(migrator.resting)
        )
        stray = load.on_parked - pinned
        step = min(sample.interval, _STRAY_SECONDS / 3)
        if stray > max(_TRICKLE, load.on_active):
            self._stray_seconds += step
        else:
            self._stray_seconds = max(0.0, self._stray_seconds - step)
        if self._stray_seconds >= _STRAY_SECONDS:
            why = "because most work ran on the parked CPUs anyway, so gpenergyd is standing down"
            self._strays.strike(sample.time, math.inf, load.demand, why)
            self._stray_seconds = 0.0
