"""Remembers what was decided lately, for the journal, `status`, `top` and the metrics."""

import logging
import math
import os
import time
from collections import deque
from collections.abc import Mapping

from gpenergyd.daemon.awake_note import awake_notes
from gpenergyd.daemon.sleep_watch import SleepWatch
from gpenergyd.host.machine import Host
from gpenergyd.host.sensors.sleep import Sleep
from gpenergyd.model.cpus import NO_CPUS, CpuSet, format_cpus
from gpenergyd.model.plan import Plan
from gpenergyd.model.sample import Sample
from gpenergyd.model.status import CpuState, CpuStatus, Decision, Mode, Moment, Status
from gpenergyd.model.topology import Topology
from gpenergyd.model.why import Why

log = logging.getLogger(__name__)


class Report:
    def __init__(self, plan: Plan, mode: Mode) -> None:
        self._plan, self._mode = plan, mode
        self._sample: Sample | None = None
        self._decisions: deque[Decision] = deque(maxlen=20)
        self._history: deque[Moment] = deque(maxlen=240)
        self._ticks = self._changes = 0
        self.bursts = 0

    def sampled(self, sample: Sample, plan: Plan) -> None:
        """Call it before `planned`, with the plan that the sample led to."""
        self._sample = sample
        self._ticks += 1
        if forecast := self._plan.forecast:
            active = len(self._plan.active)
            self._history.append(
                Moment(sample.wall_time, plan.demand, forecast.demand, forecast.demand_sd, active)
            )

    def planned(self, plan: Plan, mode: Mode) -> None:
        """Log the plan if it is a new decision."""
        before, self._plan, mode_before, self._mode = self._plan, plan, self._mode, mode
        if (plan.active, plan.offline, mode) == (before.active, before.offline, mode_before):
            return
        self._changes += 1
        spare = NO_CPUS if plan.enforce else plan.parked | plan.offline
        active, parked, offline = plan.active | spare, plan.parked - spare, plan.offline - spare
        self._decisions.append(Decision(time.time(), len(active), len(parked), len(offline), plan.reason))
        states = {"active": active, "parked": parked, "offline": offline, "spare": spare}
        fields = {f"GPENERGYD_{state.upper()}": format_cpus(cpus) for state, cpus in states.items()}
        fields |= {
            "GPENERGYD_MODE": mode,
            "GPENERGYD_DEMAND": f"{plan.demand:.2f}",
            "GPENERGYD_BLOCKING": f"{plan.blocking:.3f}",
        }
        summary = ", ".join(f"{state} {format_cpus(cpus)}" for state, cpus in states.items() if cpus)
        log.info("%s: %s", summary, plan.reason, extra=fields)

    def status(
        self,
        host: Host,
        sleep: SleepWatch,
        blame: Why | None,
        max_blocking: float,
        history: bool,
        metrics_down: tuple[str, ...] | None,
    ) -> Status:
        plan, forecast = self._plan, self._plan.forecast
        troubles = [f"{each[0].upper()}{each[1:]}." for each in (*host.troubles, *(metrics_down or ()))]
        notes = [*awake_notes(sleep.awake, sleep.cpus, blame), plan.offline_note * plan.enforce, *troubles]
        return Status(
            mode=self._mode,
            reason=plan.reason,
            cpus=self._cpus(host.topology, host.offline, sleep.cpus),
            demand=plan.demand,
            forecast=forecast.demand if forecast else 0.0,
            forecast_sd=forecast.demand_sd if forecast else 0.0,
            blocking=plan.blocking,
            max_blocking=max_blocking,
            watts=self._sample.watts if self._sample else None,
            notes=tuple(filter(None, notes)),
            repinned_threads=host.tasks.repinned_threads,
            pid=os.getpid(),
            ticks=self._ticks,
            bursts=self.bursts,
            changes=self._changes,
            decisions=tuple(self._decisions),
            history=tuple(self._history) if history else (),
            awake=tuple(sorted(cpu for core in sleep.awake for cpu in core.cpus)),
            metrics_down=metrics_down,
        )

    def _cpus(self, topology: Topology, offline: CpuSet, sleep: Mapping[int, Sleep]) -> tuple[CpuStatus, ...]:
        plan, forecast = self._plan, self._plan.forecast
        loads = [(0.0, 0.0, 0.0)] * len(topology.cpus)
        # A change of topology leaves no forecast until the next sample.
        if forecast and self._sample:
            columns = self._sample.utilization, forecast.utilization, forecast.utilization_sd
            loads = list(zip(*(column.tolist() for column in columns), strict=True))
        cores = {cpu: core for core in topology.cores for cpu in core.cpus}
        cpus = []
        for cpu, (busy, mean, sd) in zip(topology.cpus, loads, strict=True):
            state: CpuState = "active" if cpu in plan.active else "parked"
            # Until the kernel has taken it, a CPU that is to go offline is merely parked.
            if cpu in (offline if plan.enforce else plan.offline):
                state = "offline"
            load = (0.0, 0.0, 0.0) if cpu in offline else (0.0 if math.isnan(busy) else busy, mean, sd)
            slept = None if cpu in offline else sleep.get(cpu)
            rest = (slept.wakeups, slept.deep) if slept else (0.0, None)
            cpus.append(CpuStatus(cpu, cores[cpu].cpus[0], cores[cpu].package, state, *load, *rest))
        return tuple(cpus)
