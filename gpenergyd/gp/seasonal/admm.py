"""Consensus ADMM: one set of log parameters z that minimises the sum of the blocks' deviances fᵢ.

Each block has its own copy θᵢ and a multiplier ζᵢ. The penalty on θᵢ − z is a matrix, the blocks' mean
curvature, where the publication has a number: no one number suits every parameter, kernel and block size.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from gpenergyd.gp.kernels import Array, Kernel
from gpenergyd.gp.likelihood import unpack
from gpenergyd.gp.model import ConvergenceError
from gpenergyd.gp.seasonal.experts import Block
from gpenergyd.gp.seasonal.newton import Descent, Expansion, minimise
from gpenergyd.gp.workers import Workers

_INNER_STEPS = 30


@dataclass(frozen=True)
class Problem:
    """What to minimise, and how well."""

    kernel: Kernel
    start: Array
    bounds: Array
    """Two rows: the lowest and the highest log parameters."""
    prior: Array
    """The curvature of each block's share of a penalty on leaving `start`. Zero is maximum likelihood."""
    tolerance: float
    """The fall in deviance that is not worth another round."""
    max_iter: int

    def expand(self, block: Block, theta: Array) -> Expansion:
        try:
            deviance = block.expand(*unpack(self.kernel, theta))
        except ConvergenceError:
            return Expansion.infeasible(len(theta))
        return deviance + Expansion.of_quadratic(theta - self.start, 0.0, self.prior)

    def failure(self) -> ConvergenceError:
        return ConvergenceError(
            f"ADMM did not converge in {self.max_iter} rounds: raise max_iter, or use fewer experts"
        )


def proximal(blocks: Workers[Block], problem: Problem) -> tuple[Array, int]:
    """One gradient a block and round. Returns z and the number of rounds.

    θᵢ ← z − (ρ + L)⁻¹(∇fᵢ(z) + ζᵢ);  ζᵢ ← ζᵢ + ρ(θᵢ − z);  z ← mean(θᵢ + ρ⁻¹ζᵢ)

    With ρ = L, the multipliers cancel from the last line, which leaves z ← z − ρ⁻¹·mean ∇fᵢ(z), and the
    copies follow z of their own accord. So only z is kept. ρ is raised whenever a round makes Σfᵢ worse.
    """
    rounds = 0

    def total(z: Array) -> Expansion:
        nonlocal rounds
        rounds += 1
        return reduce(add, blocks.map(_expand, problem, z))

    descent = minimise(total, problem.start, problem.bounds, problem.tolerance, problem.max_iter)
    if descent.promises >= problem.tolerance:
        raise problem.failure()
    return descent.theta, rounds


def exact(blocks: Workers[Block], problem: Problem) -> tuple[Array, int]:
    """Each block minimises its augmented Lagrangian in each round. Returns z and the number of rounds.

    θᵢ ← argmin fᵢ(θ) + ζᵢᵀ(θ − z) + ½(θ − z)ᵀρ(θ − z);  z ← mean(θᵢ + ρ⁻¹ζᵢ);  ζᵢ ← ζᵢ + ρ(θᵢ − z)
    """
    z = problem.start
    copies, multipliers = np.tile(z, (len(blocks), 1)), np.zeros((len(blocks), len(z)))
    expansions = blocks.map(_expand, problem, z)
    stiffness, apart = 1.0, np.inf
    for round_ in range(1, problem.max_iter + 1):
        penalty = stiffness * _penalty(expansions)
        own = [(problem, *state, z, penalty) for state in zip(copies, multipliers, strict=True)]
        solved = blocks.starmap(_solve_locally, own)
        copies, expansions = np.array([theta for theta, _ in solved]), [there for _, there in solved]
        # The multipliers sum to zero, so they drop out of the mean.
        before, z = z, copies.mean(axis=0)
        pulls = (copies - z) @ penalty
        multipliers += pulls
        was_apart, apart = apart, float(np.vdot(pulls, copies - z))
        moved = len(blocks) * float((z - before) @ penalty @ (z - before))
        if apart + moved < problem.tolerance:
            return z, round_
        # Deviances are not convex. Copies that drift apart are in different valleys, and need a firmer pull.
        if apart > max(0.9 * was_apart, moved):
            stiffness *= 1.5
        elif moved > 10 * apart:
            stiffness /= 1.5
    raise problem.failure()


def _penalty(expansions: list[Expansion]) -> Array:
    """In a logarithm, a slope brings curvature of its own size, which the average information leaves out."""
    slopes = np.mean([np.abs(expansion.gradient) for expansion in expansions], axis=0)
    penalty: Array = reduce(add, expansions).curvature / len(expansions) + np.diag(slopes + 1e-6)
    return penalty


def _expand(block: Block, problem: Problem, theta: Array) -> Expansion:
    return problem.expand(block, theta)


def _solve_locally(
    block: Block, problem: Problem, theta: Array, multiplier: Array, z: Array, penalty: Array
) -> tuple[Array, Expansion]:
    """The block's new θ, and its own deviance there."""

    def lagrangian(theta: Array) -> Expansion:
        return problem.expand(block, theta) + Expansion.of_quadratic(theta - z, multiplier, penalty)

    best: Descent = minimise(lagrangian, theta, problem.bounds, problem.tolerance / 100, _INNER_STEPS)
    return best.theta, best.here + Expansion.of_quadratic(best.theta - z, -multiplier, -penalty)
