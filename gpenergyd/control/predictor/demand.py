"""The forecast of total demand: experts fused by their record, inside a band that is kept honest."""

import math

from gpenergyd.control.predictor.experts import Experts
from gpenergyd.control.predictor.saturation import HiddenDemand

_BAND, _MISSES = 1.96, 0.05
_MIN_SD = 0.002
_FAST, _SLOW = 4, 60
"""Ticks over which errors are averaged."""
_FAST_SHARE = 0.3
_MAX_SLOW = 3.0
"""Times the fast average."""
_STRETCH_RATE = 0.1


class Band:
    """A standard deviation from recent errors, stretched until 95% of them fall within 1.96 of it."""

    def __init__(self, sd: float) -> None:
        self.sd = sd
        self._fast = self._slow = 0.0
        self._stretch = 1.3
        self._count = 0

    def observe(self, error: float) -> None:
        missed = abs(error) > _BAND * self.sd
        self._stretch = min(5.0, max(0.5, self._stretch * math.exp(_STRETCH_RATE * (missed - _MISSES))))
        self._count += 1
        self._fast += (abs(error) - self._fast) / min(self._count, _FAST)
        self._slow += (abs(error) - self._slow) / min(self._count, _SLOW)
        # Once a burst has plainly passed, its errors must not linger and hold cores awake.
        slow = min(self._slow, _MAX_SLOW * self._fast)
        self.sd = max(_MIN_SD, self._stretch * (_FAST_SHARE * self._fast + (1 - _FAST_SHARE) * slow))


class DemandForecast:
    """`mean` and `sd` are for the next tick, in CPUs."""

    def __init__(self, cpus: int) -> None:
        self.mean, self.sd = 0.0, cpus / 2
        self._cpus = cpus
        self._hidden = HiddenDemand()
        self._experts = Experts()
        self._band = Band(self.sd)
        self._started = False

    def update(self, served: float, saturated: bool, mean: float | None = None) -> None:
        """A given `mean` takes the place of the experts'."""
        demand = self._hidden.estimate(served, saturated, self._cpus)
        if self._started:
            self._band.observe(demand - self.mean)
        self._started = True
        self.mean = min(self._cpus, self._experts.forecast(demand) if mean is None else mean)
        self.sd = min(self._cpus / 2, max(self._band.sd, (demand - served) / 2))
