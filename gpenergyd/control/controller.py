"""Everything that decides, composed: from a Sample to a Plan. No clock, no files, no system calls."""

import math

from gpenergyd.config import Config
from gpenergyd.control import reasons
from gpenergyd.control.backoff import Backoff
from gpenergyd.control.demand import measure_load
from gpenergyd.control.floors import Floor, Floors
from gpenergyd.control.migrator import choose_cores
from gpenergyd.control.migrator.layout import ActiveSet, Layout
from gpenergyd.control.migrator.needs import needs
from gpenergyd.control.migrator.offlining import Offlining
from gpenergyd.control.migrator.rhythm import Rhythm
from gpenergyd.control.predictor import Predictor
from gpenergyd.control.reasons import Cause, Why
from gpenergyd.control.savings.experiment import Depth, Experiment
from gpenergyd.control.sizing import Sizer
from gpenergyd.model.cpus import NO_CPUS, parse_cpus
from gpenergyd.model.forecast import Forecast
from gpenergyd.model.plan import Plan
from gpenergyd.model.sample import Constraints, Sample
from gpenergyd.model.topology import Topology


class Controller:
    """The daemon and replay both call `step` once a tick, and bring their machine into line with the Plan.

    Cores are always chosen as if the choice were obeyed. Observing, or an experiment's control, only keeps it
    from the machine.
    """

    plan: Plan
    _forecast: Forecast | None
    _active: ActiveSet

    def __init__(
        self,
        topology: Topology,
        config: Config,
        *,
        rhythm: Rhythm | None = None,
        experiment: Experiment | None = None,
    ) -> None:
        self._config, self._rhythm = config, rhythm
        self.experiment = experiment
        """None without a meter. The daemon replaces it when one appears."""
        self._floors = Floors()
        self._backoff = Backoff(self._floors)
        self._offlining = Offlining(rhythm)
        self._constraints, self._reserved, self._demand = Constraints(), NO_CPUS, 0.0
        self._given_back: str | None = None
        self._hands_off = False
        self._trial: Depth | None = None
        self._start_learning(topology)
        self._lay_out(topology)
        self._place()

    def step(self, sample: Sample) -> Plan:
        """Take in the tick that has ended, and plan the next: forecast, size, place."""
        self._constraints = sample.constraints
        if sample.workload.reserved != self._reserved:
            self._reserved = sample.workload.reserved
            self._lay_out(self._layout.topology)
        layout, config, floors = self._layout, self._config, self._floors
        in_force = self._active if self.plan.resting else layout.whole
        load = measure_load(sample, in_force)
        self._demand = load.demand

        self._forecast = self._predictor.update(
            load.demand, sample.utilization + in_force.mask, load.is_burst
        )

        sizing = self._sizer.update(self._forecast, self._predictor.last, self._active.servers, layout.total)
        floors.advance(sample.time, load.demand)
        floors.follow_forecast(sample.time, sizing.servers)
        floors.add(*needs(sample, layout, self._active.cpus, config.migrator))
        self._backoff.update(sample, load, layout, in_force, config)

        if self._rhythm:
            self._rhythm.observe(sample.wall_time, load.demand)
        if self.experiment:
            self.experiment.observe(sample, load.demand, self.plan, config, load.is_burst)
        return self._place(sample)

    def burst(self, time: float, demand: float) -> Plan:
        """Between ticks, the active CPUs are full and `demand` threads are runnable."""
        if not self.plan.resting:
            return self.plan
        self._backoff.burst(time, demand, self._active, self._config)
        if self.experiment:
            self.experiment.burst()
        return self._place()

    def give_back(self, reason: str | None, hands_off: bool = False) -> Plan:
        """Keep every CPU active, saying `reason`; with `hands_off`, free of our limit on latency too.

        None ends that.
        """
        self._given_back, self._hands_off = reason, hands_off
        return self._place()

    def follow_trial(self, parks: bool | None) -> Plan:
        """Park or not, as an operator's trial says, whatever the mode and the evidence. None ends that."""
        self._trial = None if parks is None else Depth(parks)
        return self._place()

    def reconfigure(self, topology: Topology, config: Config) -> Plan:
        """New settings, or other CPUs. What has been learned is kept as far as it still applies."""
        if topology == self._layout.topology and config == self._config:
            return self.plan
        before, self._config = self._config.predictor, config
        same_ticks = (before.tick, before.model) == (config.predictor.tick, config.predictor.model)
        if topology.cpus != self._layout.topology.cpus or not same_ticks:
            self._start_learning(topology)
        if self.experiment:
            self.experiment.abandon()
        self._sizer.max_blocking = config.migrator.max_blocking
        self._lay_out(topology)
        return self._place()

    def _start_learning(self, topology: Topology) -> None:
        self._predictor = Predictor(len(topology.cpus), self._config.predictor.model)
        self._sizer = Sizer(self._config.migrator.max_blocking)
        self._forecast = None
        self.plan = Plan(frozenset(topology.cpus), NO_CPUS, NO_CPUS, "")

    def _lay_out(self, topology: Topology) -> None:
        reserved = self._reserved | parse_cpus(self._config.protect.cpus)
        self._layout = Layout(topology, reserved, self._config.migrator.min_active)
        self._active, self._ranking = self._layout.holding(self.plan.active), self._layout.ranking

    def _place(self, sample: Sample | None = None) -> Plan:
        """Choose cores that meet the floors, and how deep the rest sleep. Between ticks, no sample."""
        layout, config, floors = self._layout, self._config, self._floors.in_order()
        if self._given_back is not None or not self._sizer.is_warm:
            floors = [Floor(Why(Cause.WARMING_UP), servers=math.inf)]
        self._active, self._ranking, why = choose_cores(
            layout, floors, self._active, self._ranking, self._forecast, self._offlining.cpus
        )
        told_to_observe = self._told_to_observe()
        observing = told_to_observe or self._pointless()
        depth, offline_note = self._rest(sample, may_test=not observing and self._given_back is None)
        if self._active.resting and not depth:
            costs = self.experiment and not self.experiment.proven(config)
            why = Why(Cause.TRIAL if self._trial is not None else Cause.COSTS if costs else Cause.TESTING)
        active, offline = self._active if depth else layout.whole, self._offlining.cpus
        reason = self._given_back or reasons.sentence(
            why, len(active.cpus), len(layout.index), self._forecast, config.migrator, observing
        )
        self.plan = Plan(
            active=active.cpus,
            parked=active.resting - offline,
            offline=offline,
            reason=reason,
            offline_note=offline_note if active.resting != offline else "",
            enforce=not observing,
            demand=self._demand,
            blocking=self._sizer.blocking(active.servers),
            forecast=self._forecast,
            reserved=layout.reserved,
            active_latency_us=0 if self._hands_off or told_to_observe else config.idle.active_latency_us,
        )
        return self.plan

    def _told_to_observe(self) -> str:
        """Why nothing at all may be changed, as a clause; or empty."""
        if self._config.migrator.mode == "observe" and self._trial is None:
            return 'migrator.mode is "observe"'
        return self._constraints.observe_only

    def _pointless(self) -> str:
        """Why parking would save nothing. The limit on latency stays, since the other limit may end."""
        if (cause := self._constraints.no_deep_sleep) and not self._may_offline():
            return f"{cause}, and no core may go offline, so parking would save nothing"
        return ""

    def _may_offline(self) -> bool:
        """Whether a core could ever go offline, as things stand."""
        config, cores = self._config, self._layout.cores
        if self._offline_ban() or config.migrator.max_offline * len(cores) < 1:
            return False
        wanted = (
            self.experiment.may_offline(config) if self.experiment else config.migrator.offline == "always"
        )
        return wanted and any(core.removable for core in cores)

    def _offline_ban(self) -> str:
        if self._trial is not None:
            return "No core goes offline during `gpenergyctl trial`."
        return reasons.offline_ban(self._config.migrator, self._constraints)

    def _rest(self, sample: Sample | None, may_test: bool) -> tuple[Depth, str]:
        """Choose the resting cores that go offline. Returns the depth allowed, and why others stay."""
        config, offlining = self._config, self._offlining
        ban = self._offline_ban()
        offlining.follow(sample, self._active.resting)
        depth = self._depth(sample, may_test, may_offline=not ban)
        if ban or depth is not Depth.OFFLINE:
            offlining.release()
            return depth, ban or reasons.unproven_note(self.experiment, config)
        if sample and self._forecast:
            offlining.review(sample, self._forecast, self._layout, config)
        return depth, reasons.kept_online_note(offlining.kept_online)

    def _depth(self, sample: Sample | None, may_test: bool, may_offline: bool) -> Depth:
        """How deep the resting cores may sleep, by the settings, the meter's evidence and any experiment."""
        experiment, config, forecast = self.experiment, self._config, self._forecast
        testing = may_test and config.savings.experiments and self._trial is None
        if experiment and not testing:
            experiment.abandon()
        if self._trial is not None:
            return self._trial
        if experiment is None:
            return Depth.OFFLINE if config.migrator.offline == "always" else Depth.PARKED
        if testing and sample and forecast and self._active.resting:
            due = may_offline and experiment.is_due(Depth.OFFLINE)
            if due and self._offlining.could_take_one(sample, forecast, self._layout, config):
                experiment.begin(Depth.OFFLINE, sample)
            elif experiment.is_due(Depth.PARKED):
                experiment.begin(Depth.PARKED, sample)
        return experiment.depth(config)
