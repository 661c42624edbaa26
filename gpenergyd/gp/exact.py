"""The dense Gaussian process: O(n³), and the reference for every other model."""

from __future__ import annotations

import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np

from gpenergyd.gp import likelihood
from gpenergyd.gp.kernels import Array, Kernel
from gpenergyd.gp.model import Model, spread
from gpenergyd.gp.newton import Expansion
from gpenergyd.gp.workers import one_blas_thread

MAX_POINTS = 20_000  # a 3.2 GB matrix
_THREADED_POINTS = 2000  # on fewer points, a second BLAS thread gains nothing
_ENTRIES = 2**14  # entries of the cross-covariance that are made at once, so that they fit the cache


class Posterior:
    """A zero-mean process conditioned on (n, d) points X and targets y. `noise` may differ by point."""

    def __init__(self, kernel: Kernel, noise: float | Array, X: Array, y: Array) -> None:
        self.kernel, self.X = kernel, X
        self.factor = likelihood.cholesky(covariance(kernel, X), noise)
        self.weights = likelihood.solve(self.factor, y)

    def mean(self, X: Array) -> Array:
        return np.concatenate([self.kernel.matrix(part, self.X) @ self.weights for part in _parts(X, self.X)])

    def predict(self, X: Array) -> tuple[Array, Array]:
        """The mean, and the latent variance: that of the process, without noise."""
        means, explained = [], []
        for part in _parts(X, self.X):
            cross = self.kernel.matrix(part, self.X)
            white = likelihood.whiten(self.factor, cross.T)
            means.append(cross @ self.weights)
            explained.append(np.einsum("ij,ij->j", white, white))
        return np.concatenate(means), np.maximum(self.kernel.diagonal(X) - np.concatenate(explained), 0.0)


def _parts(X: Array, others: Array) -> list[Array]:
    rows = max(64, _ENTRIES // len(others))
    return [X[start : start + rows] for start in range(0, len(X), rows)]


def check_size(points: int) -> None:
    if points > MAX_POINTS:
        raise ValueError(
            f"one dense GP takes at most {MAX_POINTS:,} points, not {points:,}: "
            "use PIC or DDM, with a few hundred points to a block or cell"
        )


def covariance(kernel: Kernel, X: Array) -> Array:
    """The upper triangle of kernel(X), which is all that `cholesky` reads, in strips that fit the cache."""
    check_size(len(X))
    matrix = np.zeros((len(X), len(X)))
    for start in range(0, len(X), 64):
        matrix[start : start + 64, start:] = kernel.matrix(X[start : start + 64], X[start:])
    return matrix


def _threads(points: int) -> AbstractContextManager[object]:
    """Limit BLAS to one thread on small matrices, where numpy's and scipy's threads only spin."""
    return one_blas_thread() if points < _THREADED_POINTS else nullcontext()


@dataclass(eq=False, repr=False, kw_only=True)
class ExactGP(Model):
    """Exact inference and maximum likelihood, for up to a few thousand points in any dimension."""

    max_iter: int = 100

    def _fit(self, X: Array, y: Array) -> None:
        check_size(len(X))
        learns = self.optimize and len(X) > 1
        self.n_iter_ = 0
        with _threads(len(X)):
            self.kernel_, self.noise_ = self._learn(X, y) if learns else self._start(X, y)
            self._posterior = posterior = Posterior(self.kernel_, self.noise_, X.copy(), y)
        deviance = likelihood.factored_deviance(posterior.factor, y, posterior.weights)
        self.log_likelihood_ = -0.5 * (deviance + len(y) * math.log(2 * math.pi))

    def _learn(self, X: Array, y: Array) -> tuple[Kernel, float]:
        start = likelihood.best_start(
            partial(likelihood.deviance, X=X, y=y), *self._start(X, y), X, spread(y)
        )

        def objective(kernel: Kernel, noise: float) -> Expansion:
            self.n_iter_ += 1
            return likelihood.expand(kernel, noise, X, y)

        return likelihood.learn(objective, *start, count=len(y), spread=spread(y), max_iter=self.max_iter)

    def _predict(self, X: Array, with_variance: bool) -> tuple[Array, Array | None]:
        with _threads(len(self._posterior.X)):
            if not with_variance:
                return self._posterior.mean(X), None
            mean, latent = self._posterior.predict(X)
        return mean, latent + self.noise_**2
