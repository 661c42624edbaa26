"""The Gaussian process for one dimension, in linear time and memory."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from gpenergyd.gp import _native, cg
from gpenergyd.gp.fast import maximum_likelihood
from gpenergyd.gp.fast.terms import Terms, as_terms, solver_error
from gpenergyd.gp.fast.transform import as_vector, ascending, unsorted
from gpenergyd.gp.kernels import Array
from gpenergyd.gp.model import ConvergenceError, Model, checked_count
from gpenergyd.gp.workers import AnyExecutor, Workers, if_running

_SOLVERS = {"cg": cg.predict, "smoother": _native.smooth}
_CG_RATIO = 300  # the ratio of a kernel's scale to the noise past which CG takes many steps
_NOISE_RANGE = (1e-150, 1e150)  # the range of noise whose square neither underflows nor overflows
_MIN_WINDOW_SAMPLES = 2**14  # so that a window's work outweighs the cost of a call
_MIN_WINDOW_HALOS = 16  # a halo is the kernel's range; neighbouring windows both work on it


class _Window(NamedTuple):
    """Sorted targets, and the samples near enough to affect them."""

    times: Array
    values: Array
    targets: Array


@dataclass(eq=False, repr=False, kw_only=True)
class FastGP(Model):
    """Regression on a line, within 1e-6 of `ExactGP`, for sums of SquaredExponential and Matern kernels.

    With no kernel given it learns a SquaredExponential or, if that takes structure for noise, another form.
    `solver` is "cg", for preconditioned IFGT-CG, "smoother", for a Kalman smoother, or "auto" for whichever
    is faster at each call. An `executor` divides a long series' predictions between its workers.
    """

    max_iter: int = 100
    solver: Literal["auto", "cg", "smoother"] = "auto"
    executor: AnyExecutor = None

    def _take_in(self, X: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
        """Copies in order of time. For a long series this outweighs a forecast, so C does the usual case."""
        if _is_plain(X) and _is_plain(y) and X.size == len(X) == len(y) and y.ndim == 1:
            self._times = self._values = np.empty(0)  # so that a refit reuses memory that is in the cache
            kept = np.empty((2, len(y)))
            self.mean_ = _native.take_in(X, y, self.center, kept)
            if math.isfinite(self.mean_):
                return kept[0, :, None], kept[1]
        points, centred = super()._take_in(X, y)
        if points.shape[1] != 1:
            raise ValueError(f"FastGP is for one dimension, not {points.shape[1]}: use ExactGP, DDM or PIC")
        times, order = ascending(as_vector("X", points))
        return (times.copy()[:, None], centred) if order is None else (times[:, None], centred[order])

    def _fit(self, X: Array, y: Array) -> None:
        if self.solver != "auto" and self.solver not in _SOLVERS:
            raise ValueError(f'solver must be "auto", "cg" or "smoother", not {self.solver!r}')
        checked_count("max_iter", self.max_iter)
        if not math.isfinite(self.mean_):
            raise ValueError("y is too large to centre")
        self._times, self._values = X[:, 0], y
        kernel, noise = self._start(X, y)
        if self.optimize:
            kernel, noise = maximum_likelihood.learn(
                self._times, self._values, kernel, noise, self.max_iter, any_form=self.kernel is None
            )
        if not _NOISE_RANGE[0] < noise < _NOISE_RANGE[1]:
            raise ValueError(f"the variance of a noise of {noise:.3g} is out of range: rescale y")
        self.kernel_, self.noise_ = kernel, noise
        self._terms = as_terms(kernel, noise)
        self._halo = _native.halo(self._terms, len(y))

    def _predict(self, X: Array, with_variance: bool) -> tuple[Array, Array | None]:
        targets, order = ascending(as_vector("X", X))
        whole = _Window(self._times, self._values, targets)
        if self.solver == "auto" and not with_variance and self._suits_cg(len(targets)):
            with suppress(ConvergenceError):
                return unsorted(self._solve(whole, "cg", False)[0], order), None
        rows = self._solve(whole, "cg" if self.solver == "cg" else "smoother", with_variance)
        return unsorted(rows[0], order), unsorted(rows[1], order) * self.noise_**2 if with_variance else None

    def _suits_cg(self, targets: int) -> bool:
        """Whether CG beats the smoother. CG costs more per sample, and less per target."""
        orders, _, ratios = zip(*self._terms, strict=True)
        return 0 in orders and max(ratios) <= _CG_RATIO and 2 * targets >= len(self._times)

    def _solve(self, whole: _Window, solver: str, with_variance: bool) -> Array:
        settings = solver, self._terms, self._halo, with_variance
        executor = if_running(self.executor)
        # Windows keep CG's preconditioner small. The smoother finds its own.
        if executor is None and solver == "smoother":
            return _posterior(whole, *settings)
        return np.hstack(Workers(self._divide(whole), executor).map(_posterior, *settings))

    def _divide(self, whole: _Window) -> list[_Window]:
        times, values, targets = whole
        edges = [times[0]]
        for time in times[_MIN_WINDOW_SAMPLES::_MIN_WINDOW_SAMPLES]:
            if time - edges[-1] > _MIN_WINDOW_HALOS * self._halo:
                edges.append(time)
        windows = []
        for first, end in pairwise(np.unique([0, *targets.searchsorted(edges[1:]), len(targets)])):
            near = cg.within(times, targets[first], targets[end - 1], self._halo)
            windows.append(_Window(times[near], values[near], targets[first:end]))
        return windows


def _is_plain(values: object) -> TypeGuard[Array]:
    """Whether C can read the values as they are."""
    return (
        type(values) is np.ndarray
        and values.dtype == np.float64
        and values.ndim in (1, 2)
        and values.size > 0
        and values.flags.c_contiguous
        and values.flags.aligned
    )


def _posterior(window: _Window, solver: str, terms: Terms, halo: float, with_variance: bool) -> Array:
    """A row of means and, if asked, a row of variances divided by the noise variance."""
    rows = np.empty((1 + with_variance, len(window.targets)))
    variances = rows[1] if with_variance else None
    try:
        _SOLVERS[solver](terms, window.times, window.values, halo, window.targets, rows[0], variances)
    except ArithmeticError as cause:
        raise solver_error(cause, terms) from None
    return rows
