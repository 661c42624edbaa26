"""A local model's learning: several starts are tried on a few blocks, and the best goes on to all."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce
from itertools import combinations
from operator import add
from typing import Any

import numpy as np

from gpenergyd.gp.exact import ExactGP
from gpenergyd.gp.kernels import Array, Kernel, Matern, SquaredExponential
from gpenergyd.gp.kernels.tilted import TiltedMatern
from gpenergyd.gp.local.composite_likelihood import (
    Block,
    Guess,
    block_points,
    count,
    descend,
    learning_blocks,
    score,
    summed_expansion,
)
from gpenergyd.gp.local.partition import batches, span, units
from gpenergyd.gp.local.readings import Readings
from gpenergyd.gp.model import spread
from gpenergyd.gp.newton import Expansion
from gpenergyd.gp.workers import AnyExecutor, Workers

_POINTS_PER_TASK = 1000  # so that a task's work outweighs the cost of sending it
_TRIAL_POINTS = 1500  # enough to find the right valley of the likelihood, if not its lowest point
_FINAL_POINTS = 6000  # enough to tell two close kernels apart
_SEARCHED_ROWS = 200  # of a block, since the cost of an exact search grows with their cube
_MOST_PAIRED = 32  # With more dimensions, trying every pair would outlast the rest of learning.
_CLOSE = 0.02  # in deviance for each point: what one kernel may gain on another from more blocks


def default_kernels(X: Array, y: Array) -> list[Kernel]:
    """A rough and a smooth pair, of a short term for detail and a long one for gaps; then single terms."""
    points, dimensions = X.shape
    # Distances grow with the root of the dimensions, and a term much shorter than they are looks like noise.
    long, scale = span(X) * math.sqrt(dimensions) / 3, spread(y)
    short = long * min(9 * points ** (-1 / dimensions), 0.3)
    rough = TiltedMatern if dimensions == 2 else Matern
    return [
        rough(1.5, short, scale / 2) + rough(0.5, long, scale),
        SquaredExponential(short, scale / 2) + SquaredExponential(long, scale),
        Matern(1.5, long, scale),
        SquaredExponential(long, scale),
    ]


def _with_term(guess: Guess, ranges: Array, axes: Sequence[int], share: float) -> Guess:
    """The guess with most of its noise given to a new term, which is short along these axes alone."""
    (kernel, noise), shares = guess, np.full(len(ranges), 10.0)
    shares[list(axes)] = share
    return SquaredExponential(ranges * shares, 0.8 * noise) + kernel, 0.6 * noise


def _with_detail(guess: Guess, X: Array, block: Block) -> Iterator[Guess]:
    """Guesses at what may pass for noise: a cycle along one axis, or a pattern in two that neither shows."""
    ranges, size = span(X), len(block.y)
    spacing = (size / len(X)) ** (1 / len(ranges)) / size  # along an axis, within a block
    shares = np.geomspace(1 / 16, spacing, max(1, round(math.log(1 / 4 / spacing, 4))))
    yield from (_with_term(guess, ranges, [axis], share) for axis in range(len(ranges)) for share in shares)
    if 2 < len(ranges) <= _MOST_PAIRED:
        pairs = (_with_term(guess, ranges, pair, 1 / 8) for pair in combinations(range(len(ranges)), 2))
        yield min(pairs, key=partial(score, [Block(block.X[:_SEARCHED_ROWS], block.y[:_SEARCHED_ROWS])]))


def _alone(guess: Guess, most_noise: float) -> Iterator[Guess]:
    """Each term by itself, as it is and made smooth, in case the other only stood in for noise."""
    terms: Any = guess[0].terms
    for term, other in zip(terms, terms[::-1], strict=True):
        noise = min(math.hypot(guess[1], other.scale), most_noise)
        yield from ((term, noise), (SquaredExponential(term.length, term.scale), noise))


def _form(guess: Guess) -> list[float | None]:
    return [getattr(term, "nu", None) for term in guess[0].terms]


def _few(blocks: Sequence[Block], points: int) -> Sequence[Block]:
    return blocks[:: math.ceil(count(blocks) / points)]


@dataclass
class Search:
    """The search for the kernel and noise of (n, d) points. `on_step` is called as it advances."""

    X: Array
    y: Array
    max_iter: int
    executor: AnyExecutor
    on_step: Callable[[], None]

    def run(self, given: Guess, any_form: bool, points: int, rng: np.random.Generator) -> Guess:
        """Learn from so many points. Unless `any_form`, the kernel keeps the form of the given one."""
        X, y = self.X, self.y
        size = block_points(X.shape[1])
        blocks = learning_blocks(X, y, points, size, span(X), rng)
        start = self._best_default(given[1], blocks) if any_form else self._best_given(given, blocks)
        if X.shape[1] > 2:  # Only now is it known how large a block must be, and along which inputs compact.
            size = max(size, Readings.unmerged(X, y).enough_neighbours(*start, 160, 1280))
            blocks = learning_blocks(X, y, points, size, units(start[0], X), rng)
        # Equal weights teach the long range, which bridges gaps, far better. But a kernel that cannot serve
        # both ranges then serves the long one, and takes all detail for noise.
        end = self._finish(start, [Block(block.X, block.y) for block in blocks])
        more = _few(blocks, _FINAL_POINTS)
        if score(more, end) < score(more, start) + _CLOSE * count(more):
            return end
        return self._finish(start, blocks)

    def _finish(self, start: Guess, blocks: list[Block]) -> Guess:
        workers = Workers(batches(blocks, count(blocks) // _POINTS_PER_TASK + 1), self.executor)

        def summed(kernel: Kernel, noise: float) -> Expansion:
            self.on_step()
            return reduce(add, workers.map(summed_expansion, kernel, noise))

        return descend(start, blocks, spread(self.y), self.max_iter, 1e-4, summed)

    def _try(self, starts: list[Guess], blocks: Sequence[Block]) -> list[Guess]:
        return Workers(starts, self.executor).map(
            descend, blocks, spread(self.y), self.max_iter, progress=lambda *_: self.on_step()
        )

    def _best_given(self, given: Guess, blocks: Sequence[Block]) -> Guess:
        """The given values or, if it is better, where they or `ExactGP`'s wider search lead.

        That search runs on a compact block, for the short range, and on a mix of blocks, for the long one.
        """
        X, y, _ = blocks[0]
        samples = [np.column_stack([X, y])]
        if len(blocks) > 1:
            # The last third of the blocks grow ever sparser, and may repeat another's rows.
            scales = (blocks[0], blocks[5 * len(blocks) // 6], blocks[-1])
            samples.append(
                np.unique(np.vstack([np.column_stack(b[:2])[:_SEARCHED_ROWS] for b in scales]), axis=0)
            )
        learn = partial(ExactGP, *given, max_iter=self.max_iter, center=False)
        fits = [learn().fit(rows[:, :-1], rows[:, -1]) for rows in samples]
        starts = [given, *((fit.kernel_, fit.noise_) for fit in fits)]
        return min([given, *self._try(starts, _few(blocks, _TRIAL_POINTS))], key=partial(score, blocks))

    def _best_default(self, noise: float, blocks: Sequence[Block]) -> Guess:
        """The best of the default kernels, with a term added or dropped if that helps."""
        few, more = _few(blocks, _TRIAL_POINTS), _few(blocks, _FINAL_POINTS)
        on_fewest, on_more = partial(score, _few(blocks, _TRIAL_POINTS // 3)), cache(partial(score, more))
        ends = self._try([(kernel, noise) for kernel in default_kernels(self.X, self.y)], few)
        best, smooth = min(ends, key=on_more), ends[-1]
        detailed = min(_with_detail(smooth, self.X, blocks[0]), key=on_fewest)
        starts = [detailed] if on_fewest(detailed) < on_fewest(smooth) else []
        if len(best[0].terms) > 1:
            starts.append(min(_alone(best, 0.3 * spread(self.y)), key=on_fewest))
        best, *others = sorted(ends + self._try(starts, few), key=on_more)
        close = on_more(best) + _CLOSE * count(more)
        rivals = [other for other in others if on_more(other) < close and _form(other) != _form(best)]
        return min(self._try([best, rivals[0]], more), key=partial(score, blocks)) if rivals else best
