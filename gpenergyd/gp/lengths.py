"""Where a kernel's lengths lie among its log parameters, and a search along them for places to start."""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from gpenergyd.gp import likelihood
from gpenergyd.gp.compiled import compiled
from gpenergyd.gp.kernels import Array, Kernel
from gpenergyd.gp.model import ConvergenceError, Indices, extent

Start = tuple[float, Kernel, float]
"""A deviance, and the kernel and noise that have it."""

RUNG = math.log(2)  # between the lengths that are tried: a cycle is likely over about this range
_MOST_RUNGS = 52  # the bits of a float: one stray point can make the width that many times the spacing
_RATIOS = 0.25 ** np.arange(9)  # of the noise to the kernel's scale
_PROBES = 64  # the points whose nearest neighbours show the spacing


def entries(kernel: Kernel, dimensions: int) -> Indices:
    """For each part of the kernel that has a length, a row: the entry of `theta` that serves each axis."""
    moved = np.flatnonzero(kernel.rescaled(distance=2).theta != kernel.theta)
    runs = np.split(moved, np.flatnonzero(np.diff(moved) > 1) + 1)
    rows = [row for run in runs for row in ([run] if len(run) == dimensions else run.repeat(dimensions))]
    return np.hstack([moved[:0], *rows]).reshape(-1, dimensions)


def in_proportion(kernel: Kernel, X: Array) -> Kernel:
    """The kernel with lengths that are the same share of each axis' range, where it has one for each."""
    theta, ranges = kernel.theta, np.log(extent(X))
    for row in entries(kernel, X.shape[1]):
        if row[0] != row[-1]:
            theta[row] = ranges + np.mean(theta[row] - ranges)
    return kernel.with_theta(theta)


def scan(kernel: Kernel, rows: Indices, axes: Indices, X: Array, y: Array, most: float) -> list[Start]:
    """Stretch the lengths in these `rows` and `axes` of `entries`, from the data's width down to its spacing.

    Each length gets the scale and noise that suit it. Returns those that beat both neighbours, best first.
    Stretches whose logarithm is over `most` are left out.
    """
    theta, direction, shifts = kernel.theta, np.zeros(len(kernel.theta)), [0.0]
    if len(rows):
        direction[rows[:, axes]] = 1
        shifts = _shifts(X[:, axes] / np.exp(theta[rows[:, axes]].min(axis=0)))
    ladder, ratio = [], 1
    for shift in (each for each in shifts if each <= most):
        start, ratio = _with_best_scales(kernel.with_theta(theta + shift * direction), ratio, X, y)
        ladder.append(start)
    costs = [math.inf, *(start[0] for start in ladder), math.inf]
    dips = [start for i, start in enumerate(ladder) if costs[i] > start[0] <= costs[i + 2]]
    return sorted(dips, key=lambda start: start[0])


def _shifts(points: Array) -> list[float]:
    """The logarithms of the lengths to try, longest first, in the unit of these points."""
    probes = points[:: math.ceil(len(points) / _PROBES)]
    distances = np.sqrt(sum(np.subtract.outer(*axis) ** 2 for axis in zip(probes.T, points.T, strict=True)))
    if not 0 < distances.max() < math.inf:
        return [0.0]
    longest = math.log(distances.max())
    nearest = np.sort(np.where(distances > 0, distances, np.inf).min(axis=1))
    rungs = round((longest - math.log(nearest[len(nearest) // 2])) / RUNG) + 1
    return [longest - rung * RUNG for rung in range(min(max(rungs, 3), _MOST_RUNGS))]


def _with_best_scales(kernel: Kernel, ratio: int, X: Array, y: Array) -> tuple[Start, int]:
    """Walk downhill from this index of `_RATIOS`. For each ratio, the best scale has a closed form."""
    matrix = compiled(kernel, X.shape[1]).triangle(X)
    variance = float(matrix.trace()) / len(y)

    @cache
    def profile(index: int) -> tuple[float, float]:
        if not 0 <= index < len(_RATIOS):
            return math.inf, 1.0
        try:
            factor = likelihood.cholesky(matrix.copy(), _RATIOS[index] * math.sqrt(variance))
        except ConvergenceError:
            return math.inf, 1.0
        white = likelihood.whiten(factor, y)
        square = float(white @ white) / len(y) or 1.0
        return len(y) * (1 + math.log(square)) + 2 * float(np.log(factor.diagonal()).sum()), math.sqrt(square)

    first = ratio
    for step in (-1, 1):
        while (step < 0 or ratio >= first) and profile(ratio + step)[0] < profile(ratio)[0]:
            ratio += step
    cost, amplitude = profile(ratio)
    return (cost, kernel.rescaled(amplitude), amplitude * _RATIOS[ratio] * math.sqrt(variance)), ratio
