"""Evaluating sums of Matérn and squared-exponential terms in C, with no temporary matrices."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import block_diag, lapack

from gpenergyd.gp import _native, likelihood
from gpenergyd.gp.kernels import Array, Kernel, Matern, SquaredExponential
from gpenergyd.gp.kernels.tilted import TiltedMatern
from gpenergyd.gp.newton import Expansion


def _axes(term: Any, dimensions: int) -> Array:
    """The matrix that takes a separation to coordinates in which the term is isotropic, with length 1."""
    tilted = isinstance(term, TiltedMatern)
    turn = (
        np.sqrt([[0.5 / term.tilt], [0.5 * term.tilt]]) * [[1, 1], [1, -1]] if tilted else np.eye(dimensions)
    )
    axes: Array = turn / term.length
    return axes


def _jacobian(term: Any, dimensions: int) -> Array:
    """A row for each log parameter: its derivative, as a combination of the matrices of csrc/scattered.h."""
    if isinstance(term, TiltedMatern):
        mixed = (term.tilt + 1 / term.tilt) / 2
        return np.array([[0.5, 0.5, mixed, 0], [0.5, 0.5, -mixed, 0], [0, 0, 0, 2], [0.5, -0.5, 0, 0]])
    rows = np.eye(dimensions + 2)
    lengths = rows[:dimensions] if np.size(term.length) > 1 else rows[:dimensions].sum(axis=0)
    return np.vstack([lengths, 2 * rows[-1]])


class Compiled(Kernel):
    """A kernel's equal, for points of so many dimensions. Make one with `compiled`."""

    stationary = True

    def __init__(self, kernel: Kernel, dimensions: int) -> None:
        super().__init__()
        terms: Any = kernel.terms
        self._terms = tuple((int(getattr(term, "nu", -0.5) + 0.5), 1.0, term.scale) for term in terms)
        self._axes = np.array([_axes(term, dimensions) for term in terms])
        self._plain, self._variance = kernel, sum(term.scale**2 for term in terms)

    @cached_property
    def _jacobian(self) -> Array:
        jacobian: Array = block_diag(*(_jacobian(term, len(self._axes[0])) for term in self._plain.terms))
        return jacobian

    def _coordinates(self, X: Array, origin: Array) -> Array:
        # Measuring from one of the points keeps the digits of large coordinates.
        return self._axes @ (X - origin).T

    def matrix(self, X: Array, Z: Array) -> Array:
        out = np.zeros((len(X), len(Z)))
        if out.size:
            left, right = self._coordinates(X, Z[0]), self._coordinates(Z, Z[0])
            _native.add_covariances(self._terms, left, right, False, out)
        return out

    def diagonal(self, X: Any) -> Array:
        return np.full(len(X), self._variance)

    def triangle(self, X: Array) -> Array:
        """The upper triangle of the matrix."""
        out, points = np.zeros((len(X), len(X))), self._coordinates(X, X[0])
        _native.add_covariances(self._terms, points, points, True, out)
        return out

    def expand(self, noise: float, X: Array, y: Array) -> Expansion:
        """The same as `likelihood.expand`."""
        factor = likelihood.cholesky(self.triangle(X), noise)
        weights = likelihood.solve(factor, y)
        inverse = lapack.dpotri(factor, lower=True)[0].T
        traces, products = self.contractions(X, inverse, weights)
        traces = np.append(traces, 2 * noise**2 * inverse.trace())
        products = np.vstack([products, 2 * noise**2 * weights])
        white = likelihood.whiten(factor, products.T)
        value = likelihood.factored_deviance(factor, y, weights)
        return Expansion(value, traces - products @ weights, white.T @ white)

    def contractions(self, X: Array, inverse: Array, weights: Array) -> tuple[Array, Array]:
        """tr(inverse·∂K) and ∂K·weights, by each log parameter. Reads the upper triangle of `inverse`."""
        traces = np.zeros(self._jacobian.shape[1])
        products = np.zeros((len(traces), len(X)))
        _native.add_derivatives(self._terms, self._coordinates(X, X[0]), inverse, weights, products, traces)
        return self._jacobian @ traces, self._jacobian @ products


def compiled(kernel: Kernel, dimensions: int) -> Kernel:
    """The kernel in its `Compiled` form, if it has one."""
    terms: Any = kernel.terms
    suits = len(terms) <= _native.MAX_TERMS and all(
        type(term) in (SquaredExponential, Matern, TiltedMatern) and np.size(term.length) in (1, dimensions)
        for term in terms
    )
    return Compiled(kernel, dimensions) if suits else kernel
