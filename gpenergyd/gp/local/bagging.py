"""Bagging for Gaussian processes (Chen and Ren, 2009)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpenergyd.gp import fusion
from gpenergyd.gp.exact import Posterior
from gpenergyd.gp.kernels import Array, Kernel
from gpenergyd.gp.local.base import LocalModel, in_row_order
from gpenergyd.gp.local.compiled import compiled
from gpenergyd.gp.local.composite_likelihood import Subset
from gpenergyd.gp.local.partition import Regions
from gpenergyd.gp.model import Indices, checked_count

_POOL_FACTOR = 2  # a region's points over a bag's: bags then differ, yet each is dense enough to be accurate


def _predict_task(task: tuple[tuple[Kernel, float], Subset, Array]) -> tuple[Array, Array]:
    (kernel, noise), block, X = task
    mean, latent = Posterior(compiled(kernel, X.shape[1]), noise, *block).predict(X)
    return mean, latent + noise**2


@dataclass(eq=False, repr=False, kw_only=True)
class BaggedGP(LocalModel):
    """The average of exact GPs on random samples of the data. For any dimension.

    bags, size: K samples of M points.
    pool: the data is cut into regions of about so many points, each with bags of its own; by default
        twice `size`. With len(X) every bag is drawn from all the data, as published.
    replace: draw with replacement, as the bootstrap does.
    weighted: weight the bags by their precision at each point, rather than equally.
    shared: one set of hyper-parameters, or with False each bag's own.
    See `LocalModel` for the other settings.
    """

    bags: int = 8
    size: int = 300
    pool: int | None = None
    replace: bool = True
    weighted: bool = True
    shared: bool = True

    def _check(self, X: Array) -> None:
        checked_count("bags", self.bags)
        checked_count("size", self.size)
        if self.pool is not None:
            checked_count("pool", self.pool)

    def _condition(self, X: Array, y: Array, rng: np.random.Generator) -> None:
        self._regions = Regions(X, self._units(X), self.pool or _POOL_FACTOR * self.size)
        draws = [self._draw(pool, rng) for pool in self._regions.members for _ in range(self.bags)]
        blocks = [(X[rows], y[rows]) for rows in draws]
        self.parameters_ = self._own_parameters(blocks, y, self.shared)
        self._bags = list(zip(self.parameters_, blocks, strict=True))

    def _draw(self, pool: Indices, rng: np.random.Generator) -> Indices:
        # A point drawn twice counts once: as two equal readings it would argue that there is no noise.
        return np.unique(rng.choice(pool, min(self.size, len(pool)), self.replace))

    def _moments(self, X: Array) -> tuple[Array, Array]:
        groups, count = self._regions.assign(X), len(self._bags) // len(self._regions.members)
        queries = {region: X[rows] for region, rows in groups.items()}
        tasks = [
            (*self._bags[region * count + bag], queries[region]) for region in groups for bag in range(count)
        ]
        answers = self._each("predicting", _predict_task, tasks)
        by_bag = [in_row_order(list(groups.values()), answers[bag::count]) for bag in range(count)]
        means, variances = np.stack(by_bag, axis=1)
        return fusion.mixture(
            means, variances, fusion.precision_weights(variances) if self.weighted else None
        )
