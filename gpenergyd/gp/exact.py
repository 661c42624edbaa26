"""The dense Gaussian process: O(n³), and the reference for every other model."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np

from gpenergyd.gp import likelihood
from gpenergyd.gp.compiled import compiled
from gpenergyd.gp.kernels import Array, Kernel
from gpenergyd.gp.kernels.algebra import strips
from gpenergyd.gp.learning import Learning
from gpenergyd.gp.model import Model, checked_count
from gpenergyd.gp.workers import one_blas_thread

MAX_POINTS = 20_000  # a matrix takes 3.2 GB, and learning needs two
_THREADED_POINTS = 2000  # on fewer points, a second BLAS thread gains nothing
_QUERIES = 1024  # predicted between two reports of progress


class Posterior:
    """A zero-mean process conditioned on (n, d) points X and targets y. `noise` may differ by point."""

    def __init__(self, kernel: Kernel, noise: float | Array, X: Array, y: Array) -> None:
        self.kernel, self.X = kernel, X
        self.factor = likelihood.cholesky(covariance(kernel, X), noise)
        self.weights = likelihood.solve(self.factor, y)

    def mean(self, X: Array) -> Array:
        return np.concatenate(
            [self.kernel.matrix(X[rows], self.X) @ self.weights for rows in strips(len(X), self.X)]
        )

    def predict(self, X: Array) -> tuple[Array, Array]:
        """The mean, and the latent variance: that of the process, without noise."""
        means, explained = [], []
        for rows in strips(len(X), self.X):
            cross = self.kernel.matrix(X[rows], self.X)
            white = likelihood.whiten(self.factor, cross.T)
            means.append(cross @ self.weights)
            explained.append(np.einsum("ij,ij->j", white, white))
        return np.concatenate(means), np.maximum(self.kernel.diagonal(X) - np.concatenate(explained), 0.0)


def check_size(points: int) -> None:
    if points > MAX_POINTS:
        raise ValueError(
            f"one dense GP takes at most {MAX_POINTS:,} points, not {points:,}: "
            "use PIC or DDM, with a few hundred points to a block or cell"
        )


def covariance(kernel: Kernel, X: Array) -> Array:
    """The kernel's `triangle`, unless that is too large."""
    check_size(len(X))
    return kernel.triangle(X)


def _threads(points: int) -> AbstractContextManager[object]:
    """Limit BLAS to one thread on small matrices, where numpy's and scipy's threads only spin."""
    return one_blas_thread() if points < _THREADED_POINTS else nullcontext()


@dataclass(eq=False, repr=False, kw_only=True)
class ExactGP(Model):
    """Exact inference and maximum likelihood, for up to a few thousand points in any dimension.

    `progress` takes the stage ("learning", "fitting" or "predicting"), the steps done and their total.
    """

    max_iter: int = 100
    progress: Callable[[str, int, int], None] | None = None

    def _fit(self, X: Array, y: Array) -> None:
        check_size(len(X))
        checked_count("max_iter", self.max_iter)
        self.kernel_, self.noise_ = self._start(X, y)
        self.n_iter_ = 0
        with _threads(len(X)):
            if self.optimize and len(X) > 1:
                self.kernel_, self.noise_ = Learning(X, y, self.max_iter, self._step).run(
                    self.kernel_, self.noise_
                )
            self._report("fitting", 0, 1)
            self._posterior = posterior = Posterior(
                compiled(self.kernel_, X.shape[1]), self.noise_, X.copy(), y
            )
        deviance = likelihood.factored_deviance(posterior.factor, y, posterior.weights)
        self.log_likelihood_ = -0.5 * (deviance + len(y) * math.log(2 * math.pi))

    def _step(self) -> None:
        # Each descent may take max_iter steps, and how many descents there will be is not known.
        self._report("learning", self.n_iter_, (self.n_iter_ // self.max_iter + 1) * self.max_iter)
        self.n_iter_ += 1

    def _report(self, stage: str, done: int, total: int) -> None:
        if self.progress:
            self.progress(stage, done, total)

    def _predict(self, X: Array, with_variance: bool) -> tuple[Array, Array | None]:
        with _threads(len(self._posterior.X)):
            if not with_variance:
                return self._posterior.mean(X), None
            moments = np.empty((2, len(X)))
            for first in range(0, len(X), _QUERIES):
                self._report("predicting", first, len(X))
                moments[:, first : first + _QUERIES] = self._posterior.predict(X[first : first + _QUERIES])
        return moments[0], moments[1] + self.noise_**2
