"""Which parked cores go offline."""

import math
from collections.abc import Iterator

from gpenergyd.config import Config
from gpenergyd.control.migrator.layout import Layout, cpus_of
from gpenergyd.control.migrator.rhythm import Rhythm
from gpenergyd.control.sizing.queueing import servers_needed
from gpenergyd.model.cpus import NO_CPUS, CpuSet
from gpenergyd.model.forecast import Forecast
from gpenergyd.model.sample import Sample
from gpenergyd.model.topology import Core

_LEAD_SECONDS = 120.0
"""Cores come online this long before the rhythm expects a rise."""
_WORTHWHILE_SECONDS = 600.0
"""A core does not go offline if the rhythm expects it to be needed within this long after that."""


class Offlining:
    """Knows each core by its first CPU, which outlasts a change of topology.

    A package's energy counter vanishes with its last CPU, so a `metered` machine keeps a core of each online.
    """

    def __init__(self, rhythm: Rhythm | None, *, metered: bool) -> None:
        self._rhythm, self._metered = rhythm, metered
        self._parked_since: dict[int, float] = {}
        self._offlined_at: dict[int, float] = {}
        self._time, self._resting = -math.inf, NO_CPUS
        self.cpus = NO_CPUS
        self.held_back = ""
        """What keeps a further core online: "max_offline", "forecast" or nothing."""

    def follow(self, sample: Sample | None, resting: CpuSet) -> None:
        """Note which CPUs are now parked or offline. Any other comes online at once."""
        self._time = sample.time if sample else self._time
        self._parked_since.update(dict.fromkeys(resting - self._resting, self._time))
        self._resting, self.cpus = resting, self.cpus & resting

    def release(self) -> None:
        self.cpus, self.held_back = NO_CPUS, ""

    def review(self, sample: Sample, forecast: Forecast, layout: Layout, config: Config) -> None:
        """Bring online what is going to be needed, and take offline what may go."""
        cpus, self.held_back = self._choose(sample, forecast, layout, config, self.cpus)
        self._offlined_at |= dict.fromkeys(cpus - self.cpus, sample.time)
        self.cpus = cpus

    def could_take_one(self, sample: Sample, forecast: Forecast, layout: Layout, config: Config) -> bool:
        """Whether a core could go offline now, were all of them online."""
        return bool(self._choose(sample, forecast, layout, config, NO_CPUS)[0])

    def _choose(
        self, sample: Sample, forecast: Forecast, layout: Layout, config: Config, already: CpuSet
    ) -> tuple[CpuSet, str]:
        candidates = sorted(self._candidates(sample, layout, config, already), key=lambda each: each[0])
        soon, later = self._needed(sample, forecast, config) if candidates else (0, 0)
        share = config.migrator.max_offline
        online, cpus_left, held_back = layout.total, share * len(layout.index), ""
        chosen: list[Core] = []
        for is_online, core, servers in candidates:
            if len(chosen) + 1 > share * len(layout.cores) or cpus_left < len(core.cpus):
                held_back = "max_offline"
            elif online - servers < (later if is_online else soon):
                held_back = "forecast"
            else:
                chosen.append(core)
                online, cpus_left = online - servers, cpus_left - len(core.cpus)
        return cpus_of(chosen), held_back

    def _candidates(
        self, sample: Sample, layout: Layout, config: Config, already: CpuSet
    ) -> Iterator[tuple[bool, Core, float]]:
        """In parking order: whether the core is online, the core, and its servers."""
        kept = {core.package: core for core in reversed(layout.cores)} if self._metered else {}
        for core, servers in zip(reversed(layout.cores), reversed(layout.capacity), strict=True):
            cpu = core.cpus[0]
            if cpu not in self._resting or not core.removable or core is kept.get(core.package):
                continue
            rested = sample.time - self._parked_since[cpu] >= config.migrator.offline_after
            spaced = sample.time - self._offlined_at.get(cpu, -math.inf) >= config.migrator.offline_interval
            if (cpu in already or (rested and spaced)) and sample.workload.keep_online.isdisjoint(core.cpus):
                yield cpu not in already, core, servers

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
