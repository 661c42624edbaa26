"""A machine with a noisy meter, a drifting load and a planted effect, for testing the savings experiment.

No figure from here says anything about real hardware.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter

from gpenergyd.config import Config, PredictorConfig
from gpenergyd.control.savings.experiment import Depth, Experiment
from gpenergyd.model.plan import Plan
from gpenergyd.model.sample import Sample

CPUS = 16
TICK = 5.0
DAY = 86400.0
CONFIG = Config(predictor=PredictorConfig(tick=TICK))
BURST_DEMAND = 10.0


@dataclass(frozen=True)
class Noise:
    """What is left of package power once load is accounted for, as a share of it."""

    sd: float
    seconds: float
    """Its correlation time."""


NOISES = {"server": Noise(0.025, 15.0), "idle server": Noise(0.07, 12.0), "laptop": Noise(0.32, 20.0)}
"""Each is the worst of its kind among public turbostat logs: see docs/internals/benchmarks/savings.md."""


@dataclass(frozen=True)
class Machine:
    noise: Noise
    parking: float = 0.0
    """The share of power that parking saves; negative if it costs."""
    offlining: float = 0.0
    """The same, of offlining over parking."""

    def watts(self, unparked_watts: float, plan: Plan) -> float:
        parking = self.parking if plan.resting else 0.0
        return unparked_watts * (1 - parking) * (1 - (self.offlining if plan.offline else 0.0))

    def ticks(self, seconds: float, seed: int) -> Iterator[tuple[float, float, float]]:
        """Each tick's time, demand, and watts with every core active."""
        random = np.random.default_rng(seed)
        times = np.arange(1, seconds / TICK + 1) * TICK

        def wander(sd: float, correlation: float) -> np.ndarray:
            keep = math.exp(-TICK / correlation)
            shocks = random.standard_t(5, len(times)) * math.sqrt(0.6 * (1 - keep**2))
            return sd * lfilter([1.0], [1.0, -keep], shocks)

        daily = 0.6 * np.sin(2 * np.pi * (times / DAY + random.random()))
        demand = np.minimum(1.5 * np.exp(daily + wander(0.4, 900) + wander(0.15, 10)), 0.9 * BURST_DEMAND)
        bursts = np.convolve(random.random(len(times)) < TICK / 900, np.ones(3))[: len(times)] > 0
        demand[bursts] = BURST_DEMAND
        # A curve unlike the one that the experiment fits, and a slow drift as of temperature.
        watts = 30 + 25 * np.tanh(demand / 2) + 3 * demand
        watts *= np.exp(wander(self.noise.sd, self.noise.seconds) + wander(0.03, 3600))
        return zip(times.tolist(), demand.tolist(), watts.tolist(), strict=True)


def _plan(active: int, online: int) -> Plan:
    parts = range(active), range(active, online), range(online, CPUS)
    return Plan(*map(frozenset, parts), reason="")


def run_alone(experiment: Experiment, machine: Machine, seconds: float, seed: int) -> Iterator[float]:
    """Run the experiment without a Controller, which is far quicker. Yields the time after each tick."""
    plans = {Depth.ACTIVE: _plan(CPUS, CPUS), Depth.PARKED: _plan(6, CPUS), Depth.OFFLINE: _plan(6, 8)}
    utilization = np.zeros(CPUS)
    for time, demand, watts in machine.ticks(seconds, seed):
        if demand == BURST_DEMAND and experiment.depth(CONFIG) is not Depth.ACTIVE:
            experiment.burst()
        plan = plans[experiment.depth(CONFIG)]
        sample = Sample(time, time, TICK, utilization, watts=machine.watts(watts, plan), deep_sleep=0.5)
        experiment.observe(sample, demand, plan, CONFIG)
        for treatment in (Depth.OFFLINE, Depth.PARKED):
            if experiment.is_due(treatment):
                experiment.begin(treatment, sample)
        yield time
