"""The training data, with the readings at one point merged, so that a few points cannot fill a block."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np

from gpenergyd.gp.compiled import compiled
from gpenergyd.gp.exact import Posterior
from gpenergyd.gp.kernels import Array, Kernel
from gpenergyd.gp.local.partition import Neighbours, units
from gpenergyd.gp.model import Indices

_PROBES = 8  # the points at which a neighbourhood's size is tried
_WORTH_DOUBLING = 0.05  # the fall in the log of a prediction's variance: 2.5% of its error


@dataclass(frozen=True)
class Readings:
    """Distinct points, with the mean, the number and the first of the centred targets at each."""

    X: Array
    y: Array
    counts: Indices
    first: Array

    @staticmethod
    def merged(X: Array, y: Array) -> Readings:
        order = np.lexsort(X.T)
        X, y = X[order], y[order]
        starts = np.flatnonzero(np.append(True, (X[1:] != X[:-1]).any(axis=1)))
        counts = np.diff(starts, append=len(X))
        return Readings(X[starts], np.add.reduceat(y, starts) / counts, counts, y[starts])

    @staticmethod
    def unmerged(X: Array, y: Array) -> Readings:
        return Readings(X, y, np.ones(len(y), np.intp), y)

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: Indices) -> Readings:
        return Readings(self.X[rows], self.y[rows], self.counts[rows], self.first[rows])

    def noises(self, noise: float) -> Array:
        """The standard deviation of each mean, given that of one reading."""
        return np.sqrt(noise**2 / self.counts)

    def posterior(self, kernel: Kernel, noise: float) -> Posterior:
        return Posterior(kernel, self.noises(noise), self.X, self.y)

    def predict(self, kernel: Kernel, noise: float, X: Array) -> tuple[Array, Array]:
        """The exact GP's mean, and its variance of a new observation."""
        mean, latent = self.posterior(kernel, noise).predict(X)
        return mean, latent + noise**2

    def enough_neighbours(self, kernel: Kernel, noise: float, least: int, most: int) -> int:
        """`least`, doubled for as long as that sharpens predictions, as it does in many dimensions."""
        probes = self.X[np.random.default_rng(0).choice(len(self), _PROBES)]
        nearest = Neighbours(self.X, units(kernel, self.X)).nearest(probes, most + 1)
        quick = compiled(kernel, self.X.shape[1])

        @cache
        def log_variance(size: int) -> float:
            left_out = (self[rows[1 : size + 1]].predict(quick, noise, self.X[rows[:1]]) for rows in nearest)
            return float(np.mean([np.log(variance) for _, variance in left_out]))

        size = least
        while (
            size < min(most, len(self) - 1) and log_variance(size) - log_variance(2 * size) > _WORTH_DOUBLING
        ):
            size *= 2
        return size
