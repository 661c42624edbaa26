"""Local probabilistic regression (Urtasun and Darrell, 2008)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpenergyd.gp import fusion
from gpenergyd.gp.compiled import compiled
from gpenergyd.gp.kernels import Array, Kernel
from gpenergyd.gp.local.base import LocalModel, in_row_order
from gpenergyd.gp.local.partition import Neighbours, batches, bisect, by_label, leaves
from gpenergyd.gp.local.readings import Readings
from gpenergyd.gp.model import Indices, checked_count

_LISTED = 4_000_000  # queries times neighbours that are predicted at once, which bounds the lists' memory
_SIZES = 81, 648  # the default's range: cache conflicts make 640 points take 40% longer to factor


@dataclass(frozen=True)
class _Experts:
    """Experts that lie close together, with just the training points that they use."""

    data: Readings
    members: Indices
    parameters: list[tuple[Kernel, float]]
    queries: list[Array]


def _predict_task(experts: _Experts) -> tuple[Array, Array]:
    moments = [
        experts.data[rows].predict(*parameters, X)
        for rows, parameters, X in zip(experts.members, experts.parameters, experts.queries, strict=True)
    ]
    mean, variance = np.concatenate(moments, axis=1)
    return mean, variance


@dataclass(eq=False, repr=False, kw_only=True)
class LPR(LocalModel):
    """A mixture of small GPs around each query, weighted by their precision. For any dimension.

    experts: T, the number of the query's nearest training points that each centre an expert.
    neighbours: S, the points that an expert holds; by default 81, or more where that would help.
    shared: one set of hyper-parameters, or with False those of the site nearest to each expert.
    sites: R, the most random locations that learn their own.
    See `LocalModel` for the other settings.
    """

    experts: int = 3
    neighbours: int | None = None
    sites: int = 64
    shared: bool = True

    def _check(self, X: Array) -> None:
        self._expert_count = checked_count("experts", self.experts)
        if self.neighbours is not None:
            checked_count("neighbours", self.neighbours)
        checked_count("sites", self.sites)

    def _condition(self, data: Readings, rng: np.random.Generator) -> None:
        units = self._units(data.X)
        self._size = self.neighbours or data.enough_neighbours(self.kernel_, self.noise_, *_SIZES)
        # One expert of all points errs less, and is quicker while a query costs it a fifth of a factoring.
        if self.shared and not self.neighbours and len(data) ** 2 <= self._size**3 / 3 / 5:
            self._size = len(data)
        # In this order, points with nearby indices are near each other, and so are the experts of a task.
        self._data = data = data[np.concatenate(leaves(bisect(data.X, 500, units)))]
        X, size = data.X, max(self._size, 200)
        self._neighbours = Neighbours(X, units)
        self.sites_ = X[rng.choice(len(X), min(self.sites, max(1, len(X) // size)), replace=False)]
        self._sites = Neighbours(self.sites_, units)
        blocks = [data[rows] for rows in self._neighbours.nearest(self.sites_, size)]
        self.parameters_ = self._own_parameters(blocks, data, self.shared)

    def _task(self, centres: Indices, queries: list[Array]) -> _Experts:
        members = self._neighbours.nearest(self._data.X[centres], self._size)
        used, renumbered = np.unique(members, return_inverse=True)
        sites = self._sites.nearest(self._data.X[centres])[:, 0].tolist()
        kernels = {site: compiled(self.parameters_[site][0], self.n_features_in_) for site in set(sites)}
        parameters = [(kernels[site], self.parameters_[site][1]) for site in sites]
        return _Experts(self._data[used], renumbered.reshape(members.shape), parameters, queries)

    def _mix(self, X: Array) -> tuple[Array, Array]:
        centres = self._neighbours.nearest(X, self._expert_count).T
        if self._size >= len(self._data):  # Every expert holds every point, so one will do.
            centres = np.zeros_like(centres[:1])
        asked = by_label(centres.ravel())
        tasks = [
            self._task(np.array(batch), [X[asked[centre] % len(X)] for centre in batch])
            for batch in batches(list(asked))
        ]
        answers = in_row_order(list(asked.values()), self._map("predicting", _predict_task, tasks))
        means, variances = (values.reshape(centres.shape) for values in answers)
        return fusion.mixture(means, variances, fusion.precision_weights(variances))

    def _moments(self, X: Array) -> tuple[Array, Array]:
        if self._size >= len(self._data):  # Each group would factor the one expert again.
            return self._mix(X)
        groups = leaves(bisect(X, _LISTED / self._size, self._units(self._data.X)))
        return in_row_order(groups, [self._mix(X[rows]) for rows in groups])
