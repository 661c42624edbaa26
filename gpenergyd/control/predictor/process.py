"""Gaussian processes over ticks, reduced to the weights that turn a history into its forecast."""

import math

import numpy as np
from numpy.typing import NDArray

from gpenergyd.gp import cg, whittle
from gpenergyd.gp.kernels import Kernel, Matern

_FIRST_REFIT = 16
_USUAL_WAIT = 256
_LONGEST_WAIT = 2048
_MIN_NOISE = 0.003
"""As a share of the signal."""
_SETTLED = 0.05
"""A refit that moves no weight by this much changed nothing that matters."""


def weights_for(kernel: Kernel, noise: float, count: int) -> NDArray[np.float64]:
    """The GP's one-step weights, oldest first, about the mean of the `count` values. They sum to 1."""
    weights, _ = cg.forecast_weights(kernel, noise, count)
    return weights + (1 - float(weights.sum())) / count


class Refits:
    """Says when to refit: early and often at first, and ever less often while refits change nothing."""

    def __init__(self, delay: int) -> None:
        """Different delays keep different refits out of the same tick."""
        self._wait = _FIRST_REFIT
        self._left = _FIRST_REFIT + delay

    def due(self) -> bool:
        """Count one tick."""
        self._left -= 1
        return self._left <= 0

    def done(self, changed: bool) -> None:
        self._left = self._wait
        self._wait = min(2 * self._wait, _USUAL_WAIT if changed else _LONGEST_WAIT)


class LearnedProcess:
    """A rough part, a smoother part and noise, with hyper-parameters learned from the spectrum."""

    def __init__(self, count: int, delay: int) -> None:
        self.refits = Refits(delay)
        self._kernel: Kernel = Matern(0.5, 30.0, 1.0) + Matern(1.5, 2.0, 0.3)
        self._noise = 0.3
        self.weights = weights_for(self._kernel, self._noise, count)

    def refit(self, series: NDArray[np.float64]) -> None:
        """Learn from one row a series, with NaN for missing values."""
        before = self.weights
        kernel, noise = whittle.learn(series, self._kernel, self._noise)
        # With next to no noise the solver cannot converge, and the forecast would hardly differ.
        noise = max(noise, _MIN_NOISE * math.sqrt(kernel.at_lags(np.zeros(1))[0]))
        self._kernel, self._noise, self.weights = kernel, noise, weights_for(kernel, noise, len(before))
        self.refits.done(changed=bool(np.abs(self.weights - before).max() > _SETTLED))
