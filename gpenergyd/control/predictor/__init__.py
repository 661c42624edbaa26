"""What the next tick will bring: total demand, and each CPU's utilization."""

import math

import numpy as np
from numpy.typing import NDArray

from gpenergyd.control.predictor.band import Band
from gpenergyd.control.predictor.cpus import CpuForecast
from gpenergyd.control.predictor.experts import Experts
from gpenergyd.control.predictor.window import Window
from gpenergyd.model.forecast import Forecast

_SEEN_TICKS = 2048
"""Enough for a few runs of a job that comes every ten minutes."""
_GUESS_WEIGHT = 0.3
"""In observations: a single real one outweighs the guess."""
_FURTHER = 0.75
"""The guess: demand went this much further past the forecast, in square roots. From idle, that is 3x."""


class Predictor:
    """Gaussian-process forecasts, in fixed memory. `forecast` is the latest, and at first knows nothing."""

    def __init__(self, cpus: int, model: str = "experts") -> None:
        self._most = cpus
        self._experts = Experts() if model == "experts" else None
        self._cpus, self._band = CpuForecast(cpus, model), Band(cpus / 2)
        self.forecast = Forecast(0.0, cpus / 2, self._cpus.mean, self._cpus.sd)
        self._seen = Window(_SEEN_TICKS)
        self.last = 0.0
        """What demand is taken to have been in the last tick."""

    def update(self, demand: float, utilization: NDArray[np.float64], saturated: bool) -> Forecast:
        """Take in one tick.

        `utilization` is NaN where a CPU was parked or offline. `saturated` says that the active CPUs were
        full, so that `demand`, in CPUs, is only a lower bound.
        """
        mean, sd = self.forecast.demand, self.forecast.demand_sd
        self._cpus.update(utilization)
        if math.isfinite(demand):
            self.last = self._hidden(demand) if saturated else demand
            self._seen.push(0.0 if saturated else demand)
            sd = min(self._most / 2, max(self._band.update(self.last - mean), (self.last - demand) / 2))
            mean = self._experts.forecast(self.last) if self._experts else float(self._cpus.mean.sum())
        self.forecast = Forecast(min(mean, self._most), sd, self._cpus.mean, self._cpus.sd)
        return self.forecast

    def _hidden(self, served: float) -> float:
        """What demand probably was when full CPUs hid it: the mean of earlier leaps past that level."""
        seen = self._seen.latest(_SEEN_TICKS)
        higher = seen[1:][(seen[:-1] < served) & (served <= seen[1:])]
        # There may be none, so a guess is averaged in.
        guess = (
            math.sqrt(served) + _FURTHER * max(0, math.sqrt(served) - math.sqrt(self.forecast.demand))
        ) ** 2
        mean = (float(higher.sum()) + _GUESS_WEIGHT * guess) / (len(higher) + _GUESS_WEIGHT)
        return max(served, min(self._most, mean))
