"""One cell of a domain decomposition: a local GP, bent to meet agreed values at its check points B.

The bend is δ(x) = φ(x)ᵀu, with one basis function φ_i a check point and a = k(X, x):
    as published   φ(x) = (k(B, x) / |k(B, x)|) ∘ (k(B, X)·a) / (aᵀa)
    the variant    φ(x) = k(B, x) − k(B, X)·C⁻¹·a, the local posterior covariance, plus a small bump at B
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpenergyd.gp import likelihood
from gpenergyd.gp.exact import Posterior
from gpenergyd.gp.kernels import Array, Kernel, Matern
from gpenergyd.gp.model import extent

_TINY = 1e-100
_CROWDED = 1000
_BUMP_HEIGHT = 0.1  # of the posterior variance
_BUMP_WIDTH = 0.1  # of the cell


@dataclass(frozen=True)
class Cell:
    kernel: Kernel
    noise: float
    X: Array
    y: Array
    checks: Array
    published: bool


@dataclass(frozen=True)
class Opinion:
    """What a cell alone says at its check points. A neighbour's mean is weighted by this cell's `doubt`."""

    mean: Array
    doubt: Array
    basis: Array


def _without_repeats(cell: Cell) -> tuple[Array, Array, Array | float]:
    """Points, targets and noise. No mesh can divide one place, but its mean can stand for its readings."""
    if len(cell.X) <= _CROWDED:
        return cell.X, cell.y, cell.noise
    places, place_of, counts = np.unique(cell.X, axis=0, return_inverse=True, return_counts=True)
    return places, np.bincount(place_of.ravel(), cell.y) / counts, cell.noise / np.sqrt(counts)


class _Local:
    def __init__(self, cell: Cell) -> None:
        self.cell = cell
        self._X, y, noise = _without_repeats(cell)
        self.posterior = posterior = Posterior(cell.kernel, noise, self._X, y)
        self.energy = max(float(y @ posterior.weights), _TINY)
        to_checks = cell.kernel.matrix(self._X, cell.checks)
        self._to_checks = to_checks if cell.published else likelihood.solve(posterior.factor, to_checks)
        explained = np.einsum("ij,ij->j", to_checks, self._to_checks)
        self._unexplained = np.maximum(1 - explained / cell.kernel.diagonal(cell.checks), 1e-12)

    def _bumps(self, X: Array) -> Array:
        """Peaks at the check points, as shares of the prior covariance.

        A smooth kernel can meet close check points that disagree only by swinging wildly across the cell.
        """
        checks = self.cell.checks
        bumps: Array = Matern(0.5, _BUMP_WIDTH * extent(np.vstack([self._X, checks]))).matrix(X, checks)
        bumps *= _BUMP_HEIGHT * self._unexplained
        return bumps

    def basis(self, X: Array) -> Array:
        """φ at each point, as a row."""
        to_data, to_checks = (self.cell.kernel.matrix(X, points) for points in (self._X, self.cell.checks))
        if not self.cell.published:
            covariance: Array = to_checks * (1 + self._bumps(X)) - to_data @ self._to_checks
            return covariance
        norms = np.linalg.norm(to_checks, axis=1) * (to_data**2).sum(axis=1)
        # Far from the data both norms underflow, and there is nothing to bend.
        norms[norms <= _TINY * self.cell.kernel.diagonal(X) ** 3] = np.inf
        bases: Array = to_checks * (to_data @ self._to_checks) / norms[:, None]
        return bases


def opinion(cell: Cell) -> Opinion:
    if not len(cell.checks):
        return Opinion(np.empty(0), np.empty(0), np.empty((0, 0)))
    local = _Local(cell)
    mean, variance = local.posterior.predict(cell.checks)
    doubt = np.full(len(mean), local.energy) if cell.published else variance + 1e-12 * cell.noise**2
    return Opinion(mean, doubt, local.basis(cell.checks))


def predict(task: tuple[Cell, Array, Array]) -> tuple[Array, Array]:
    """The mean and the variance of a new observation, from a cell, its u and points within it."""
    cell, coefficients, X = task
    local = _Local(cell)
    mean, variance = local.posterior.predict(X)
    bend = np.concatenate([local.basis(part) @ coefficients for part in np.array_split(X, len(X) // 512 + 1)])
    if cell.published:
        variance += bend**2 / local.energy
    return mean + bend, variance + cell.noise**2
