"""Everything that decides, composed: from a Sample to a Plan. No clock, no files, no system calls."""

import math

from gpenergyd.config import Config
from gpenergyd.control import reasons
from gpenergyd.control.backoff import Backoff
from gpenergyd.control.demand import Load, measure_load
from gpenergyd.control.migrator import Migrator
from gpenergyd.control.migrator.needs import Needs
from gpenergyd.control.migrator.offlining import Offlining
from gpenergyd.control.migrator.rhythm import Rhythm
from gpenergyd.control.predictor import Predictor
from gpenergyd.control.savings.experiment import Depth, Experiment
from gpenergyd.control.sizing import WARM_UP, Sizer
from gpenergyd.model.cpus import NO_CPUS, CpuSet, parse_cpus
from gpenergyd.model.forecast import Forecast
from gpenergyd.model.plan import Plan
from gpenergyd.model.sample import Constraints, Sample, Workload
from gpenergyd.model.topology import Topology

_MAX_TICKS = 4
_STEADY_STEPS = 10
"""Each run of this many samples without a change puts one more tick between the next ones."""


class Controller:
    """The daemon and replay both call `step` once a tick, and bring their machine into line with the Plan.

    The Migrator always decides as if it were obeyed. Observing, or an experiment's control, only keeps its
    decision from the machine.
    """

    def __init__(
        self,
        topology: Topology,
        config: Config,
        *,
        rhythm: Rhythm | None = None,
        experiment: Experiment | None = None,
    ) -> None:
        self._rhythm, self._experiment = rhythm, experiment
        self._predictor = Predictor(len(topology.cpus), config.predictor.model)
        self._sizer = Sizer(config.migrator.max_blocking)
        self._backoff = Backoff(config)
        self._offlining = Offlining(config, rhythm, metered=experiment is not None)
        self._workload, self._constraints = Workload(), Constraints()
        self._forecast: Forecast | None = None
        self._given_back: str | None = None
        self._time, self._demand = -math.inf, 0.0
        self._steps = self._steady_steps = 0
        self._lay_out(topology, config, NO_CPUS)
        self.plan = Plan(self._migrator.cpus, NO_CPUS, NO_CPUS, "")
        self._decide(math.inf)

    def step(self, sample: Sample) -> Plan:
        """Take in the tick that has ended, and plan the next."""
        reserved_before = self._workload.reserved
        self._time, self._workload, self._constraints = sample.time, sample.workload, sample.constraints
        if sample.workload.reserved != reserved_before:
            self._lay_out(self._topology, self._config, self._migrator.resting)
        migrator, parking = self._migrator, self._is_parking()
        load = self._observe(sample, parking)
        utilization = sample.utilization + migrator.blanks if parking else sample.utilization
        self._forecast = self._predictor.update(load.demand, utilization, load.saturated)
        self._steps += 1
        sizing = self._sizer.update(
            self._forecast, load.demand, migrator.servers, migrator.total, sample.interval
        )
        return self._decide(sizing.servers, sample)

    def burst(self, time: float, demand: float) -> Plan:
        """Between ticks, the active CPUs are full and `demand` threads are runnable."""
        if self._is_parking():
            self._time = time
            self._backoff.burst(time, demand, self._migrator)
            if self._experiment:
                self._experiment.burst()
            self._decide(self._migrator.servers)
        return self.plan

    def give_back(self, reason: str | None) -> Plan:
        """Keep everything active, saying `reason`. None ends that, and parking resumes with the next tick."""
        self._given_back = reason
        return self._decide(self._migrator.servers)

    def reconfigure(self, topology: Topology, config: Config) -> Plan:
        """New settings, or other CPUs. What has been learned is kept as far as it still applies."""
        if topology == self._topology and config == self._config:
            return self.plan
        new, old = config.predictor, self._config.predictor
        if topology.cpus != self._topology.cpus or (new.tick, new.model) != (old.tick, old.model):
            self._predictor, self._forecast = Predictor(len(topology.cpus), config.predictor.model), None
            self._sizer, self._steps = Sizer(config.migrator.max_blocking), 0
        self._backoff.config = config
        if self._experiment:
            self._experiment.abandon()
        self._sizer.max_blocking = config.migrator.max_blocking
        self._offlining.reconfigure(config)
        resting = self._migrator.resting if topology == self._topology and self._forecast else NO_CPUS
        self._lay_out(topology, config, resting)
        return self._decide(self._migrator.servers)

    def _lay_out(self, topology: Topology, config: Config, resting: CpuSet) -> None:
        reserved = self._reserved = self._workload.reserved | parse_cpus(config.protect.cpus)
        self._topology, self._config = topology, config
        self._migrator = Migrator(topology, reserved, resting)
        self._needs = Needs(topology, reserved, config.migrator)

    def _is_parking(self) -> bool:
        return self.plan.enforce and bool(self.plan.parked or self.plan.offline)

    def _observe(self, sample: Sample, parking: bool) -> Load:
        migrator, busy = self._migrator, sample.utilization.tolist()
        if parking:
            load = measure_load(busy, sample.waiting, migrator.active_places, migrator.resting_places)
        else:
            load = measure_load(busy, sample.waiting, migrator.usable_places, ())
        self._demand = load.demand
        self._backoff.update(sample, load, migrator, parking)
        self._needs.update(sample.time, sample.workload, busy, migrator.active)
        if self._rhythm:
            self._rhythm.observe(sample.wall_time, load.demand)
        if self._experiment:
            if load.saturated:
                self._experiment.burst()
            self._experiment.observe(sample, load.demand, self.plan, self._config)
        return load

    def _decide(self, servers: float, sample: Sample | None = None) -> Plan:
        """`servers` is what the forecast asks for. Without a sample, this is between ticks."""
        migrator, why = self._migrator, ""
        if self._given_back is not None:
            servers = math.inf
        elif self._backoff.servers >= servers:
            servers, why = self._backoff.servers, self._backoff.why
        migrator.fit(servers, self._needs.current, self._forecast, self._offlining.cpus)
        self._offlining.follow(self._time, migrator.resting)
        observing = reasons.observing_clause(self._config.migrator, self._constraints)
        ban = reasons.offline_ban(self._config.migrator, self._constraints)
        depth = self._depth(sample, bool(observing), bool(ban))
        note = self._take_offline(sample, depth, ban)
        active, parked, offline = self._sets(depth)
        self._count_steady(sample is not None and active is self.plan.active)
        servers = migrator.servers if depth else migrator.total
        self.plan = Plan(
            active,
            parked,
            offline,
            self._given_back or self._reason(len(active), depth, migrator.why or why, observing),
            note if parked else "",
            not observing,
            self._demand,
            self._sizer.blocking(servers) if self._forecast else 0.0,
            self._forecast,
            min(_MAX_TICKS, 1 + self._steady_steps // _STEADY_STEPS),
            self._reserved,
        )
        return self.plan

    def _depth(self, sample: Sample | None, observing: bool, offline_banned: bool) -> Depth:
        """How deep the resting cores may sleep, by the settings, the meter's evidence and any experiment."""
        experiment, config = self._experiment, self._config
        if experiment is None:
            return Depth.OFFLINE if config.migrator.offline == "always" else Depth.PARKED
        if observing or self._given_back is not None or not config.savings.experiments:
            experiment.abandon()
        elif sample and self._forecast and self._migrator.resting:
            if (
                not offline_banned
                and experiment.is_due(Depth.OFFLINE)
                and self._offlining.could_take_one(sample, self._forecast, self._migrator)
            ):
                experiment.begin(Depth.OFFLINE, sample)
            elif experiment.is_due(Depth.PARKED):
                experiment.begin(Depth.PARKED, sample)
        return experiment.depth(config)

    def _take_offline(self, sample: Sample | None, depth: Depth, ban: str) -> str:
        """Bring the offline cores up to date, and say what holds them back."""
        if ban or depth is not Depth.OFFLINE:
            self._offlining.release()
            evidence = self._experiment.evidence if self._experiment else None
            config = self._config
            return ban or reasons.offline_unproven(config.migrator, evidence, config.savings.experiments)
        if sample and self._forecast:
            self._offlining.review(sample, self._forecast, self._migrator)
        return self._offlining.note

    def _sets(self, depth: Depth) -> tuple[CpuSet, CpuSet, CpuSet]:
        """The active, parked and offline CPUs: the very objects of the last plan, if nothing has changed."""
        last, migrator, offline = self.plan, self._migrator, self._offlining.cpus
        active, resting = (migrator.active, migrator.resting) if depth else (migrator.cpus, NO_CPUS)
        if (
            len(resting) == len(last.parked) + len(last.offline)
            and (active is last.active or active == last.active)
            and (offline is last.offline or offline == last.offline)
        ):
            return last.active, last.parked, last.offline
        return active, resting - offline if offline else resting, offline

    def _count_steady(self, unchanged: bool) -> None:
        watching = self._needs.watchful or (self._experiment and self._experiment.running)
        self._steady_steps = self._steady_steps + 1 if unchanged and not watching else 0

    def _reason(self, active: int, depth: Depth, why: str, observing: str) -> str:
        cpus = len(self._migrator.cpus)
        if self._experiment and not depth and self._migrator.resting:
            why = reasons.DROPPED if not self._experiment.proven(self._config) else reasons.TESTING
        forecast = self._forecast if self._steps >= WARM_UP else None
        why = why or reasons.forecast_clause(forecast, active < cpus, self._sizer.max_blocking)
        return reasons.active_sentence(active, cpus, why, observing)
