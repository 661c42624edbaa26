"""The forecast of each CPU's utilization."""

import numpy as np
from numpy.typing import NDArray

from gpenergyd.control.predictor import process
from gpenergyd.control.predictor.window import Window

_REACH = 32  # Ticks that a forecast weighs. They are read for every CPU on every tick.
_LEARN_FROM = 128  # Ticks.
_POOL = 32  # The most CPUs to learn from, so that a refit costs no more on a larger machine.
_VARIANCE_MEMORY = 20  # Ticks: enough for a standard deviation good to about a tenth.
_MIN_VARIANCE = 0.002**2  # The kernel counts CPU time more coarsely than this.


class CpuForecast:
    """`mean` and `sd` are for the next tick, from 0 to 1. Each update makes new arrays of them.

    All CPUs share one learned GP. With the model "paper" each has a squared-exponential GP of its own.
    """

    def __init__(self, cpus: int, model: str = "experts") -> None:
        self.mean, self.sd = np.zeros(cpus), np.full(cpus, 0.5)
        self._ticks, self._history = 0, Window(_LEARN_FROM, cpus)
        self._expected, self._variance = np.zeros(cpus), np.zeros(cpus)
        self._paper = model == "paper"
        kernel = process.SMOOTH if self._paper else process.ROUGH_AND_SMOOTH
        weights = process.weights_for(kernel, process.NOISE, _REACH)
        self._weights = np.tile(weights, (cpus, 1)) if self._paper else weights

    def update(self, utilization: NDArray[np.float64]) -> None:
        """Take in one tick. A CPU that reads NaN is parked or offline."""
        self._ticks += 1
        in_use = utilization == utilization
        known = np.fmax(utilization, 0.0)
        # The kernel spreads work, so a CPU that returns starts from the history of the average one in use.
        # The paper's forecasts are summed, so there that would count work twice.
        if not self._paper:
            known[~in_use] = float(np.add.reduce(known)) / (np.count_nonzero(in_use) or 1)
        self._history.push(known)
        squares = (known - self._expected) ** 2 + _MIN_VARIANCE
        self._variance += (squares - self._variance) / min(self._ticks, _VARIANCE_MEMORY)
        expected = self._each_alone() if self._paper else self._pooled(in_use)
        self._expected = np.minimum(np.maximum(expected, 0.0), 1.0)
        self.mean = self._expected if self._paper else self._expected * in_use
        self.sd = np.sqrt(self._variance)

    def _pooled(self, in_use: NDArray[np.bool_]) -> NDArray[np.float64]:
        if process.refit_due(self._ticks - 8):  # Not in the same tick as the experts.
            series = self._history.latest(self._history.count).T[in_use]
            pool = series[:: 1 + len(series) // (_POOL + 1)]
            self._weights = process.learn_weights(process.ROUGH_AND_SMOOTH, pool, _REACH)
        expected: NDArray[np.float64] = self._weights.dot(self._history.latest(_REACH))
        return expected

    def _each_alone(self) -> NDArray[np.float64]:
        series = self._history.latest(self._history.count).T
        for cpu in range(len(series)):
            if process.refit_due(self._ticks - cpu):  # The CPUs take turns.
                self._weights[cpu] = process.learn_weights(process.SMOOTH, series[cpu], _REACH)
        expected: NDArray[np.float64] = (self._weights * self._history.latest(_REACH).T).sum(axis=1)
        return expected
