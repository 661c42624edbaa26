"""Gaussian processes over ticks, reduced to the weights that turn a history into its forecast."""

import math

import numpy as np
from numpy.typing import NDArray

from gpenergyd.gp import cg, whittle
from gpenergyd.gp.kernels import Kernel, Matern, SquaredExponential

SMOOTH = SquaredExponential(2.0, 0.3)
ROUGH_AND_SMOOTH = Matern(0.5, 30.0, 1.0) + SMOOTH
NOISE = 0.3
"""Learning starts from these kernels and this noise, among other guesses."""
_MIN_NOISE = 0.003  # Of the signal. With less, the solver may not converge, and the forecast hardly differs.


def refit_due(tick: int) -> bool:
    """Whether to learn again: often at first, then so seldom that it costs a few microseconds a tick."""
    return tick in (16, 32, 64, 128) or (tick > 0 and tick % 256 == 0)


def weights_for(kernel: Kernel, noise: float, count: int) -> NDArray[np.float64]:
    """A GP's one-step weights for `count` values, oldest first, by IFGT-CG. Its prior mean is their mean."""
    weights, _ = cg.forecast_weights(kernel, noise, count)
    return weights + (1 - float(weights.sum())) / count


def learn_weights(kernel: Kernel, series: NDArray[np.float64], count: int) -> NDArray[np.float64]:
    """The same, after fitting the kernel and the noise to the spectrum of `series`, or of its rows."""
    kernel, noise = whittle.learn(series, kernel, NOISE)
    return weights_for(kernel, max(noise, _MIN_NOISE * math.sqrt(kernel.at_lags(np.zeros(1))[0])), count)
