"""Which parked cores go offline."""

import math
from collections.abc import Iterator

from gpenergyd.config import Config
from gpenergyd.control.migrator import Migrator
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
_REVIEW_TICKS = 5
"""Nothing here is urgent: a core that the Migrator wants comes online without a review."""


class Offlining:
    """Knows each core by its first CPU, which outlasts a change of topology.

    A package's energy counter vanishes with its last CPU, so a `metered` machine keeps a core of each online.
    """

    def __init__(self, config: Config, rhythm: Rhythm | None, *, metered: bool) -> None:
        self._config, self._rhythm, self._metered = config, rhythm, metered
        self._parked_since: dict[int, float] = {}
        self._offlined_at: dict[int, float] = {}
        self._resting = self._keep_online = NO_CPUS
        self._next_review = -math.inf
        self._cores: list[Core] = []
        self.cpus = NO_CPUS
        self.note = ""
        """Why no more cores are offline, if a setting or the forecast holds one back."""

    def reconfigure(self, config: Config) -> None:
        self._config, self._next_review = config, -math.inf

    def follow(self, time: float, resting: CpuSet) -> None:
        """Note which CPUs are now parked or offline. Any other comes online at once."""
        if resting is self._resting:
            return
        self._parked_since.update(dict.fromkeys(resting - self._resting, time))
        self._resting = resting
        if not self.cpus <= resting:
            self._set([core for core in self._cores if resting.issuperset(core.cpus)])

    def release(self) -> None:
        self._cores, self.cpus, self.note, self._next_review = [], NO_CPUS, "", -math.inf

    def review(self, sample: Sample, forecast: Forecast, migrator: Migrator) -> None:
        """Bring online what is going to be needed, and take offline what may go."""
        if sample.time < self._next_review and sample.workload.keep_online == self._keep_online:
            return
        self._next_review = sample.time + (_REVIEW_TICKS - 0.5) * self._config.predictor.tick
        self._keep_online = sample.workload.keep_online
        cores, self.note = self._choose(sample, forecast, migrator, self.cpus)
        self._offlined_at |= {core.cpus[0]: sample.time for core in cores if core.cpus[0] not in self.cpus}
        self._set(cores)

    def could_take_one(self, sample: Sample, forecast: Forecast, migrator: Migrator) -> bool:
        """Whether a core could go offline now, were all of them online."""
        return bool(self._choose(sample, forecast, migrator, NO_CPUS)[0])

    def _choose(
        self, sample: Sample, forecast: Forecast, migrator: Migrator, already: CpuSet
    ) -> tuple[list[Core], str]:
        candidates = [
            (core, worth)
            for core, worth in self._removable(sample, migrator)
            if core.cpus[0] in already or self._is_ripe(core, sample.time)
        ]
        if not candidates:
            return [], ""
        candidates.sort(key=lambda candidate: candidate[0].cpus[0] not in already)
        soon, later = self._needed(sample, forecast)
        share = self._config.migrator.max_offline
        online, cpus_left, note = migrator.total, share * len(migrator.cpus), ""
        chosen: list[Core] = []
        for core, worth in candidates:
            if len(chosen) + 1 > share * len(migrator.cores) or cpus_left < len(core.cpus):
                note = "No more cores go offline, because of migrator.max_offline."
            elif online - worth < (soon if core.cpus[0] in already else later):
                note = "Parked cores stay online, because they are forecast to be needed."
            else:
                chosen.append(core)
                online, cpus_left = online - worth, cpus_left - len(core.cpus)
        return chosen, note

    def _removable(self, sample: Sample, migrator: Migrator) -> Iterator[tuple[Core, float]]:
        """In parking order, with their servers. Each cpuset has an active core, so it keeps a CPU."""
        kept = {core.package: core for core in reversed(migrator.cores)} if self._metered else {}
        for core, worth in zip(reversed(migrator.cores), reversed(migrator.worth), strict=True):
            if (
                core.cpus[0] in self._resting
                and core.removable
                and sample.workload.keep_online.isdisjoint(core.cpus)
                and core is not kept.get(core.package)
            ):
                yield core, worth

    def _is_ripe(self, core: Core, time: float) -> bool:
        settings, cpu = self._config.migrator, core.cpus[0]
        return (
            time - self._parked_since[cpu] >= settings.offline_after
            and time - self._offlined_at.get(cpu, -math.inf) >= settings.offline_interval
        )

    def _needed(self, sample: Sample, forecast: Forecast) -> tuple[int, int]:
        """The servers to have online now, and those below which no further core goes."""
        soon, later = forecast.demand, forecast.demand + forecast.demand_sd
        if self._rhythm and self._config.predictor.rhythm:
            lead = max(_LEAD_SECONDS, sample.interval)
            absence = max(_WORTHWHILE_SECONDS, self._config.migrator.offline_interval)
            soon = max(soon, self._rhythm.expected_peak(sample.wall_time, lead) or 0.0)
            later = max(later, soon, self._rhythm.expected_peak(sample.wall_time, lead + absence) or 0.0)
        max_blocking = self._config.migrator.max_blocking
        return servers_needed(soon, max_blocking), servers_needed(later, max_blocking)

    def _set(self, cores: list[Core]) -> None:
        self._cores = cores
        cpus = frozenset(cpu for core in cores for cpu in core.cpus)
        if cpus != self.cpus:
            self.cpus = cpus
