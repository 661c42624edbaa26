"""Solves by IFGT-CG: preconditioned conjugate gradients, each product a fast Gauss transform."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from gpenergyd.gp import _native
from gpenergyd.gp.fast.terms import Terms, as_terms, solver_error
from gpenergyd.gp.kernels import Array, Kernel
from gpenergyd.gp.model import checked_floats


def solve(kernel: Kernel, noise: float, times: ArrayLike, b: ArrayLike) -> Array:
    """C⁻¹·b at ascending times, where C = K + noise²·I. Each row of a 2-D b is solved for."""
    t, rows = (
        np.ascontiguousarray(checked_floats("times", times)),
        np.ascontiguousarray(checked_floats("b", b)),
    )
    if rows.shape[-1:] != t.shape or not t.size:
        raise ValueError(f"b of shape {rows.shape} does not match times of shape {t.shape}")
    if not _native.is_sorted(t):
        raise ValueError("times must be in ascending order")
    return _solve(as_terms(kernel, noise), t, rows) / noise**2


def forecast_weights(kernel: Kernel, noise: float, count: int, ahead: float = 1.0) -> tuple[Array, float]:
    """Weights for the last `count` samples of a unit grid, oldest first, and the variance of their forecast.

    The forecast is weights·y, for centred y. Neither result depends on y.
    """
    if not math.isfinite(ahead):
        raise ValueError(f"ahead must be a finite number of steps, not {ahead!r}")
    weights, variance = _weights(as_terms(kernel, noise), np.arange(1.0 - count, 1.0), ahead)
    return weights, variance * noise**2


def predict(
    terms: Terms,
    times: Array,
    values: Array,
    halo: float,
    targets: Array,
    means: Array,
    variances: Array | None,
) -> None:
    """Write the posterior at sorted targets: one solve for all the means, and one for each variance."""
    near = within(times, targets[0], targets[-1], halo)
    means[:] = 0.0
    if near.start < near.stop:
        _native.multiply(terms, times[near], _solve(terms, times[near], values[near]), targets, means)
    if variances is not None:
        variances[:] = [_weights(terms, times[within(times, t, t, halo)], t)[1] for t in targets]


def within(times: Array, first: float, last: float, halo: float) -> slice:
    """The slice of sorted times that lie within `halo` of the targets from `first` to `last`."""
    return slice(times.searchsorted(first - halo), times.searchsorted(last + halo, "right"))


def _weights(terms: Terms, times: Array, target: float) -> tuple[Array, float]:
    """C⁻¹·k*, and the variance at the target divided by the noise variance."""
    prior, cross = sum(scale * scale for _, _, scale in terms), np.empty(len(times))
    _native.multiply(terms, np.array([target], dtype=np.float64), np.ones(1), times, cross)
    weights = _solve(terms, times, cross) if len(times) else cross
    return weights, 1 + max(prior - float(weights @ cross), 0.0)


def _solve(terms: Terms, times: Array, b: Array) -> Array:
    x = np.empty_like(b)
    try:
        _native.solve(terms, times, b, x)
    except ArithmeticError as cause:
        raise solver_error(cause, terms) from None
    return x
