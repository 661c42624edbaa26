"""Bagging for Gaussian processes (Chen and Ren, 2009)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpenergyd.gp import fusion
from gpenergyd.gp.compiled import compiled
from gpenergyd.gp.kernels import Array
from gpenergyd.gp.local.base import LocalModel, in_row_order
from gpenergyd.gp.local.composite_likelihood import Guess
from gpenergyd.gp.local.partition import Regions
from gpenergyd.gp.local.readings import Readings
from gpenergyd.gp.model import Indices, checked_count


def _predict_task(task: tuple[Guess, Readings, Array]) -> tuple[Array, Array]:
    (kernel, noise), bag, X = task
    return bag.predict(compiled(kernel, X.shape[1]), noise, X)


@dataclass(eq=False, repr=False, kw_only=True)
class BaggedGP(LocalModel):
    """The average of exact GPs on random samples of the data. For any dimension.

    bags, size: K samples of M points; by default 400, or up to 1,600 where more points would help.
    pool: the data is cut into regions of about so many points, each with bags of its own; by default
        `size`. With len(X) every bag is drawn from all the data, as published.
    replace: draw with replacement, as the bootstrap does.
    weighted: weight the bags by their precision at each point, rather than equally.
    shared: one set of hyper-parameters, or with False each bag's own.
    See `LocalModel` for the other settings.
    """

    bags: int = 8
    size: int | None = None
    pool: int | None = None
    replace: bool = True
    weighted: bool = True
    shared: bool = True

    def _check(self, X: Array) -> None:
        checked_count("bags", self.bags)
        for name in ("size", "pool"):
            if getattr(self, name) is not None:
                checked_count(name, getattr(self, name))

    def _condition(self, data: Readings, rng: np.random.Generator) -> None:
        size = self.size or 2 * data.enough_neighbours(self.kernel_, self.noise_, 200, 800)
        self._regions = Regions(data.X, self._units(data.X), self.pool or size)
        blocks = [
            data[self._draw(pool, size, rng)] for pool in self._regions.members for _ in range(self.bags)
        ]
        self.parameters_ = self._own_parameters(blocks, data, self.shared)
        self._bags = list(zip(self.parameters_, blocks, strict=True))

    def _draw(self, pool: Indices, size: int, rng: np.random.Generator) -> Indices:
        # A point drawn twice counts once: as two equal readings it would argue that there is no noise.
        return np.unique(rng.choice(pool, size if self.replace else min(size, len(pool)), self.replace))

    def _moments(self, X: Array) -> tuple[Array, Array]:
        groups, count = self._regions.assign(X), len(self._bags) // len(self._regions.members)
        queries = {region: X[rows] for region, rows in groups.items()}
        tasks = [
            (*self._bags[region * count + bag], queries[region]) for region in groups for bag in range(count)
        ]
        answers = self._each("predicting", _predict_task, tasks)
        by_bag = [in_row_order(list(groups.values()), answers[bag::count]) for bag in range(count)]
        means, variances = np.stack(by_bag, axis=1)
        if not self.weighted:
            return fusion.mixture(means, variances)
        # The bags' average errs less than each does, so their disagreement is not added to the variance.
        return fusion.product_of_experts(means, variances, np.full(count, 1 / count))
