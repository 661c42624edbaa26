"""Learning the one kernel that all experts share: the caller's, or a seasonal one with its periods."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpenergyd.gp import likelihood
from gpenergyd.gp.compiled import Compiled, compiled
from gpenergyd.gp.kernels import Array, Kernel
from gpenergyd.gp.learning import Learning
from gpenergyd.gp.model import ConvergenceError, tail_factor
from gpenergyd.gp.seasonal import seasons
from gpenergyd.gp.seasonal.admm import Problem
from gpenergyd.gp.seasonal.experts import Expert
from gpenergyd.gp.seasonal.seasons import Periods
from gpenergyd.gp.workers import Workers, one_blas_thread

Solver = Callable[[Workers[Expert], Problem], tuple[Array, int]]

_UNUSUAL_PERIOD_PENALTY = 3.0  # the deviance by which measured periods must beat a day or a whole number
_ROUGH_TOLERANCE = 0.05  # in deviance, for the default kernel: a smaller gain does not show in a forecast
_FINE_TOLERANCE = 1e-7  # in deviance, for the caller's kernel, whose values should match ExactGP's
_ROUGH_POINTS = 1000  # beyond these the rough tolerance grows with the series, as the deviance does
_HASTY = 10  # times the rough tolerance, for a fit that is only compared with another
_EVIDENCE = 12.0  # the deviance that a period must gain: by chance, fewer than 1 in 500 do
_LATEST, _LATEST_STEPS = 256, 30  # the points and Newton steps of a dense search that stays quick
_STRETCHES = (1, 0.2, 0.03, 5, 30, 1e3, 1e-3)  # of the caller's lengths, which may be in another unit
_CHANCE = 6.0  # the deviance that a kernel's length and scale seldom gain on pure noise
_MAX_GROWTH = 20  # the factor by which a scale of the default kernel may grow from its start
_MIN_NOISE = 1e-3  # under the default kernel, as a share of the unit
_ROUNDING = 1e-6  # the least learned noise, as a share of the prior standard deviation


class Fit(NamedTuple):
    kernel: Kernel
    noise: float


class Consensus:
    """Learning by the experts that share the sorted points X, and the targets y of spread `unit`."""

    def __init__(
        self, experts: Workers[Expert], X: Array, y: Array, unit: float, solver: Solver, max_iter: int
    ) -> None:
        self._experts, self._X, self._y, self._unit = experts, X, y, unit
        self._solver, self._max_iter = solver, max_iter
        self.rounds = 0

    def deviance(self, kernel: Kernel, noise: float) -> float:
        try:
            return sum(self._experts.map(_deviance, kernel, noise))
        except ConvergenceError:
            return math.inf

    def given(self, kernel: Kernel, noise: float) -> Fit:
        """Maximum likelihood for the caller's kernel, from two starts."""
        # From a length far below the spacing, or a scale in the wrong unit, the gradient leads nowhere.
        amplitude = self._unit / math.sqrt(float(kernel.diagonal(self._X[:100]).mean()))
        rescaled = (Fit(kernel.rescaled(amplitude, far), 0.3 * self._unit) for far in _STRETCHES)
        first = self._best(Fit(kernel, noise), *rescaled)
        in_c = isinstance(compiled(kernel, self._X.shape[1]), Compiled)
        if len(kernel.terms) > 1 and kernel.stationary and not in_c:
            # A dense search would take ten times as long as all the rest.
            # Terms compete to explain the same variation, and one that starts too smooth tends to die out.
            theta = first.kernel.theta - math.log(4) * np.equal(kernel.names, "length")
            second = Fit(kernel.with_theta(theta), first.noise)
        else:
            second = self._from_latest(kernel, noise)
        fits = [
            self._solve(kernel, *likelihood.start_and_bounds(*each, self._unit), 0.0, _FINE_TOLERANCE)
            for each in (first, second)
        ]
        best = self._best(*fits)
        # On pure noise, a kernel too short to join two points fits as well, and claims that there is none.
        white, chance = len(self._y) * (1 + 2 * math.log(self._unit)), _CHANCE * tail_factor(self._y)
        if self.deviance(*best) > white - chance and self.deviance(*second) < white + chance:
            return self._best(second, Fit(kernel, noise))
        return best

    def _best(self, *fits: Fit) -> Fit:
        return min(fits, key=lambda fit: self.deviance(*fit))

    def _from_latest(self, kernel: Kernel, noise: float) -> Fit:
        """What an exact GP learns from the latest points: it finds short lengths that a descent misses."""
        X, y = self._X[-_LATEST:], self._y[-_LATEST:]
        if len(y) < 2:
            return Fit(kernel, noise)
        with one_blas_thread():
            return Fit(*Learning(X, y - y.mean(), _LATEST_STEPS, lambda: None).run(kernel, noise))

    def likeliest(self, choices: list[Periods], start: Callable[[Periods], Fit]) -> Periods:
        """The best of `seasons.likely_periods`, judged before any learning."""
        if len(choices) == 1:
            return choices[0]
        costs = [self.deviance(*start(periods)) for periods in choices]
        return choices[int(np.argmin(costs + _UNUSUAL_PERIOD_PENALTY * np.minimum(np.arange(len(costs)), 2)))]

    def seasonal(self, kernel: Kernel, noise: float, roughness: float = 1.0) -> Fit:
        """Learn a seasonal kernel, which has more parameters than a short series can settle.

        So each has a log-normal prior around its start, and rough convergence is enough.
        """
        start, bounds = likelihood.start_and_bounds(kernel, noise, self._unit)
        # Data without noise would otherwise drive the matrix to singularity.
        scales = np.equal([*kernel.names, "noise"], "scale")
        bounds[1, scales] = start[scales] + math.log(_MAX_GROWTH)
        bounds[0, -1] = min(start[-1], math.log(_MIN_NOISE * self._unit))
        tolerance = roughness * _ROUGH_TOLERANCE * max(1, len(self._X) / _ROUGH_POINTS)
        return self._solve(kernel, start, bounds, 1, tolerance)

    def confirmed(
        self, periods: Periods, usual: Periods, fit: Fit, start: Callable[[Periods], Fit]
    ) -> tuple[Periods, Fit]:
        """The periods without which `fit` is clearly worse. If there are none, a fit without them too.

        Beside one that is confirmed, the others keep their terms: a faint week still helps a forecast.
        """
        if not periods:
            return periods, fit
        deviance, kept = self.deviance(*fit), periods
        for period in reversed(periods):
            # A period that was searched for is the best of about as many tries as there are points.
            least = deviance + _EVIDENCE + (period not in usual) * 2 * math.log(len(self._X))
            rest = tuple(other for other in kept if other != period)
            if not rest:
                plain = self.seasonal(*start(()))
                return ((), plain) if self.deviance(*plain) < least else (kept, fit)
            without = Fit(seasons.with_only(fit.kernel, periods, rest), fit.noise)
            cost = self.deviance(*without)
            if any(seasons.is_multiple(longer, period) for longer in rest):
                # The longer one's term holds this period too, so that has to be learned afresh.
                cost = self.deviance(*self.seasonal(*start(rest), _HASTY)) if cost < least else cost
            elif cost >= least:
                cost = self.deviance(*self.seasonal(*without, _HASTY))
            if cost < least:
                deviance, kept = cost, rest
        return kept, fit

    def _solve(self, kernel: Kernel, start: Array, bounds: Array, prior: float, tolerance: float) -> Fit:
        curvature = prior * np.eye(len(start)) / len(self._experts)
        problem = Problem(kernel, start, bounds, curvature, tolerance, self._max_iter)
        theta, rounds = self._solver(self._experts, problem)
        self.rounds += rounds
        kernel, noise = likelihood.unpack(kernel, theta)
        # On data without noise, learning ends where a matrix only just factors, and predicting enlarges it.
        return Fit(kernel, max(noise, _ROUNDING * math.sqrt(kernel.diagonal(self._X[[0, -1]]).max())))


def _deviance(expert: Expert, kernel: Kernel, noise: float) -> float:
    return expert.deviance(kernel, noise)
