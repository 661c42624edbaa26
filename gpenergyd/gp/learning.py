"""ExactGP's learning: a scan of lengths finds the starts, and Newton steps find the peaks."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from gpenergyd.gp import lengths, likelihood
from gpenergyd.gp.compiled import Compiled, compiled
from gpenergyd.gp.kernels import Array, Kernel
from gpenergyd.gp.lengths import Start
from gpenergyd.gp.model import ConvergenceError, Indices, extent, spread, tail_factor
from gpenergyd.gp.newton import Expansion, minimise

_SMALL = 8000  # separations, up to which numpy is done before the call to C is prepared
_TOLERANCE = 2e-4  # in deviance: far less than the data can tell apart
_ROUGH_TOLERANCE = 0.02  # for a descent that only has to find the neighbourhood
_SUBSET = 400  # the points on which the start for twice as many, or more, is found
_CLUMPS = 4
_MARGIN = 0.1  # in deviance for each point: about what a descent gains on a scan's rough values
_HINT = math.log(2)  # a length that is out of proportion by more than this may be meant so
_PATTERN = 4.0  # standard errors by which neighbouring residuals must agree to be no accident
_SETTLED = 0.1  # in ln(noise): if the prior moves the noise by less, the data can do without it
_MIN_NOISE = 1e-5  # as a share of the targets' spread
# On pure noise, learning seldom gains more deviance than this for each parameter, or for each point.
_CHANCE_PER_PARAMETER, _CHANCE_PER_POINT = 1.75, 0.75
_TELLING_POINTS = 20  # on fewer, a true pattern often gains no more than that
_MOSTLY_NOISE = 0.9  # as a share of the targets' spread


def expand(kernel: Kernel, noise: float, X: Array, y: Array) -> Expansion:
    """`likelihood.expand`, in C if the kernel allows and that is quicker."""
    quick = compiled(kernel, X.shape[1]) if X.size * len(X) > _SMALL else kernel
    return (
        quick.expand(noise, X, y) if isinstance(quick, Compiled) else likelihood.expand(kernel, noise, X, y)
    )


class Learning:
    """The search for the most likely kernel and noise of (n, d) points. `on_step` is called at each step."""

    def __init__(self, X: Array, y: Array, max_iter: int, on_step: Callable[[], None]) -> None:
        self._X, self._y, self._max_iter, self._on_step = X, y, max_iter, on_step

    def run(self, kernel: Kernel, noise: float) -> tuple[Kernel, float]:
        """A kernel of the same form, and a noise, that are at least as likely as these."""
        X, y = self._X, self._y
        if len(y) < 2 * _SUBSET:
            best = self._from_scan(kernel, noise)
        else:
            rows = _subset(X)
            best = self._descend(
                *Learning(X[rows], y[rows], self._max_iter, self._on_step).run(kernel, noise)
            )
        for _ in range(X.shape[1]):
            if (better := self._from_residuals(best)) is best:
                break
            best = better
        given = self._at(kernel, noise)
        if given[0] < best[0]:
            best = _better(given, self._descend(kernel, noise))
        return _better(self._tempered(best), given)[1:]

    def _at(self, kernel: Kernel, noise: float) -> Start:
        quick = compiled(kernel, self._X.shape[1])
        try:
            return likelihood.deviance(quick, noise, self._X, self._y), kernel, noise
        except ConvergenceError:
            return math.inf, kernel, noise

    def _tempered(self, best: Start) -> Start:
        """Call most of the variation noise, if the kernel explains no more than it would of pure noise."""
        (cost, kernel, noise), count, unit = best, len(self._y), spread(self._y)
        chance = 2 + min(_CHANCE_PER_PARAMETER * len(kernel.theta), _CHANCE_PER_POINT * count)
        gain = count * (1 + 2 * math.log(unit)) - cost
        if count < _TELLING_POINTS or gain > chance * tail_factor(self._y) or noise > _MOSTLY_NOISE * unit:
            return best
        amplitude = unit * math.sqrt((1 - _MOSTLY_NOISE**2) / float(kernel.diagonal(self._X).mean()))
        return self._at(kernel.rescaled(amplitude), _MOSTLY_NOISE * unit)

    def _from_scan(self, kernel: Kernel, noise: float) -> Start:
        X, y = self._X, self._y
        rows, even = lengths.entries(kernel, X.shape[1]), lengths.in_proportion(kernel, X)
        starts = lengths.scan(even, rows, np.arange(X.shape[1]), X, y, math.inf)
        best = self._descend(*starts[0][1:] if starts else (kernel, noise))
        if kernel.names.count("scale") > 1 or np.any(abs(even.theta - kernel.theta) > _HINT):
            # Parts and axes compete to explain the same variation, and the given values may say which should.
            best = _better(best, self._descend(kernel, noise))
        return self._try(starts[1:2], best)

    def _from_residuals(self, best: Start) -> Start:
        """If neighbours along an axis have like residuals, what passes for noise may be a shorter length."""
        X, y, (_, kernel, noise) = self._X, self._y, best
        if len(y) <= _PATTERN**2 or not len(rows := lengths.entries(kernel, X.shape[1])):
            return best
        residuals = likelihood.solve(likelihood.cholesky(compiled(kernel, X.shape[1]).triangle(X), noise), y)
        in_order = residuals[np.argsort(X, axis=0)]
        agreement = np.einsum("ij,ij->j", in_order[1:], in_order[:-1]) * math.sqrt(len(y))
        if agreement[axis := agreement.argmax()] <= _PATTERN * (residuals @ residuals):
            return best
        row = kernel.theta[rows[:, axis]].argmin()
        starts = lengths.scan(kernel, rows[[row]], np.array([axis]), X, y, 0.0)
        entry = rows[row, axis]
        return self._try(
            [each for each in starts if each[1].theta[entry] < kernel.theta[entry] - lengths.RUNG][:1], best
        )

    def _try(self, starts: list[Start], best: Start) -> Start:
        for cost, kernel, noise in starts:
            if cost < best[0] + _MARGIN * len(self._y):
                best = _better(best, self._descend(kernel, noise))
        return best

    def _expand(self, kernel: Kernel, noise: float) -> Expansion:
        self._on_step()
        return expand(kernel, noise, self._X, self._y)

    def _descend(self, kernel: Kernel, noise: float) -> Start:
        """Climb the likelihood times the noise, and then the likelihood alone if that settles the noise.

        A kernel too short to join two points fits as well as noise does, and claims that there is none.
        """
        start, bounds = likelihood.start_and_bounds(kernel, noise, spread(self._y), _MIN_NOISE)
        known: dict[bytes, Expansion] = {}
        slope, flat = -2 * np.eye(len(start))[-1], np.zeros((len(start),) * 2)

        def plain(theta: Array) -> Expansion:
            if (key := theta.tobytes()) not in known:
                known[key] = likelihood.expand_at(self._expand, kernel, theta)
            return known[key]

        def with_prior(theta: Array) -> Expansion:
            return plain(theta) + Expansion(-2 * theta[-1], slope, flat)

        if not math.isfinite(plain(start).value):
            return math.inf, kernel, noise
        descent = minimise(with_prior, start, bounds, _ROUGH_TOLERANCE, self._max_iter)
        if -np.linalg.solve(descent.metric, slope)[-1] < _SETTLED:
            descent = minimise(plain, descent.theta, bounds, _TOLERANCE, self._max_iter)
        return plain(descent.theta).value, *likelihood.unpack(kernel, descent.theta)


def _better(one: Start, other: Start) -> Start:
    return other if other[0] < one[0] else one


def _subset(X: Array) -> Indices:
    """Rows from all over, which show long lengths, and a few clumps, which show short ones and the noise."""
    scattered = np.random.default_rng(0).choice(len(X), _SUBSET // 2, replace=False)
    distances = (np.square((X - centre) / extent(X)).sum(axis=1) for centre in X[scattered[:_CLUMPS]])
    return np.union1d(scattered, [np.argsort(each)[: _SUBSET // 2 // _CLUMPS] for each in distances])
