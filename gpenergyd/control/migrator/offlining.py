"""Which parked cores go offline."""

import math
from collections import defaultdict

from gpenergyd.config import Config
from gpenergyd.control.migrator.layout import Layout
from gpenergyd.control.migrator.rhythm import Rhythm
from gpenergyd.control.reasons import KeptOnline
from gpenergyd.control.sizing.queueing import servers_needed
from gpenergyd.model.cpus import NO_CPUS, CpuSet
from gpenergyd.model.forecast import Forecast
from gpenergyd.model.sample import Sample

_LEAD_SECONDS = 120.0
"""Cores come online this long before the rhythm expects a rise."""
_WORTHWHILE_SECONDS = 600.0
"""A core does not go offline if the rhythm expects it to be needed within this long after that."""


class Offlining:
    """Knows each core by its first CPU, which outlasts a change of topology."""

    def __init__(self, rhythm: Rhythm | None) -> None:
        self._rhythm = rhythm
        self._parked_since: dict[int, float] = {}
        self._offlined_at: dict[int, float] = {}
        self._time, self._resting = -math.inf, NO_CPUS
        self.cpus = NO_CPUS
        self.kept_online: dict[KeptOnline, CpuSet] = {}
        """Every other parked CPU, by what kept it online at the last `review`."""

    def follow(self, sample: Sample | None, resting: CpuSet) -> None:
        """Note which CPUs are now parked or offline. Any other comes online at once."""
        self._time = sample.time if sample else self._time
        self._parked_since.update(dict.fromkeys(resting - self._resting, self._time))
        self._resting, self.cpus = resting, self.cpus & resting

    def release(self) -> None:
        self.cpus, self.kept_online = NO_CPUS, {}

    def review(self, sample: Sample, forecast: Forecast, layout: Layout, config: Config) -> None:
        """Bring online what is going to be needed, and take offline what may go."""
        cpus, self.kept_online = self._choose(sample, forecast, layout, config, self.cpus)
        self._offlined_at |= dict.fromkeys(cpus - self.cpus, sample.time)
        self.cpus = cpus

    def could_take_one(self, sample: Sample, forecast: Forecast, layout: Layout, config: Config) -> bool:
        """Whether a core could go offline now, were all of them online."""
        return bool(self._choose(sample, forecast, layout, config, NO_CPUS)[0])

    def _choose(
        self, sample: Sample, forecast: Forecast, layout: Layout, config: Config, already: CpuSet
    ) -> tuple[CpuSet, dict[KeptOnline, CpuSet]]:
        migrator, share = config.migrator, config.migrator.max_offline
        soon, later = self._needed(sample, forecast, config)
        online, cores_left, cpus_left = layout.total, share * len(layout.cores), share * len(layout.index)
        # With its last CPU, a node's kswapd would lose its mask for good, and a package its energy counter.
        last = {(core.package, core.node): core for core in reversed(layout.cores)}
        chosen: dict[KeptOnline | None, CpuSet] = defaultdict(frozenset)
        # In parking order, but first those that are offline already.
        for index in sorted(layout.ranking, key=lambda i: (layout.cores[i].cpus[0] not in already, -i)):
            core, servers = layout.cores[index], layout.capacity[index]
            if (first := core.cpus[0]) not in self._resting:
                continue
            why, is_online = None, first not in already
            if not core.removable:
                why = KeptOnline.FIXED
            elif core is last[core.package, core.node]:
                why = KeptOnline.LAST
            elif not sample.workload.keep_online.isdisjoint(core.cpus):
                why = KeptOnline.NEEDED
            elif is_online and sample.time < self._parked_since[first] + migrator.offline_after:
                why = KeptOnline.OFFLINE_AFTER
            elif (
                is_online
                and sample.time < self._offlined_at.get(first, -math.inf) + migrator.offline_interval
            ):
                why = KeptOnline.OFFLINE_INTERVAL
            elif cores_left < 1 or cpus_left < len(core.cpus):
                why = KeptOnline.MAX_OFFLINE
            elif online - servers < (later if is_online else soon):
                why = KeptOnline.FORECAST
            else:
                online, cores_left, cpus_left = online - servers, cores_left - 1, cpus_left - len(core.cpus)
            chosen[why] = chosen[why].union(core.cpus)
        return chosen[None], {why: cpus for why, cpus in chosen.items() if why}

    def _needed(self, sample: Sample, forecast: Forecast, config: Config) -> tuple[int, int]:
        """The servers to have online now, and those below which no further core goes."""
        soon, later = forecast.demand, forecast.demand + forecast.demand_sd
        if self._rhythm and config.predictor.rhythm:
            lead = max(_LEAD_SECONDS, sample.interval)
            absence = max(_WORTHWHILE_SECONDS, config.migrator.offline_interval)
            soon = max(soon, self._rhythm.expected_peak(sample.wall_time, lead) or 0.0)
            later = max(later, soon, self._rhythm.expected_peak(sample.wall_time, lead + absence) or 0.0)
        max_blocking = config.migrator.max_blocking
        return servers_needed(soon, max_blocking), servers_needed(later, max_blocking)
