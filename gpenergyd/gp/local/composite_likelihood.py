"""Learning by composite likelihood: the sum of the exact likelihoods of small blocks of the data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce
from operator import add

import numpy as np

from gpenergyd.gp import likelihood
from gpenergyd.gp.kernels import Array, Kernel
from gpenergyd.gp.local.compiled import Compiled, compiled
from gpenergyd.gp.local.partition import blocks
from gpenergyd.gp.model import Indices, extent
from gpenergyd.gp.newton import Expansion

Subset = tuple[Array, Array]
"""Points and their centred targets."""

BLOCK_POINTS = 100  # Enough to show the noise and the short range, and few enough to factor quickly.
WHOLE_POINTS = 400  # Up to this many points are learned from as one block, which is the exact likelihood.
_THINNING = 8  # Each level samples this many times fewer points, so its blocks reach further.


def learning_blocks(X: Array, points: int, rng: np.random.Generator) -> list[Indices]:
    """The rows of blocks to learn from: compact ones of `points` in all, and half as many that are sparser.

    A compact block shows the noise and the short range, but it cannot tell a long range from a constant.
    """
    if points <= WHOLE_POINTS:
        return [np.sort(rng.permutation(len(X))[:points])]
    units, wanted = extent(X), math.ceil(points / BLOCK_POINTS)
    levels = math.ceil(math.log(len(X) / BLOCK_POINTS, _THINNING))

    def draw(sample_size: int, number: int) -> list[Indices]:
        drawn: list[Indices] = []
        while len(drawn) < number:
            rows = rng.choice(len(X), sample_size, replace=False)
            groups = blocks(X[rows], BLOCK_POINTS, units)
            drawn += [rows[groups[i]] for i in rng.permutation(len(groups))[: number - len(drawn)]]
            if sample_size == len(X):
                break
        return drawn

    chosen = draw(len(X), wanted)
    for level in range(1, levels + 1):
        chosen += draw(max(BLOCK_POINTS, len(X) // _THINNING**level), math.ceil(wanted / (2 * levels)))
    return chosen


def summed_deviance(batch: Sequence[Subset], kernel: Kernel, noise: float) -> float:
    kernel = compiled(kernel, batch[0][0].shape[1])
    return sum(likelihood.deviance(kernel, noise, X, y) for X, y in batch)


def summed_expansion(batch: Sequence[Subset], kernel: Kernel, noise: float) -> Expansion:
    kernel = compiled(kernel, batch[0][0].shape[1])
    expand = kernel.expand if isinstance(kernel, Compiled) else partial(likelihood.expand, kernel)
    return reduce(add, (expand(noise, X, y) for X, y in batch))


def refine(block: Subset, kernel: Kernel, noise: float, spread: float, max_iter: int) -> tuple[Kernel, float]:
    """One block's own hyper-parameters, under a standard normal prior on their log ratios to the shared ones.

    Without the prior, a block with few points, or flat ones, claims a certainty that it does not have.
    """
    shared = likelihood.pack(kernel, noise)
    X, y = block
    pieces = [(X[rows], y[rows]) for rows in blocks(X, BLOCK_POINTS, extent(X))]

    def objective(kernel: Kernel, noise: float) -> Expansion:
        prior = Expansion.of_quadratic(likelihood.pack(kernel, noise) - shared, 0.0, 2 * np.eye(len(shared)))
        return summed_expansion(pieces, kernel, noise) + prior

    return likelihood.learn(
        objective, kernel, noise, count=len(y), spread=spread, max_iter=max_iter, tolerance=1e-4
    )
