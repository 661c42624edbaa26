"""Evidence that overrides the forecast: bursts, run-queue delay, dropped packets, work that will not move."""

import math
from collections.abc import Iterator

from gpenergyd.config import Config
from gpenergyd.control.delay import Delay, cpus_for
from gpenergyd.control.demand import Load
from gpenergyd.control.hold_down import HoldDown
from gpenergyd.control.migrator import Migrator
from gpenergyd.model.sample import Sample, Service
from gpenergyd.model.text import printable

_BURST = "because a burst filled the active CPUs"
_MEASURE_BURST_SECONDS = 2.0
"""So long a burst gets every CPU: full ones hide its height, and Go takes a second to follow its mask."""
_MACHINE = ""
"""Its name among the services."""
_SLACK = 2.0
"""On a bound that rests on utilization, which the kernel only samples."""
_TRICKLE = 0.5
"""CPUs of work. Less than this on the parked CPUs still leaves them asleep most of the time."""
_STRAY_SECONDS = 10.0
"""Longer than it takes the host to find and re-pin a new thread."""


class Backoff:
    """The servers that must be active because of what was measured, whatever is forecast."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self._queues = HoldDown(max(5.0, 5 * config.predictor.tick))
        self._packets = HoldDown(30.0)
        self._strays = HoldDown(60.0)
        self._delays: dict[str, Delay] = {}
        self._blamed: tuple[str, float] | None = None
        """Whose waiting, and how much of it, brought cores back last."""
        self._burst_until = -math.inf
        self._pools: list[tuple[float, str]] = []
        self._stray_seconds = 0.0
        self.servers = 0.0
        self.why = ""

    def update(self, sample: Sample, load: Load, migrator: Migrator, parking: bool) -> None:
        """`parking`: some cores really were parked during the sample."""
        if self.servers or not parking:
            for hold in (self._queues, self._packets, self._strays):
                hold.discount(0.0 if parking else sample.interval)
                hold.update(sample.time, load.demand)
        if sample.waiting is not None and load.saturated:
            self.burst(sample.time, load.demand, migrator)
        elif sample.waiting is not None or sample.services:
            self._watch_delays(sample, load, migrator, parking)
            self._pools = list(self._pool_floors(sample, migrator))
        if parking and sample.dropping_packets:
            self._packets.trigger(sample.time, math.inf, load.demand, "because packets began to drop")
        if parking and (load.on_parked > _TRICKLE or self._stray_seconds):
            self._watch_strays(sample, load, migrator)
        self._combine(sample.time)

    def burst(self, time: float, demand: float, migrator: Migrator) -> None:
        """The active CPUs are full, and `demand` threads are runnable."""
        self._queues.trigger(time, _cores_for(demand, migrator), 0.0, _BURST)
        self._burst_until, self._blamed = time + _MEASURE_BURST_SECONDS, None
        self._combine(time)

    def _combine(self, time: float) -> None:
        floors = [(hold.servers, hold.why) for hold in (self._strays, self._packets, self._queues)]
        floors += [(math.inf if time < self._burst_until else 0.0, _BURST), *self._pools]
        self.servers, self.why = max(floors, key=lambda floor: floor[0])

    def _watch_delays(self, sample: Sample, load: Load, migrator: Migrator, parking: bool) -> None:
        services = dict(sample.services)
        if sample.waiting is not None:
            # A queue of more than a few threads a CPU would have been a burst.
            threads = 2 * len(migrator.usable_places)
            services[_MACHINE] = Service(load.on_active, sample.waiting, sample.wakeups, threads, threads)
        self._delays = {name: self._delays.get(name) or Delay() for name in (_MACHINE, *services)}
        for name, service in services.items():
            delay = self._delays[name]
            if not (parking and service.packed):
                delay.learn(service.waiting)
                if self._blamed and self._blamed[0] == name and delay.baseline > 0.8 * self._blamed[1]:
                    self._queues.forget()  # Having every core cured nothing.
                continue
            allowed = service.wakeups * self.config.migrator.max_delay_ms / 1e3
            # A thread waits for a parked CPU only while every active one is busy.
            explicable = _SLACK * load.least * service.sampled
            if delay.is_felt(service.waiting, allowed, explicable, sample.interval):
                self._cure(sample.time, name, service, load, migrator)

    def _cure(self, time: float, name: str, service: Service, load: Load, migrator: Migrator) -> None:
        """When n threads share s CPUs, each waits n/s − 1 times as long as it runs. That tells n."""
        added, cpus = service.waiting - self._delays[name].baseline, len(migrator.active_places)
        stretch = 1 + added / max(service.running, 1e-9)
        threads = min(cpus * stretch, service.threads)
        # Threads that come together want a core each. Those that merely meet by chance need one core more.
        servers = _cores_for(threads, migrator) if threads >= 2 * cpus else migrator.servers * threads / cpus
        servers = max(servers, migrator.servers + min(filter(None, migrator.worth)))
        wait = 1e3 * added / max(service.wakeups, 1)
        why = f"because parking added {wait:.2f} ms to a wake-up{_in(name)} (migrator.max_delay_ms)"
        self._queues.trigger(time, servers, load.demand, why)
        self._blamed = name, service.waiting

    def _pool_floors(self, sample: Sample, migrator: Migrator) -> Iterator[tuple[float, str]]:
        for name, service in sample.services.items():
            if service.fan_out and service.packed:
                threads = cpus_for(service.fan_out, self.config.migrator.max_delay_ms / 1e3)
                if threads > 1:
                    yield _cores_for(threads, migrator), f"because {threads} threads run at once{_in(name)}"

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
            self._strays.trigger(sample.time, math.inf, load.demand, why)
            self._stray_seconds = 0.0


def _cores_for(threads: float, migrator: Migrator) -> float:
    """In servers: a core for each thread, and a CPU for everything else, which may be a sibling."""
    has_siblings = len(migrator.cpus) > len(migrator.cores)
    return (math.ceil(threads) + (not has_siblings)) * max(migrator.worth)


def _in(name: str) -> str:
    return f" in {printable(name)}" if name else ""
