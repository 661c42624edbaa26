"""Consensus ADMM: one set of log parameters z that minimises the sum of the experts' deviances fᵢ.

Each expert has its own copy θᵢ and a multiplier ζᵢ. The penalty on θᵢ − z is a matrix, the experts' mean
curvature, where the publication has a number: no one number suits every parameter, kernel and size.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from gpenergyd.gp.kernels import Array, Kernel
from gpenergyd.gp.likelihood import expand_at
from gpenergyd.gp.model import ConvergenceError
from gpenergyd.gp.newton import Descent, Expansion, minimise
from gpenergyd.gp.seasonal.experts import Expert
from gpenergyd.gp.workers import Workers

_INNER_STEPS = 30  # the most Newton steps of one expert in a round: the next round goes on from there


@dataclass(frozen=True)
class Problem:
    """The objective, the start and the stopping rule that all experts share."""

    kernel: Kernel
    start: Array
    bounds: Array
    """Two rows: the lowest and the highest log parameters."""
    prior: Array
    """The curvature of each expert's share of a penalty on leaving `start`. Zero is maximum likelihood."""
    tolerance: float
    """ADMM stops when another round would lower the deviance by less than this."""
    max_iter: int

    def expand(self, expert: Expert, theta: Array) -> Expansion:
        deviance = expand_at(expert.expand, self.kernel, theta)
        return deviance + Expansion.of_quadratic(theta - self.start, 0.0, self.prior)

    def failure(self) -> ConvergenceError:
        return ConvergenceError(
            f"ADMM did not converge in {self.max_iter} rounds: raise max_iter, or use fewer experts"
        )


def proximal(experts: Workers[Expert], problem: Problem) -> tuple[Array, int]:
    """Proximal ADMM, in which each expert computes one gradient a round. Returns z and the rounds taken.

    θᵢ ← z − (ρ + L)⁻¹(∇fᵢ(z) + ζᵢ);  ζᵢ ← ζᵢ + ρ(θᵢ − z);  z ← mean(θᵢ + ρ⁻¹ζᵢ)

    With ρ = L, the multipliers cancel from the last line, which leaves z ← z − ρ⁻¹·mean ∇fᵢ(z), and the
    copies converge to z by themselves. So only z is kept. ρ is raised whenever a round makes Σfᵢ worse.
    """
    rounds = 0

    def total(z: Array) -> Expansion:
        nonlocal rounds
        rounds += 1
        return reduce(add, experts.map(_expand, problem, z))

    descent = minimise(total, problem.start, problem.bounds, problem.tolerance, problem.max_iter)
    if descent.predicted_gain >= problem.tolerance:
        raise problem.failure()
    return descent.theta, rounds


def exact(experts: Workers[Expert], problem: Problem) -> tuple[Array, int]:
    """Each expert minimises its augmented Lagrangian in each round. Returns z and the number of rounds.

    θᵢ ← argmin fᵢ(θ) + ζᵢᵀ(θ − z) + ½(θ − z)ᵀρ(θ − z);  z ← mean(θᵢ + ρ⁻¹ζᵢ);  ζᵢ ← ζᵢ + ρ(θᵢ − z)
    """
    z = problem.start
    copies, multipliers = np.tile(z, (len(experts), 1)), np.zeros((len(experts), len(z)))
    expansions = experts.map(_expand, problem, z)
    penalty_factor, primal_residual = 1.0, np.inf
    for round_ in range(1, problem.max_iter + 1):
        penalty = penalty_factor * _penalty(expansions)
        own = [(problem, *state, z, penalty) for state in zip(copies, multipliers, strict=True)]
        solved = experts.starmap(_solve_locally, own)
        copies, expansions = np.array([theta for theta, _ in solved]), [expansion for _, expansion in solved]
        # The multipliers sum to zero, so they drop out of the mean.
        before, z = z, copies.mean(axis=0)
        dual_steps = (copies - z) @ penalty
        multipliers += dual_steps
        last_primal, primal_residual = primal_residual, float(np.vdot(dual_steps, copies - z))
        dual_residual = len(experts) * float((z - before) @ penalty @ (z - before))
        if primal_residual + dual_residual < problem.tolerance:
            return z, round_
        # Deviances are not convex. Copies that diverge are near different minima, and need a higher penalty.
        if primal_residual > max(0.9 * last_primal, dual_residual):
            penalty_factor *= 1.5
        elif dual_residual > 10 * primal_residual:
            penalty_factor /= 1.5
    raise problem.failure()


def _penalty(expansions: list[Expansion]) -> Array:
    """The penalty matrix ρ: the experts' mean curvature, plus the size of their gradients.

    In a log parameter, a gradient brings curvature of its own size, which the average information leaves out.
    """
    slopes = np.mean([np.abs(expansion.gradient) for expansion in expansions], axis=0)
    penalty: Array = reduce(add, expansions).curvature / len(expansions) + np.diag(slopes + 1e-6)
    return penalty


def _expand(expert: Expert, problem: Problem, theta: Array) -> Expansion:
    return problem.expand(expert, theta)


def _solve_locally(
    expert: Expert, problem: Problem, theta: Array, multiplier: Array, z: Array, penalty: Array
) -> tuple[Array, Expansion]:
    """The expert's new θ, and the expansion of its own deviance there."""

    def lagrangian(theta: Array) -> Expansion:
        return problem.expand(expert, theta) + Expansion.of_quadratic(theta - z, multiplier, penalty)

    best: Descent = minimise(lagrangian, theta, problem.bounds, problem.tolerance / 100, _INNER_STEPS)
    return best.theta, best.current + Expansion.of_quadratic(best.theta - z, -multiplier, -penalty)
