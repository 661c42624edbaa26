"""The forecast of total demand: experts fused by their record, inside a band that is kept honest."""

import math

import numpy as np
from numpy.typing import NDArray

from gpenergyd.control.predictor import experts
from gpenergyd.control.predictor.saturation import HiddenDemand
from gpenergyd.gp.fusion import softmax_weights

_KEEP = 1 - 1 / 500
"""Of an expert's record, each time that it is added to."""
_SHARPNESS = 15.0
"""An expert whose squared error is 1/15 above the best has 1/e of its weight."""
_DOUBT = 0.5
"""The share of an expert's squared distance from the last value that counts as error before the fact."""

_KEEP_FORM = 0.5
_FORM_POWER = 1.0
"""Weights also fall with the errors of the last few ticks, which a record full of leaps would drown."""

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
        self._experts = experts.Experts()
        self._band = Band(self.sd)
        self._means: NDArray[np.float64] | None = None
        # What follows a rise often differs from what follows a fall, so each has its own record.
        self._records = np.full((2, experts.COUNT), 1e-12)
        self._record = self._records[0]
        self._form = np.full(experts.COUNT, 1e-12)

    def update(self, served: float, saturated: bool) -> None:
        demand = self._hidden.estimate(served, saturated, self._cpus)
        if self._means is not None:
            self._band.observe(demand - self.mean)
            self._record *= _KEEP
            squares = (self._means - demand) ** 2 + 1e-12
            self._record += squares
            self._form = _KEEP_FORM * self._form + squares
        period = self._experts.period
        self._means = means = self._experts.forecast(demand)
        if self._experts.period != period:
            self._records[:, experts.PERIODIC] = (1 + 1 / _SHARPNESS) * self._records.min(
                axis=1, keepdims=True
            )
        self._record = self._records[int(means[experts.LAST_VALUE] > means[experts.RECENT_MEAN])]
        # A record of small errors says nothing about a leap: then the last value leads until others earn it.
        errors = self._record + _DOUBT * (means - demand) ** 2
        fused = float(
            softmax_weights(errors * (_SHARPNESS / errors.min()) + _FORM_POWER * np.log(self._form)).dot(
                means
            )
        )
        self.mean = min(self._cpus, max(0.0, fused))
        self.sd = min(self._cpus / 2, max(self._band.sd, (demand - served) / 2))
