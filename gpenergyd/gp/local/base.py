"""What the local models share: their common settings, default kernel, learning and division of work."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import pairwise
from operator import add
from typing import TypeVar

import numpy as np

from gpenergyd.gp import likelihood
from gpenergyd.gp.kernels import Array, Kernel, Matern, Radial
from gpenergyd.gp.kernels.tilted import TiltedMatern
from gpenergyd.gp.local import composite_likelihood
from gpenergyd.gp.model import Indices, Model, checked_count, extent, spread
from gpenergyd.gp.newton import Expansion
from gpenergyd.gp.workers import AnyExecutor, Workers, if_running, one_blas_thread

Item = TypeVar("Item")
Result = TypeVar("Result")
StageProgress = Callable[[str, int, int], None]
"""A callback for the stage ("learning", "fitting" or "predicting"), the steps done, and their total."""

LEARNING_POINTS = 5000  # the default subset to learn from, so that learning takes no longer on more data
# Work is cut up by its size alone, never by the executor's, so that sums are rounded alike everywhere.
_TASKS = 64
_BLOCKS_PER_TASK = 10  # when learning, so that a task's work outweighs the cost of sending it


def batches(items: Sequence[Item], most: int = _TASKS) -> list[Sequence[Item]]:
    """The items, cut into at most `most` consecutive batches of about equal length."""
    bounds = np.linspace(0, len(items), min(most, len(items)) + 1).astype(int)
    return [items[start:end] for start, end in pairwise(bounds)]


def _each(batch: Sequence[Item], function: Callable[..., Result], *shared: object) -> list[Result]:
    return [function(item, *shared) for item in batch]


@dataclass(eq=False, repr=False, kw_only=True)
class LocalModel(Model):
    """The settings of every local model.

    max_iter: the most steps of the optimiser.
    learn_fraction: the share of the points that hyper-parameters are learned from; by default 5,000 points.
    seed: the seed of every random choice.
    executor: a `concurrent.futures` executor or a Dask client. The result does not depend on it.
    progress: called with the stage, the steps done and their total.
    """

    max_iter: int = 50
    learn_fraction: float | None = None
    seed: int = 0
    executor: AnyExecutor = None
    progress: StageProgress | None = None

    def _default_kernel(self, X: Array, y: Array) -> Kernel:
        """A Matérn term a few times as long as the points' spacing, plus a long one that bridges gaps."""
        ranges, scale = extent(X), spread(y) / math.sqrt(2)
        spacing = len(X) ** (-1 / X.shape[1])
        kind = TiltedMatern if X.shape[1] == 2 else Matern
        return kind(1.5, ranges * min(3 * spacing, 0.1), scale) + kind(0.5, ranges / 3, scale)

    def _learn(self, X: Array, y: Array, rng: np.random.Generator) -> None:
        """Set the shared `kernel_` and `noise_`."""
        checked_count("max_iter", self.max_iter)
        fraction = min(1, LEARNING_POINTS / len(X)) if self.learn_fraction is None else self.learn_fraction
        if not 0 < fraction <= 1:
            raise ValueError(f"learn_fraction must be above 0 and at most 1, not {fraction!r}")
        self.kernel_, self.noise_ = self._start(X, y)
        self.n_iter_ = 0
        if self.optimize and len(X) > 1:
            points = max(round(fraction * len(X)), min(len(X), composite_likelihood.BLOCK_POINTS))
            self._maximise(
                [(X[rows], y[rows]) for rows in composite_likelihood.learning_blocks(X, points, rng)], X, y
            )

    def _maximise(self, blocks: list[composite_likelihood.Subset], X: Array, y: Array) -> None:
        tasks = min(_TASKS, math.ceil(len(blocks) / _BLOCKS_PER_TASK))
        workers = Workers(batches(blocks, tasks), if_running(self.executor))

        def objective(kernel: Kernel, noise: float) -> Expansion:
            total = reduce(add, workers.map(composite_likelihood.summed_expansion, kernel, noise))
            self.n_iter_ += 1
            self._report("learning", min(self.n_iter_, self.max_iter), self.max_iter)
            return total

        cost = partial(composite_likelihood.summed_deviance, blocks[:: math.ceil(len(blocks) / 12)])
        self.kernel_, self.noise_ = likelihood.learn(
            objective,
            *likelihood.best_start(cost, self.kernel_, self.noise_, X, spread(y)),
            count=sum(len(targets) for _, targets in blocks),
            spread=spread(y),
            max_iter=self.max_iter,
            tolerance=likelihood.TOLERANCE if len(blocks) == 1 else 1e-5,
        )
        self._report("learning", self.max_iter, self.max_iter)

    def _own_parameters(
        self, blocks: list[composite_likelihood.Subset], y: Array, shared: bool
    ) -> list[tuple[Kernel, float]]:
        """A kernel and a noise for each block."""
        if shared or len(blocks) == 1 or not self.optimize:
            return [(self.kernel_, self.noise_)] * len(blocks)
        return self._each(
            "learning",
            composite_likelihood.refine,
            blocks,
            self.kernel_,
            self.noise_,
            spread(y),
            self.max_iter,
        )

    def _units(self, X: Array) -> Array:
        """The unit of distance along each axis: the kernel's shortest lengths, or the range."""
        lengths = [term.length for term in self.kernel_.terms if isinstance(term, Radial)]
        if not lengths:
            return extent(X)
        shortest: Array = np.min([np.broadcast_to(length, X.shape[1]) for length in lengths], axis=0)
        return shortest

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
        return [
            result for batch in self._map(stage, _each, batches(items), function, *shared) for result in batch
        ]

    def _fit(self, X: Array, y: Array) -> None:
        rng = np.random.default_rng(self.seed)
        self._check(X)
        # On small matrices BLAS threads only spin against each other.
        with one_blas_thread():
            self._learn(X, y, rng)
            self._condition(X.copy(), y, rng)

    def _predict(self, X: Array, with_variance: bool) -> tuple[Array, Array | None]:
        with one_blas_thread():
            return self._moments(X)

    @abstractmethod
    def _check(self, X: Array) -> None:
        """Refuse bad settings before any time is spent on learning."""

    @abstractmethod
    def _condition(self, X: Array, y: Array, rng: np.random.Generator) -> None:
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
