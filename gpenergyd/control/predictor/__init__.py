"""What the next tick will bring: total demand, and each CPU's utilization."""

import math

import numpy as np
from numpy.typing import NDArray

from gpenergyd.control.predictor.cpus import CpuForecast
from gpenergyd.control.predictor.demand import DemandForecast
from gpenergyd.model.forecast import Forecast


class Predictor:
    """Gaussian-process forecasts, in fixed memory. `forecast` is the latest, and at first knows nothing."""

    def __init__(self, cpus: int, model: str = "experts") -> None:
        self._demand, self._cpus = DemandForecast(cpus), CpuForecast(cpus, model)
        self._paper = model == "paper"
        self.forecast = self._gather()

    def update(self, demand: float, utilization: NDArray[np.float64], saturated: bool) -> Forecast:
        """Take in one tick.

        `utilization` is NaN where a CPU was parked or offline. `saturated` says that the active CPUs were
        full, so that `demand`, in CPUs, is only a lower bound.
        """
        self._cpus.update(utilization)
        if math.isfinite(demand):
            self._demand.update(demand, saturated, float(self._cpus.mean.sum()) if self._paper else None)
        self.forecast = self._gather()
        return self.forecast

    def _gather(self) -> Forecast:
        return Forecast(self._demand.mean, self._demand.sd, self._cpus.mean, self._cpus.sd)
