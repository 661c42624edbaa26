"""A machine of equal CPUs that the daemon's own Controller runs in closed loop."""

import math
from array import array
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from gpenergyd.config import Config
from gpenergyd.control.controller import Controller
from gpenergyd.control.demand import FULL
from gpenergyd.control.migrator.rhythm import Rhythm
from gpenergyd.control.predictor import Predictor
from gpenergyd.control.sizing.queueing import erlang_c
from gpenergyd.model.cpus import CpuSet, parse_cpus
from gpenergyd.model.plan import Plan
from gpenergyd.model.sample import Sample
from gpenergyd.model.topology import Topology

Progress = Callable[[int], None]
"""A callback that is given the number of rows done so far."""
_PROGRESS_ROWS = 1000
_RUN_SECONDS = 0.00025
"""How long a thread runs each time that it wakes. A trace does not tell; this is usual for servers."""


@dataclass(frozen=True)
class Steps:
    """What the Controller had decided when each row arrived, in CPUs."""

    forecast: NDArray[np.float64]
    forecast_sd: NDArray[np.float64]
    active: NDArray[np.int64]
    online: NDArray[np.int64]


@lru_cache(64)  # A machine moves among few active sets.
def _full_load(active: CpuSet, parked: int, offline: CpuSet) -> NDArray[np.float64]:
    """Each CPU's utilization when the active ones are full: 1, or 0 if parked, or NaN if offline."""
    utilization = np.zeros(len(active) + parked + len(offline))
    utilization[list(active)], utilization[list(offline)] = 1.0, math.nan
    return utilization


def simulate(plan: Plan, offered: float, time: float, wall_time: float, interval: float) -> Sample:
    """The sample that a machine would give after a tick under `plan`, with `offered` CPUs of demand.

    The active CPUs share the work, and threads wait as in an M/M/s queue. Demand beyond them is lost unseen.
    """
    active = len(plan.active)
    served = min(offered, active)
    utilization = _full_load(plan.active, len(plan.parked), plan.offline) * (served / active)
    waiting = erlang_c(active, served) * served / (active - served) if served < FULL * active else 0.0
    return Sample(time, wall_time, interval, utilization, waiting, wakeups=served / _RUN_SECONDS)


def _controller(cpus: int, threads: int, config: Config) -> Controller:
    # The Controller would not count the work on protected CPUs, and here every CPU shares the same work.
    protected = {cpu // threads for cpu in parse_cpus(config.protect.cpus) if cpu < cpus}
    least = config.migrator.min_active + len(protected)
    # Replay asks what would happen, so it acts even under settings that only observe.
    migrator = replace(config.migrator, mode="manage", min_active=least)
    config = replace(config, migrator=migrator, protect=replace(config.protect, cpus=""))
    # The rhythm governs offlining alone, and with no meter here only "always" offlines.
    rhythm = Rhythm() if config.predictor.rhythm and config.migrator.offline == "always" else None
    return Controller(Topology.uniform(cpus, threads), config, rhythm=rhythm)


def run_controller(
    demand: NDArray[np.float64],
    cpus: int,
    times: NDArray[np.float64],
    config: Config,
    progress: Progress | None = None,
    threads: int = 1,
) -> Steps:
    """Run a Controller with one tick for each row of demand. A NaN row leaves every decision as it was."""
    controller, prior = _controller(cpus, threads, config), Predictor(cpus).forecast
    plan, decided = controller.plan, array("d")
    now = float(times[0]) - config.predictor.tick
    for row, (offered, wall_time) in enumerate(zip(demand.tolist(), times.tolist(), strict=True)):
        forecast = plan.forecast or prior
        decided.fromlist([forecast.demand, forecast.demand_sd, len(plan.active), cpus - len(plan.offline)])
        if not math.isnan(offered):
            # A recording's clock may stand still or step back; the Controller's never does.
            interval = wall_time - now if wall_time > now else config.predictor.tick
            now += interval
            plan = controller.step(simulate(plan, offered, now, wall_time, interval))
        if progress and (row + 1) % _PROGRESS_ROWS == 0:
            progress(row + 1)
    if progress:
        progress(len(demand))
    mean, sd, active, online = np.reshape(decided, (-1, 4)).T
    return Steps(mean, sd, active.astype(np.int64), online.astype(np.int64))
