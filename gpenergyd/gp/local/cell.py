"""One cell of a domain decomposition: a local GP, corrected to meet the boundary values at points B.

The correction is δ(x) = φ(x)ᵀu, with a basis function φ_i for each check point and a = k(X, x):
    as published   φ(x) = (k(B, x) / |k(B, x)|) ∘ (k(B, X)·a) / (aᵀa)
    the variant    φ(x) = k(B, x) − k(B, X)·C⁻¹·a, the local posterior covariance, plus a small bump at B
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpenergyd.gp import likelihood
from gpenergyd.gp.kernels import Array, Kernel, Matern
from gpenergyd.gp.local.readings import Readings
from gpenergyd.gp.model import extent

_TINY = 1e-100  # stands in for zero in a divisor
_BUMP_HEIGHT = 0.1  # as a share of the posterior variance: small, so that the covariance still sets the shape
_BUMP_WIDTH = 0.1  # as a share of the cell, so that a bump has faded before the cell's middle


@dataclass(frozen=True)
class Cell:
    """A cell's hyper-parameters, training points, and `checks`: the check points on its edges."""

    kernel: Kernel
    noise: float
    data: Readings
    checks: Array
    published: bool

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "X" in state:  # as the first release pickled it
            state["data"] = Readings.merged(state.pop("X"), state.pop("y"))
        self.__dict__.update(state)


@dataclass(frozen=True)
class BoundaryEstimate:
    """A cell's uncorrected mean at its check points, and the basis functions φ there.

    Where two cells meet, each one's mean is weighted by the other's `uncertainty`: the posterior variance,
    or yᵀC⁻¹y as published.
    """

    mean: Array
    uncertainty: Array
    basis: Array


class _LocalGP:
    def __init__(self, cell: Cell) -> None:
        self.cell = cell
        self._X = cell.data.X
        self.posterior = posterior = cell.data.posterior(cell.kernel, cell.noise)
        self.quadratic_form = max(float(cell.data.y @ posterior.weights), _TINY)
        to_checks = cell.kernel.matrix(self._X, cell.checks)
        self._to_checks = to_checks if cell.published else likelihood.solve(posterior.factor, to_checks)
        explained = np.einsum("ij,ij->j", to_checks, self._to_checks)
        self._posterior_share = np.maximum(1 - explained / cell.kernel.diagonal(cell.checks), 1e-12)

    def _bumps(self, X: Array) -> Array:
        """Bumps at the check points, as shares of the prior covariance.

        A smooth kernel can meet close check points that disagree only by swinging wildly across the cell.
        """
        checks = self.cell.checks
        bumps: Array = Matern(0.5, _BUMP_WIDTH * extent(np.vstack([self._X, checks]))).matrix(X, checks)
        bumps *= _BUMP_HEIGHT * self._posterior_share
        return bumps

    def basis(self, X: Array) -> Array:
        """φ at each point, as a row."""
        to_data, to_checks = (self.cell.kernel.matrix(X, points) for points in (self._X, self.cell.checks))
        if not self.cell.published:
            covariance: Array = to_checks * (1 + self._bumps(X)) - to_data @ self._to_checks
            return covariance
        norms = np.linalg.norm(to_checks, axis=1) * (to_data**2).sum(axis=1)
        # Far from the data both norms underflow, and there is nothing to correct.
        norms[norms <= _TINY * self.cell.kernel.diagonal(X) ** 3] = np.inf
        bases: Array = to_checks * (to_data @ self._to_checks) / norms[:, None]
        return bases


def boundary_estimate(cell: Cell) -> BoundaryEstimate:
    if not len(cell.checks):
        return BoundaryEstimate(np.empty(0), np.empty(0), np.empty((0, 0)))
    local = _LocalGP(cell)
    mean, variance = local.posterior.predict(cell.checks)
    uncertainty = (
        np.full(len(mean), local.quadratic_form) if cell.published else variance + 1e-12 * cell.noise**2
    )
    return BoundaryEstimate(mean, uncertainty, local.basis(cell.checks))


def predict(task: tuple[Cell, Array, Array]) -> tuple[Array, Array]:
    """The mean and the variance of a new observation, given a cell, its coefficients u and queries."""
    cell, coefficients, X = task
    local = _LocalGP(cell)
    mean, variance = local.posterior.predict(X)
    correction = np.concatenate(
        [local.basis(part) @ coefficients for part in np.array_split(X, len(X) // 512 + 1)]
    )
    if cell.published:
        variance += correction**2 / local.quadratic_form
    return mean + correction, variance + cell.noise**2
