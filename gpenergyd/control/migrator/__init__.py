"""Which cores are active, once it is known how many servers are needed."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from gpenergyd.control.migrator.needs import Need
from gpenergyd.control.migrator.park_order import park_tiers
from gpenergyd.model.cpus import NO_CPUS, CpuSet
from gpenergyd.model.forecast import Forecast
from gpenergyd.model.topology import Core, Topology

_SLOWEST = 0.5
"""Demand is busy time, which already grows on a slow core, so none counts for less than this."""
_ROUNDING = 1e-9
_REMEMBERED_MASKS = 512


def servers_of(core: Core, threads: int) -> float:
    """What `threads` of a core's CPUs are worth. Each further sibling adds half as much as the one before."""
    return max(core.capacity, _SLOWEST) * (2 - 2.0 ** (1 - threads))


class Migrator:
    """Keeps whole cores active. A core is known by its index in `cores`: last to park, first."""

    def __init__(self, topology: Topology, reserved: CpuSet, resting: CpuSet) -> None:
        tiers = park_tiers(topology)[::-1]
        place = {cpu: place for place, cpu in enumerate(topology.cpus)}
        self.cores = [core for tier in tiers for core in reversed(tier)]
        self._tier = [rank for rank, tier in enumerate(tiers) for _ in tier]
        self._places = [[place[cpu] for cpu in core.cpus if cpu not in reserved] for core in self.cores]
        self.worth = [
            servers_of(core, len(core.cpus)) - servers_of(core, len(core.cpus) - len(places))
            for core, places in zip(self.cores, self._places, strict=True)
        ]
        """Each core's servers, without those of its reserved CPUs."""
        self._fixed = [index for index, core in enumerate(self.cores) if not reserved.isdisjoint(core.cpus)]
        self._members = lru_cache(_REMEMBERED_MASKS)(self._find_members)
        self._order = list(range(len(self.cores)))
        self.cpus = frozenset(topology.cpus)
        self._needs: Sequence[Need] = ()
        self._too_few = self._enough = -math.inf
        self.total = self.servers = sum(self.worth)
        self.awake = set(self._order)
        self.active, self.resting = self.cpus, NO_CPUS
        """Resting CPUs are parked or offline."""
        self.usable_places = self.active_places = [place for places in self._places for place in places]
        self.resting_places: list[int] = []
        self.blanks = np.zeros(len(place))
        """NaN for each resting CPU, and 0 for the others."""
        self.why = ""
        """What keeps more cores active than the servers asked for, if anything does."""
        self._activate({index for index, core in enumerate(self.cores) if core.cpus[0] not in resting})

    def fit(self, servers: float, needs: Sequence[Need], forecast: Forecast | None, offline: CpuSet) -> None:
        """Choose the fewest cores that meet `needs` and add up to `servers`. With no forecast, park none."""
        servers = min(servers, self.total) - _ROUNDING
        if self._too_few < servers <= self._enough and needs == self._needs:
            return
        growing = servers > self.servers and needs == self._needs
        loads = self._loads(forecast) if forecast and not growing else []
        if offline or not growing:
            self._rank(loads, offline)
        chosen = self._choose(servers, needs)
        if not self.awake <= chosen and not (
            forecast and loads and self._fits(chosen, loads, forecast.demand)
        ):
            chosen |= self.awake
            self._enough = -math.inf
            self.why = "because the load of one more core would not fit on the others" if loads else self.why
        if chosen != self.awake:
            self._activate(chosen)

    def _loads(self, forecast: Forecast) -> list[float]:
        """Each active core's forecast load, in CPUs."""
        utilization = forecast.utilization.tolist()
        loads = [0.0] * len(self.cores)
        for index in self.awake:
            for place in self._places[index]:
                loads[index] += utilization[place]
        return loads

    def _rank(self, loads: Sequence[float], offline: CpuSet) -> None:
        """Topology decides between tiers, and the forecast within one. Offline cores are slow to return.

        The sort is stable, so that the core parked last returns first and the others sleep on.
        """
        awake = self.awake
        self._order.sort(key=awake.__contains__, reverse=True)
        if loads:
            self._order.sort(key=loads.__getitem__, reverse=True)
        self._order.sort(key=self._tier.__getitem__)
        if offline:
            self._order.sort(key=lambda index: self.cores[index].cpus[0] in offline)

    def _choose(self, servers: float, needs: Sequence[Need]) -> set[int]:
        chosen = set(self._fixed)
        self._needs, self._too_few, self.why = needs, -math.inf, ""
        for need in needs:
            if self._meet(need, chosen):
                self.why = need.why
        worth = self.worth
        have = sum([worth[index] for index in chosen])
        for index in self._order:
            if have >= servers:
                break
            if index not in chosen:
                chosen.add(index)
                self._too_few, self.why = have, ""
                have += worth[index]
        self._enough = have
        return chosen

    def _meet(self, need: Need, chosen: set[int]) -> bool:
        """Add cores to `chosen` until the need is met, and tell whether any had to be."""
        members = self._members(need.cpus)
        present = chosen.intersection(members) if chosen else ()
        cores, servers = len(present), sum(map(members.__getitem__, present), _ROUNDING)
        for index in filter(members.__contains__, self._order):
            if cores >= need.cores and servers >= need.servers:
                break
            if index not in chosen:
                chosen.add(index)
                cores, servers = cores + 1, servers + members[index]
        return cores > len(present)

    def _find_members(self, cpus: CpuSet) -> dict[int, float]:
        """The cores that have some of these CPUs, and the servers that those are worth."""
        threads = (len(cpus.intersection(core.cpus)) for core in self.cores)
        return {index: servers_of(self.cores[index], count) for index, count in enumerate(threads) if count}

    def _fits(self, chosen: set[int], loads: Sequence[float], demand: float) -> bool:
        """Whether the cores that stay have room for the load of those that go. A blocked core has none.

        The kernel places the threads, so only the sum matters. Our own migrations disturb each CPU's
        forecast but not the total's, so they are scaled down to agree with it.
        """
        scale = min(1.0, demand / (sum(loads) + _ROUNDING))
        moved = scale * sum([loads[index] for index in self.awake - chosen])
        worth = self.worth
        return moved <= sum([room for index in chosen if (room := worth[index] - scale * loads[index]) > 0])

    def _activate(self, chosen: set[int]) -> None:
        changed = chosen ^ self.awake
        for index in changed:
            for place in self._places[index]:
                self.blanks[place] = 0.0 if index in chosen else math.nan
        self.active = self.active.symmetric_difference([cpu for i in changed for cpu in self.cores[i].cpus])
        self.resting = self.cpus - self.active
        self.awake = chosen
        self.servers = sum([self.worth[index] for index in chosen])
        self.active_places = [place for index in chosen for place in self._places[index]]
        self.resting_places = list(set(self.usable_places).difference(self.active_places))
