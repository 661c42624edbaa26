"""The forecast of each CPU's utilization, from one Gaussian process that all of them share."""

import numpy as np
from numpy.typing import NDArray

from gpenergyd.control.predictor.process import LearnedProcess
from gpenergyd.control.predictor.window import Window

_REACH = 32
_LEARN_FROM = 128
"""Ticks."""
_POOL = 64
"""The most CPUs to learn from, so that a refit costs no more on a larger machine."""
_VARIANCE_MEMORY = 20
"""Ticks."""
_MIN_VARIANCE = 0.002**2


class CpuForecast:
    """`mean` and `sd` are for the next tick, from 0 to 1. Each update makes new arrays of them."""

    def __init__(self, cpus: int) -> None:
        self.mean, self.sd = np.zeros(cpus), np.full(cpus, 0.5)
        self._process = LearnedProcess(_REACH, delay=10)
        self._seen = Window(_LEARN_FROM, cpus)
        self._filled = Window(_REACH, cpus)
        self._expected = np.zeros(cpus)
        self._variance = np.zeros(cpus)

    def update(self, utilization: NDArray[np.float64]) -> None:
        """A CPU that reads NaN is out of use, and is forecast to stay idle."""
        seen, in_use = self._seen, utilization == utilization
        seen.push(utilization)
        if self._process.refits.due():
            pool = np.flatnonzero(in_use)
            self._process.refit(seen.latest(seen.count).T[pool[:: 1 + len(pool) // _POOL]])
        # The kernel spreads work, so a CPU that returns starts from the history of the average one in use.
        known = utilization[in_use]
        filled = np.where(in_use, utilization, known.sum() / max(1, len(known)))
        self._filled.push(filled)
        squares = (filled - self._expected) ** 2 + _MIN_VARIANCE
        self._variance += (squares - self._variance) / min(seen.count, _VARIANCE_MEMORY)
        self._expected = np.minimum(
            np.maximum(self._process.weights.dot(self._filled.latest(_REACH)), 0.0), 1.0
        )
        self.mean, self.sd = self._expected * in_use, np.sqrt(self._variance)
