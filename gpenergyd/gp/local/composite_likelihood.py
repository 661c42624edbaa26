"""Learning by composite likelihood: the sum of the exact likelihoods of small blocks of the data."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from gpenergyd.gp import likelihood
from gpenergyd.gp.compiled import Compiled, compiled
from gpenergyd.gp.kernels import Array, Kernel
from gpenergyd.gp.local.partition import blocks
from gpenergyd.gp.model import ConvergenceError, Indices, extent
from gpenergyd.gp.newton import Expansion, minimise

Guess = tuple[Kernel, float]
"""A kernel and a noise."""


class Block(NamedTuple):
    """Points, their centred targets, and the weight of their likelihood in the sum."""

    X: Array
    y: Array
    weight: float = 1.0


_WHOLE_POINTS = 400  # Up to this many points are learned from as one block, which is the exact likelihood.
_THINNING = 8  # Each level samples this many times fewer points, so its blocks reach further.
LEAST_NOISE = 2e-6  # as a share of the signal: with less, rounding can leave a large block singular
_LEAST_COUNT = 1000  # Fewer points get the tolerance of so many: a finer one only fits their chance.
_PARAMETER_COST = 3  # in deviance: Akaike's 2, and a margin since blocks share points


def block_points(dimensions: int) -> int:
    """Enough to tell the noise from the short range, and few enough to factor quickly."""
    return min(max(100, 50 * dimensions), 500)


def learning_blocks(
    X: Array, y: Array, points: int, size: int, units: Array, rng: np.random.Generator
) -> list[Block]:
    """Blocks of `size` to learn from: compact ones of `points` in all, and half as many that are sparser.

    A compact block shows the noise and the short range, but it cannot tell a long range from a constant.
    A sparse block weighs what its sample does in the data, so that the sum is near the exact likelihood.
    """
    if points <= max(_WHOLE_POINTS, 1.5 * size):
        rows = np.sort(rng.permutation(len(X))[: max(points, size)])
        return [Block(X[rows], y[rows])]
    wanted, levels = math.ceil(points / size), math.ceil(math.log(len(X) / size, _THINNING))

    def draw(sample_size: int, number: int) -> list[Indices]:
        drawn: list[Indices] = []
        while len(drawn) < number:
            rows = rng.choice(len(X), sample_size, replace=False)
            groups = blocks(X[rows], size, units)
            drawn += [rows[groups[i]] for i in rng.permutation(len(groups))[: number - len(drawn)]]
            if sample_size == len(X):
                break
        return drawn

    chosen = [Block(X[rows], y[rows]) for rows in draw(len(X), wanted)]
    number = math.ceil(wanted / (2 * levels))
    for level in range(1, levels + 1):
        sample_size = max(size, len(X) // _THINNING**level)
        weight = min(1, wanted / number * sample_size / len(X))
        chosen += [Block(X[rows], y[rows], weight) for rows in draw(sample_size, number)]
    return chosen


def summed_expansion(batch: Sequence[Block], kernel: Kernel, noise: float) -> Expansion:
    kernel = compiled(kernel, batch[0][0].shape[1])
    expand = kernel.expand if isinstance(kernel, Compiled) else partial(likelihood.expand, kernel)
    parts = [(expand(noise, X, y), weight) for X, y, weight in batch]
    return reduce(add, (Expansion(w * e.value, w * e.gradient, w * e.curvature) for e, w in parts))


def count(batch: Sequence[Block]) -> int:
    return sum(len(block.y) for block in batch)


def _noise_prior(kernel: Kernel, noise: float, points: int) -> Expansion:
    """A prior that gives to the noise what a term too short to tell from it could take instead.

    Like dividing by n − p, it adds back the share of the noise that the kernel's p parameters fit by chance.
    """
    size = len(kernel.theta) + 1
    weight = min(2 * size, points / 5)
    return Expansion(-weight * math.log(noise), -weight * np.eye(size)[-1], np.zeros((size, size)))


def score(batch: Sequence[Block], guess: Guess) -> float:
    """The deviance, plus a cost for each parameter, so that kernels of different forms can be compared."""
    kernel, noise = compiled(guess[0], batch[0][0].shape[1]), guess[1]
    try:
        deviance = sum(weight * likelihood.deviance(kernel, noise, X, y) for X, y, weight in batch)
    except ConvergenceError:
        return math.inf
    return deviance + _PARAMETER_COST * len(guess[0].theta)


def descend(
    start: Guess,
    batch: Sequence[Block],
    spread: float,
    max_iter: int,
    tolerance: float = 3e-4,
    summed: Callable[[Kernel, float], Expansion] | None = None,
) -> Guess:
    """Learn from the blocks. `summed` is their `summed_expansion`, if it is to be computed elsewhere."""
    points, expand = count(batch), summed or partial(summed_expansion, batch)

    def objective(kernel: Kernel, noise: float) -> Expansion:
        return expand(kernel, noise) + _noise_prior(kernel, noise, points)

    theta, bounds = likelihood.start_and_bounds(*start, spread, LEAST_NOISE)
    least_gain = tolerance * max(points, _LEAST_COUNT)
    try:
        descent = minimise(
            partial(likelihood.expand_at, objective, start[0]), theta, bounds, least_gain, max_iter
        )
    except ConvergenceError:  # Another start may do, and if none does then conditioning says why.
        return start
    return likelihood.unpack(start[0], descent.theta)


def refine(block: Block, kernel: Kernel, noise: float, spread: float, max_iter: int) -> Guess:
    """One block's own hyper-parameters, under a standard normal prior on their log ratios to the shared ones.

    Without the prior, a block with few points, or flat ones, claims a certainty that it does not have.
    """
    shared = likelihood.pack(kernel, noise)
    X, y, _ = block
    pieces = [Block(X[rows], y[rows]) for rows in blocks(X, block_points(X.shape[1]), extent(X))]

    def objective(kernel: Kernel, noise: float) -> Expansion:
        prior = Expansion.of_quadratic(likelihood.pack(kernel, noise) - shared, 0.0, 2 * np.eye(len(shared)))
        return summed_expansion(pieces, kernel, noise) + prior

    return descend((kernel, noise), pieces, spread, max_iter, 1e-4, objective)
