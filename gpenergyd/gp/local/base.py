"""What the local models share: their common settings, default kernel, learning and division of work."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from gpenergyd.gp.kernels import Array, Kernel
from gpenergyd.gp.local import composite_likelihood, search
from gpenergyd.gp.local.composite_likelihood import Block, Guess
from gpenergyd.gp.local.partition import Item, batches, units
from gpenergyd.gp.local.readings import Readings
from gpenergyd.gp.model import Indices, Model, checked_count, spread
from gpenergyd.gp.workers import AnyExecutor, Workers, if_running, one_blas_thread

Result = TypeVar("Result")
StageProgress = Callable[[str, int, int], None]
"""A callback for the stage ("learning", "fitting" or "predicting"), the steps done, and their total."""

LEARNING_POINTS = 15_000  # the default subset to learn from, so that learning takes no longer on more data


def _over_batch(batch: Sequence[Item], function: Callable[..., Result], *shared: object) -> list[Result]:
    return [function(item, *shared) for item in batch]


@dataclass(eq=False, repr=False, kw_only=True)
class LocalModel(Model):
    """The settings of every local model.

    max_iter: the most steps of the optimiser.
    learn_fraction: the share of the points that hyper-parameters are learned from; by default 15,000 points.
    seed: the seed of every random choice.
    executor: a `concurrent.futures` executor or a Dask client. The result does not depend on it.
    progress: called with the stage, the steps done and their total.
    """

    max_iter: int = 50
    learn_fraction: float | None = None
    seed: int = 0
    executor: AnyExecutor = None
    progress: StageProgress | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        # The first release pickled the points and targets apart.
        if "_X" in state:
            state["_data"] = Readings.unmerged(state.pop("_X"), state.pop("_y"))
        if "_belief" in state:
            state["_posterior"] = state.pop("_belief")
        if "_bags" in state and isinstance(state["_bags"][0][1], tuple):
            state["_bags"] = [(guess, Readings.unmerged(*bag)) for guess, bag in state["_bags"]]
        self.__dict__.update(state)

    def _default_kernel(self, X: Array, y: Array) -> Kernel:
        return search.default_kernels(X, y)[0]

    def _learn(self, X: Array, y: Array, rng: np.random.Generator) -> None:
        """Set the shared `kernel_` and `noise_`."""
        checked_count("max_iter", self.max_iter)
        fraction = min(1, LEARNING_POINTS / len(X)) if self.learn_fraction is None else self.learn_fraction
        if not 0 < fraction <= 1:
            raise ValueError(f"learn_fraction must be above 0 and at most 1, not {fraction!r}")
        self.kernel_, self.noise_ = self._start(X, y)
        self.n_iter_ = 0
        if self.optimize and len(X) > 1:
            searching = search.Search(X, y, self.max_iter, if_running(self.executor), self._step)
            self.kernel_, self.noise_ = searching.run(
                (self.kernel_, self.noise_), self.kernel is None, round(fraction * len(X)), rng
            )
            prior = math.sqrt(self.kernel_.diagonal(X[:: len(X) // 1000 + 1]).max())
            self.noise_ = max(self.noise_, composite_likelihood.LEAST_NOISE * prior)
            self._report("learning", self.max_iter, self.max_iter)

    def _step(self) -> None:
        self.n_iter_ += 1
        self._report("learning", min(self.n_iter_, self.max_iter - 1), self.max_iter)

    def _own_parameters(self, blocks: list[Readings], data: Readings, shared: bool) -> list[Guess]:
        """A kernel and a noise for each block."""
        if shared or len(blocks) == 1 or not self.optimize:
            return [(self.kernel_, self.noise_)] * len(blocks)
        subsets = [Block(block.X, block.first) for block in blocks]
        settings = self.kernel_, self.noise_, spread(data.first), self.max_iter
        return self._each("learning", composite_likelihood.refine, subsets, *settings)

    def _units(self, X: Array) -> Array:
        return units(self.kernel_, X)

    def _report(self, stage: str, done: int, total: int) -> None:
        if self.progress:
            self.progress(stage, done, total)

    def _map(
        self, stage: str, function: Callable[..., Result], tasks: Sequence[Item], *shared: object
    ) -> list[Result]:
        workers = Workers(tasks, if_running(self.executor))
        return workers.map(function, *shared, progress=partial(self._report, stage))

    def _each(
        self, stage: str, function: Callable[..., Result], items: Sequence[Item], *shared: object
    ) -> list[Result]:
        """`function(item, *shared)` for each of many small items."""
        return list(chain.from_iterable(self._map(stage, _over_batch, batches(items), function, *shared)))

    def _fit(self, X: Array, y: Array) -> None:
        rng = np.random.default_rng(self.seed)
        self._check(X)
        # On small matrices BLAS threads only spin against each other.
        with one_blas_thread():
            self._learn(X, y, rng)
            self._condition(Readings.merged(X, y), rng)

    def _predict(self, X: Array, with_variance: bool) -> tuple[Array, Array | None]:
        with one_blas_thread():
            return self._moments(X)

    @abstractmethod
    def _check(self, X: Array) -> None:
        """Refuse bad settings before any time is spent on learning."""

    @abstractmethod
    def _condition(self, data: Readings, rng: np.random.Generator) -> None:
        """Condition on the data, once the shared hyper-parameters are known."""

    @abstractmethod
    def _moments(self, X: Array) -> tuple[Array, Array]:
        """The centred mean, and the variance of a new observation."""


def in_row_order(rows: Sequence[Indices], moments: Sequence[tuple[Array, Array]]) -> tuple[Array, Array]:
    """Means and variances that were computed in groups of rows, back in the order of the rows."""
    order = np.concatenate(rows)
    whole_set = np.empty((2, len(order)))
    whole_set[:, order] = np.concatenate(moments, axis=1)
    return whole_set[0], whole_set[1]
