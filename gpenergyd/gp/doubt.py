"""What a few points leave unknown about the kernel and the noise, and what that adds to a prediction's error.

The most likely values fit a few points too well. So values are drawn from their posterior, under a broad
log-normal prior, and a prediction's squared error is averaged over the processes that they describe.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import stdtrit

from gpenergyd.gp import learning, lengths, likelihood
from gpenergyd.gp.compiled import compiled
from gpenergyd.gp.exact import Posterior
from gpenergyd.gp.kernels import Array, Kernel, SquaredExponential
from gpenergyd.gp.model import ConvergenceError, extent, spread
from gpenergyd.gp.newton import Expansion, minimise
from gpenergyd.gp.scores import BAND_SDS
from gpenergyd.gp.workers import one_blas_thread

_DRAWS = 32
_WIDTH = 4.0  # the prior's guess at the data's diagonal, in lengths
_NOISE = 0.5  # its guess at the noise, as a share of the targets' spread
_LOG_SD = 1.5  # of each guess: a factor of 20 either way is plausible
_PLAUSIBLE = 2 * _LOG_SD * np.array([[-1], [1]])
_Process = tuple[Posterior, float]  # with its noise


class Doubt:
    """Processes with kernels of this form that could have given centred targets y at (n, d) points X."""

    def __init__(self, kernel: Kernel, learned: tuple[Kernel, float], X: Array, y: Array) -> None:
        # A few targets often lie closer together than their kind does. Student's t says by how much.
        unit = spread(y) * math.sqrt(len(y) / (len(y) - 1)) * stdtrit(len(y) - 1, 0.975) / BAND_SDS
        self._X, self._y, self._kernel = X, y, _guess(kernel, X, unit)
        self._centre = likelihood.pack(self._kernel, _NOISE * unit)
        # The mean that was taken off y is an estimate too.
        self._level = SquaredExponential(1e6 * float(extent(X).max()), unit)
        with one_blas_thread():
            bounds = self._centre + 3 * _PLAUSIBLE
            starts = [self._centre]
            if learned[0].names == kernel.names:
                starts.append(np.clip(likelihood.pack(*learned), *self._centre + _PLAUSIBLE))
            peaks = [minimise(self._expand, start, bounds, tolerance=0.05, max_iter=30) for start in starts]
            peak = min(peaks, key=lambda each: each.current.value)
            self._processes = _slice_sample(self._process, peak.theta, peak.metric / 2)

    def squared_error(self, X: Array, mean: Array) -> Array:
        """The expected square of the distance between `mean` and a new observation at X."""
        total = np.zeros(len(X))
        with one_blas_thread():
            for posterior, noise in self._processes:
                own, latent = posterior.predict(X)
                total += (own - mean) ** 2 + latent + noise**2
        return total / len(self._processes)

    def _prior(self, theta: Array) -> Expansion:
        return Expansion.of_quadratic(theta - self._centre, 0.0, 2 / _LOG_SD**2 * np.eye(len(theta)))

    def _expand(self, theta: Array) -> Expansion:
        objective = partial(learning.expand, X=self._X, y=self._y)
        return likelihood.expand_at(objective, self._kernel, theta) + self._prior(theta)

    def _process(self, theta: Array) -> tuple[float, _Process | None]:
        """The cost of these log parameters, and their process unless its matrix is singular."""
        kernel, noise = likelihood.unpack(self._kernel, theta)
        try:
            posterior = Posterior(compiled(kernel + self._level, self._X.shape[1]), noise, self._X, self._y)
        except ConvergenceError:
            return math.inf, None
        deviance = likelihood.factored_deviance(posterior.factor, self._y, posterior.weights)
        return deviance + self._prior(theta).value, (posterior, noise)


def _guess(kernel: Kernel, X: Array, unit: float) -> Kernel:
    """The kernel with lengths and a scale that suit the ranges of X, and targets of this spread."""
    theta, ranges = kernel.theta, extent(X)
    for row in lengths.entries(kernel, X.shape[1]):
        widths = np.linalg.norm(ranges) if row[0] == row[-1] else ranges * math.sqrt(len(row))
        # The shortest of many lengths decides, so each must be longer for the kernel to reach as far.
        theta[row] = np.log(widths / _WIDTH) + math.log(len(set(row))) / 2
    kernel = kernel.with_theta(theta)
    return kernel.rescaled(unit / math.sqrt(float(kernel.diagonal(X).mean())))


def _slice_sample(
    at: Callable[[Array], tuple[float, _Process | None]], peak: Array, precision: Array
) -> list[_Process]:
    """Draws from exp(−cost/2), by elliptical slice sampling (Murray et al., 2010) around its peak."""
    rng, root = np.random.default_rng(0), np.linalg.inv(np.linalg.cholesky(precision)).T
    white, draws, excess = np.zeros(len(peak)), [], at(peak)[0]
    for _ in range(_DRAWS):
        other, limit = rng.normal(size=len(peak)), excess + rng.exponential(2)
        angle = rng.uniform(0, 2 * math.pi)
        low, high = angle - 2 * math.pi, angle
        while True:
            trial = white * math.cos(angle) + other * math.sin(angle)
            cost, process = at(peak + root @ trial)
            if (excess := cost - float(trial @ trial)) <= limit:
                break
            low, high = (angle, high) if angle < 0 else (low, angle)
            angle = rng.uniform(low, high)
        if process is None:
            raise ConvergenceError("the covariance matrix is not positive definite: check the kernel")
        white = trial
        draws.append(process)
    return draws
