"""What must stay active whatever the forecast: for cpusets, pinned work and CPU-bound threads."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from gpenergyd.config import MigratorConfig
from gpenergyd.control.demand import FULL
from gpenergyd.control.sizing.queueing import servers_needed
from gpenergyd.model.cpus import NO_CPUS, CpuSet, format_cpus
from gpenergyd.model.sample import HEAVY_SHARE, Workload
from gpenergyd.model.topology import Core, Topology

HOLD_SECONDS = 20.0
"""How long a need outlasts its cause, so that a thread which pauses does not lose its core."""
_TAKEN_SHARE = 0.5
"""CPUs that pinned work keeps this busy cannot sleep, and have no room for anyone else."""


class Need(NamedTuple):
    """Among `cpus`, at least this many cores and this many servers are active, or else all of them."""

    cpus: CpuSet
    why: str
    """Completes "N CPUs are active ...". Empty if it is not worth telling."""
    cores: int = 1
    servers: int = 0


class Needs:
    """Follows the needs from tick to tick. They rise at once, and fall after HOLD_SECONDS."""

    def __init__(self, topology: Topology, reserved: CpuSet, config: MigratorConfig) -> None:
        self._config = config
        self._place = {cpu: place for place, cpu in enumerate(topology.cpus)}
        self._node = {cpu: core.node for core in topology.cores for cpu in core.cpus}
        self._usable = frozenset(topology.cpus) - reserved
        whole = [core for core in topology.cores if reserved.isdisjoint(core.cpus)]
        self._fastest_first = sorted(whole, key=_speed, reverse=True)
        self._hybrid = len({core.efficiency for core in whole}) > 1
        why = "because of migrator.min_active" if config.min_active > 1 else ""
        self._least = Need(_cpus_of(whole), why, config.min_active)
        self._workload = Workload()
        self._heavy: Sequence[int] = ()
        self._standing: list[Need] = []
        self._held: dict[tuple[CpuSet, str], tuple[Need, float]] = {}
        self.current: tuple[Need, ...] = (self._least,)
        """The narrowest first, since their cores count towards the wider ones too."""
        self.watchful = False
        """A need could arise without filling the active CPUs, so no tick should be skipped."""

    def update(self, time: float, workload: Workload, busy: Sequence[float], active: CpuSet) -> None:
        """`busy` is each CPU's utilization, NaN if offline, while `active` were the active ones."""
        heavy = self._heavy_threads(workload, busy, active) if self._hybrid else workload.heavy
        if workload is not self._workload or heavy != self._heavy:
            self._workload, self._heavy = workload, heavy
            self._standing = list(self._for_threads(workload, heavy))
        self.watchful = self._hybrid or bool(workload.cpusets)
        if self._standing or self._held or workload.cpusets:
            self._hold(time, [*self._standing, *self._for_cpusets(workload, busy, active)])

    def _hold(self, time: float, needs: Iterable[Need]) -> None:
        self._held = {key: entry for key, entry in self._held.items() if time < entry[1]}
        for need in needs:
            key = need.cpus, need.why
            if key not in self._held or need >= self._held[key][0]:
                self._held[key] = need, time + HOLD_SECONDS
        held = [need for need, _ in self._held.values()]
        self.current = (*sorted(held, key=lambda need: len(need.cpus)), self._least)

    def _heavy_threads(self, workload: Workload, busy: Sequence[float], active: CpuSet) -> Sequence[int]:
        """Task scans are rare, so a busy CPU stands in for the thread that may be on it."""
        hot = [cpu for cpu in active & self._usable if busy[self._place[cpu]] > HEAVY_SHARE]
        hot = sorted(set(hot) - self._taken(workload))
        return hot if len(hot) > len(workload.heavy) else workload.heavy

    def _taken(self, workload: Workload) -> CpuSet:
        masks = (mask for mask, work in workload.pinned.items() if work >= _TAKEN_SHARE * len(mask))
        return NO_CPUS.union(*masks) & self._usable

    def _for_threads(self, workload: Workload, heavy: Sequence[int]) -> Iterator[Need]:
        taken = self._taken(workload)
        free = [core for core in self._fastest_first if taken.isdisjoint(core.cpus)]
        if taken:
            yield Need(taken, f"because others have pinned work to CPUs {format_cpus(taken)}", len(taken))
        if not taken and not heavy:
            return
        why = "so that each CPU-bound thread has a fast core of its own"
        for node, threads in Counter(self._node.get(cpu) for cpu in heavy).items():
            for _, equals in groupby((core for core in free if core.node == node), _speed):
                cores = list(equals)
                if threads > 0:
                    yield Need(_cpus_of(cores), why, min(threads, len(cores)))
                threads -= len(cores)
        # One core more keeps the light work off their siblings.
        yield Need(
            _cpus_of(free), why if heavy else "so that pinned work has its CPUs to itself", len(heavy) + 1
        )

    def _for_cpusets(self, workload: Workload, busy: Sequence[float], active: CpuSet) -> Iterator[Need]:
        for cpuset, work in workload.cpusets.items():
            cpus = cpuset & self._usable
            loads = [load for cpu in cpus & active if not math.isnan(load := busy[self._place[cpu]])]
            # Its work finds a CPU busy whoever keeps it so.
            demand = max(work if cpus == cpuset else 0.0, sum(loads))
            full = bool(loads) and sum(loads) >= FULL * len(loads)
            servers = len(cpus) if full else servers_needed(demand, self._config.max_blocking)
            yield Need(cpus, "so that work inside a cpuset does not queue", servers=servers)


def _speed(core: Core) -> tuple[bool, float]:
    return not core.efficiency, core.capacity


def _cpus_of(cores: Iterable[Core]) -> CpuSet:
    return frozenset(cpu for core in cores for cpu in core.cpus)
