"""Evidence that overrides the forecast: bursts, run-queue delay, dropped packets, work that will not move."""

import math
from collections import Counter

from gpenergyd.config import Config
from gpenergyd.control.delay import Delay, cores_needed
from gpenergyd.control.demand import Load
from gpenergyd.control.floors import Floor, Floors
from gpenergyd.control.migrator.layout import ActiveSet, Layout
from gpenergyd.control.reasons import Cause, Why
from gpenergyd.control.sizing.queueing import erlang_c
from gpenergyd.model.sample import Sample, Service

_BURST_SECONDS = 1.0
"""A burst gets every CPU for a tick, to show its height. Go takes this long to follow its mask."""
_HOLD_SECONDS = {
    Cause.SPURTS: (5.0, 120.0),  # Nothing tells when these have ended, so only another trial does.
    Cause.DELAY: (5.0, 3600.0),
    Cause.PACKETS: (30.0, 3600.0),
    Cause.STRAYS: (60.0, 3600.0),
}
"""The first and the longest hold-down. The more that another trial would cost, the longer."""
_CALM_SECONDS = 100.0
"""Trouble that returns sooner than this lengthens the next hold-down in proportion, and later shortens it."""
_SLACK = 2.0
"""On a bound that rests on utilization, which the kernel only samples."""
_POOL_TURNS = 5.0
"""Times max_delay_ms. A sibling slows a thread by a third, which for so long a turn is past the limit."""
_UNCURED = 0.8
"""Waiting that is still this share of what it was, with every core active, had another cause."""
_TRICKLE = 0.5
"""CPUs of work. Less than this on the parked CPUs still leaves them asleep most of the time."""
_STRAY_SECONDS = 10.0
"""Longer than it takes the host to find and re-pin a new thread."""


class Backoff:
    """Raises floors for what was measured. A hold-down is one that lasts longer each time it is needed."""

    def __init__(self, floors: Floors) -> None:
        self._floors = floors
        self._spans: dict[Cause, float] = {}
        self._calm: Counter[Cause] = Counter()
        """Ticks with cores parked since each hold-down ended."""
        self._delays: dict[str, Delay] = {}
        """By service. The machine's name is empty."""
        self._blamed = "", math.inf
        """Whose waiting, and how much of it, brought cores back last."""
        self._spurt: tuple[float, float] | None = None
        """The threads of a burst that no tick has shown yet, and the servers that it filled."""
        self._stray_seconds = 0.0

    def burst(self, time: float, threads: float, active: ActiveSet, config: Config) -> None:
        self._floors.add(Floor(Why(Cause.BURST), time + max(_BURST_SECONDS, config.predictor.tick), math.inf))
        self._spurt = threads, active.servers

    def update(self, sample: Sample, load: Load, layout: Layout, active: ActiveSet, config: Config) -> None:
        """Take in a tick, during which the machine ran on `active`."""
        for cause in self._spans if active.spare else ():
            self._calm[cause] += not self._floors.has(cause)
        if load.is_burst:
            self.burst(sample.time, load.demand, active, config)
        elif sample.waiting is not None or sample.services:
            self._watch_delays(sample, load, layout, active, config)
        if self._spurt and load.demand >= min(self._spurt):
            self._spurt = None  # The forecast has seen it, and learns from it.
        elif self._spurt and not self._floors.has(Cause.BURST):
            self._hold_down(Why(Cause.SPURTS), sample, load, cores=layout.cores_for(self._spurt[0]))
            self._spurt = None
        if active.spare and sample.dropping_packets:
            self._hold_down(Why(Cause.PACKETS), sample, load, servers=math.inf)
        if active.spare and (load.on_parked > _TRICKLE or self._stray_seconds):
            self._watch_strays(sample, load, active)

    def _hold_down(self, why: Why, sample: Sample, load: Load, servers: float = 0.0, cores: int = 0) -> None:
        cause, (first, longest) = why.cause, _HOLD_SECONDS[why.cause]
        if not self._floors.has(cause):
            span = (
                self._spans.get(cause, 0.0)
                * _CALM_SECONDS
                / max(self._calm.pop(cause, 0) * sample.interval, 1)
            )
            self._spans[cause] = max(min(span, longest), first, 2 * sample.interval)
        self._floors.add(Floor(why, sample.time + self._spans[cause], servers, cores, load=load.demand))

    def _watch_delays(
        self, sample: Sample, load: Load, layout: Layout, active: ActiveSet, config: Config
    ) -> None:
        limit, services = config.migrator.max_delay_ms / 1e3, dict(sample.services)
        if sample.waiting is not None:
            # A queue of more than a few threads a CPU would have been a burst.
            threads = 2 * len(layout.whole.usable)
            services[""] = Service(load.on_active, sample.waiting, sample.wakeups, threads, threads)
        self._delays = {name: self._delays.get(name) or Delay() for name in ("", *services)}
        # Waits at twice the blocking that was planned for are the forecast's to mend, and make no baseline.
        overloaded = erlang_c(active.servers, load.demand) > 2 * config.migrator.max_blocking
        for name, service in services.items():
            delay = self._delays[name]
            if service.fan_out and (threads := cores_needed(service.fan_out, limit, layout.sibling)) > 1:
                until = sample.time + max(_HOLD_SECONDS[Cause.DELAY][0], 2 * sample.interval)
                self._floors.add(
                    Floor(Why(Cause.POOL, name, threads), until, cores=layout.cores_for(threads))
                )
            if overloaded:
                continue
            if not (active.spare and service.packed):
                delay.learn(service.waiting)
                if self._blamed[0] == name and delay.baseline > _UNCURED * self._blamed[1]:
                    self._floors.lift(Cause.DELAY)
                continue
            # A thread waits for a parked CPU only while every active one is busy.
            explicable = _SLACK * load.least * service.sampled
            # The machine's total leaps by a second now and then. A real delay shows in some busy service too.
            wary = not name and bool(sample.services)
            if delay.is_felt(service.waiting, limit * service.wakeups, explicable, sample.interval, wary):
                added, cpus = service.waiting - delay.baseline, len(active.usable)
                # When n threads share s CPUs, each waits n/s − 1 times as long as it runs. That tells n, and
                # from it the s at which they would wait no more than is allowed.
                at_once = min(cpus * (1 + added / max(service.running, 1e-9)), service.threads)
                enough = at_once * service.running / max(service.running + limit * service.wakeups, 1e-9)
                servers = max(active.servers * enough / cpus, active.servers + layout.smallest)
                # A pool's threads run for long, so even sharing a core would be felt.
                is_pool = enough >= 2 * cpus and service.running > _POOL_TURNS * limit * service.wakeups
                cores = layout.cores_for(enough) if is_pool else 0
                why = Why(Cause.DELAY, name, 1e3 * added / max(service.wakeups, 1))
                self._hold_down(why, sample, load, servers, cores)
                self._blamed = name, service.waiting

    def _watch_strays(self, sample: Sample, load: Load, active: ActiveSet) -> None:
        pinned = sum(work for mask, work in sample.workload.pinned.items() if mask & active.resting)
        step = min(sample.interval, _STRAY_SECONDS / 3)
        mostly_stray = load.on_parked - pinned > max(_TRICKLE, load.on_active)
        self._stray_seconds = max(0.0, self._stray_seconds + (step if mostly_stray else -step))
        if self._stray_seconds >= _STRAY_SECONDS:
            self._hold_down(Why(Cause.STRAYS), sample, load, servers=math.inf)
            self._stray_seconds = 0.0
