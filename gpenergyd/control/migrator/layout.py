"""A machine's cores as the Migrator counts them. A core is known by its index, the last to park first."""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpenergyd.control.migrator.park_order import park_tiers
from gpenergyd.model.cpus import CpuSet
from gpenergyd.model.topology import Core, Topology

_SLOWEST = 0.5
"""Demand is busy time, which already grows on a slow core, so none counts for less than this."""
_REMEMBERED = 64
"""Active sets, and masks of floors. A machine moves among few of either."""


class ActiveSet(NamedTuple):
    cores: frozenset[int]
    cpus: CpuSet
    resting: CpuSet
    """Parked or offline."""
    servers: float
    usable: list[int]
    """Where the active CPUs that are not reserved stand in a sample's utilization."""
    spare: list[int]
    """Likewise the resting ones."""
    mask: NDArray[np.float64]
    """NaN for each resting CPU, and 0 for the others."""


class Layout:
    def __init__(self, topology: Topology, reserved: CpuSet, min_active: int = 1) -> None:
        tiers = park_tiers(topology)[::-1]
        self.topology, self.reserved, self.min_active = topology, reserved, min_active
        self.index = {cpu: index for index, cpu in enumerate(topology.cpus)}
        self.cores = [core for tier in tiers for core in reversed(tier)]
        self.ranking = list(range(len(self.cores)))
        self.tiers = [rank for rank, tier in enumerate(tiers) for _ in tier]
        core_of = {cpu: index for index, core in enumerate(self.cores) for cpu in core.cpus}
        self.core_of = np.array([core_of[cpu] for cpu in topology.cpus])
        self.capacity = [_servers(core, core.cpus) - _servers(core, reserved) for core in self.cores]
        """Each core's servers, less those of its reserved CPUs."""
        self.total, self.smallest = sum(self.capacity), min(filter(None, self.capacity), default=0.0)
        self.sibling = min(len(self.index) / len(self.cores) - 1, 1) / 2
        """The servers that a core's second thread adds, on average."""
        self.fixed = frozenset(core_of[cpu] for cpu in core_of.keys() & reserved)
        self.free = [core for core in self.cores if reserved.isdisjoint(core.cpus)]
        self.free_cpus = cpus_of(self.free)
        self.is_hybrid = len({core.efficiency for core in self.free}) > 1
        self.active_set = lru_cache(_REMEMBERED)(self._active_set)
        self.members = lru_cache(_REMEMBERED)(self._members)
        self.whole = self.active_set(frozenset(self.ranking))

    def holding(self, cpus: CpuSet) -> ActiveSet:
        return self.active_set(frozenset(self.members(cpus)) | self.fixed)

    def cores_for(self, threads: float) -> int:
        """A core for each thread, and a CPU for everything else, which may be a sibling."""
        return math.ceil(threads) + (len(self.index) == len(self.cores))

    def _active_set(self, cores: frozenset[int]) -> ActiveSet:
        cpus = cpus_of(self.cores[core] for core in cores)
        resting = frozenset(self.index) - cpus
        usable, spare = ([self.index[cpu] for cpu in part - self.reserved] for part in (cpus, resting))
        mask = np.zeros(len(self.index))
        mask[spare] = math.nan
        return ActiveSet(cores, cpus, resting, sum([self.capacity[i] for i in cores]), usable, spare, mask)

    def _members(self, cpus: CpuSet | None) -> dict[int, float]:
        """The cores that have some of these CPUs to offer, or any, and how many servers each."""
        offers = (
            min(c, c if cpus is None else _servers(core, cpus))
            for core, c in zip(self.cores, self.capacity, strict=True)
        )
        return {index: servers for index, servers in enumerate(offers) if servers}


def cpus_of(cores: Iterable[Core]) -> CpuSet:
    return frozenset(cpu for core in cores for cpu in core.cpus)


def _servers(core: Core, cpus: Iterable[int]) -> float:
    """Of the core's CPUs among `cpus`. Each further sibling adds half as much as the one before."""
    threads = sum(cpu in cpus for cpu in core.cpus)
    return max(core.capacity, _SLOWEST) * (2 - 2.0 ** (1 - threads))
