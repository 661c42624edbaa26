"""Learning by composite likelihood: the sum of the exact likelihoods of small blocks of the data."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import add

import numpy as np

from gpenergyd.gp import likelihood
from gpenergyd.gp.kernels import Array, Kernel
from gpenergyd.gp.local.compiled import Compiled, compiled
from gpenergyd.gp.local.partition import blocks
from gpenergyd.gp.model import ConvergenceError, Indices, extent
from gpenergyd.gp.newton import Expansion

Subset = tuple[Array, Array]
"""Points and their centred targets."""
Guess = tuple[Kernel, float]
"""A kernel and a noise."""

_WHOLE_POINTS = 400  # Up to this many points are learned from as one block, which is the exact likelihood.
_THINNING = 8  # Each level samples this many times fewer points, so its blocks reach further.
_LEAST_COUNT = 1000  # Fewer points get the tolerance of so many: a finer one only fits their chance.
_PARAMETER_COST = 3  # in deviance: Akaike's 2, times the 1.5 blocks that a point is in


def block_points(dimensions: int) -> int:
    """Enough to tell the noise from the short range, and few enough to factor quickly."""
    return min(max(100, 50 * dimensions), 500)


def learning_blocks(
    X: Array, y: Array, points: int, size: int, units: Array, rng: np.random.Generator
) -> list[Subset]:
    """Blocks of `size` to learn from: compact ones of `points` in all, and half as many that are sparser.

    A compact block shows the noise and the short range, but it cannot tell a long range from a constant.
    """
    if points <= max(_WHOLE_POINTS, 1.5 * size):
        rows = np.sort(rng.permutation(len(X))[: max(points, size)])
        return [(X[rows], y[rows])]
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

    chosen = draw(len(X), wanted)
    for level in range(1, levels + 1):
        chosen += draw(max(size, len(X) // _THINNING**level), math.ceil(wanted / (2 * levels)))
    return [(X[rows], y[rows]) for rows in chosen]


def summed_expansion(batch: Sequence[Subset], kernel: Kernel, noise: float) -> Expansion:
    kernel = compiled(kernel, batch[0][0].shape[1])
    expand = kernel.expand if isinstance(kernel, Compiled) else partial(likelihood.expand, kernel)
    return reduce(add, (expand(noise, X, y) for X, y in batch))


def count(batch: Sequence[Subset]) -> int:
    return sum(len(y) for _, y in batch)


def _noise_prior(kernel: Kernel, noise: float, points: int) -> Expansion:
    """A prior that gives to the noise what a term too short to tell from it could take instead.

    Like dividing by n − p, it adds back the share of the noise that the kernel's p parameters fit by chance.
    """
    size = len(kernel.theta) + 1
    weight = min(2 * size, points / 5)
    return Expansion(-weight * math.log(noise), -weight * np.eye(size)[-1], np.zeros((size, size)))


def score(batch: Sequence[Subset], guess: Guess) -> float:
    """The deviance, plus a cost for each parameter, so that kernels of different forms can be compared."""
    kernel, noise = compiled(guess[0], batch[0][0].shape[1]), guess[1]
    try:
        deviance = sum(likelihood.deviance(kernel, noise, X, y) for X, y in batch)
    except ConvergenceError:
        return math.inf
    return deviance + _PARAMETER_COST * len(guess[0].theta)


def descend(
    start: Guess,
    batch: Sequence[Subset],
    spread: float,
    max_iter: int,
    tolerance: float = 3e-4,
    summed: Callable[[Kernel, float], Expansion] | None = None,
) -> Guess:
    """Learn from the blocks. `summed` is their `summed_expansion`, if it is to be computed elsewhere."""
    points, expand = count(batch), summed or partial(summed_expansion, batch)

    def objective(kernel: Kernel, noise: float) -> Expansion:
        return expand(kernel, noise) + _noise_prior(kernel, noise, points)

    try:
        return likelihood.learn(
            objective, *start, count=points, spread=spread, max_iter=max_iter, tolerance=tolerance * max(1, _LEAST_COUNT / points)
        )
    except ConvergenceError:  # Another start may do, and if none does then conditioning says why.
        return start


def refine(block: Subset, kernel: Kernel, noise: float, spread: float, max_iter: int) -> Guess:
    """One block's own hyper-parameters, under a standard normal prior on their log ratios to the shared ones.

    Without the prior, a block with few points, or flat ones, claims a certainty that it does not have.
    """
    shared = likelihood.pack(kernel, noise)
    X, y = block
    pieces = [(X[rows], y[rows]) for rows in blocks(X, block_points(X.shape[1]), extent(X))]

    def objective(kernel: Kernel, noise: float) -> Expansion:
        prior = Expansion.of_quadratic(likelihood.pack(kernel, noise) - shared, 0.0, 2 * np.eye(len(shared)))
        return summed_expansion(pieces, kernel, noise) + prior

    return descend((kernel, noise), pieces, spread, max_iter, 1e-4, objective)
