"""Damped Newton descent within bounds, for a deviance whose curvature comes nearly free."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpenergyd.gp.kernels import Array
from gpenergyd.gp.model import ConvergenceError

_LONGEST_STEP = 1.5  # in a logarithm
_LEAST_DAMPING = 1e-6
_HELD = 1e15  # a curvature that keeps a parameter at its bound


@dataclass(frozen=True)
class Expansion:
    """A function near a point. The curvature is a positive semi-definite stand-in for the Hessian."""

    value: float
    gradient: Array
    curvature: Array

    def __add__(self, other: Expansion) -> Expansion:
        return Expansion(
            self.value + other.value, self.gradient + other.gradient, self.curvature + other.curvature
        )

    @staticmethod
    def of_quadratic(offset: Array, slope: Array | float, curvature: Array) -> Expansion:
        """Of slope·d + dᵀ·curvature·d/2, at d = `offset`."""
        pull = curvature @ offset
        return Expansion(float((slope + pull / 2) @ offset), slope + pull, curvature)

    @staticmethod
    def infeasible(size: int) -> Expansion:
        return Expansion(math.inf, np.zeros(size), np.zeros((size, size)))


class Descent:
    """The best point so far, and how far its expansion can be trusted (Levenberg and Marquardt)."""

    def __init__(self, theta: Array, here: Expansion, bounds: Array) -> None:
        if not math.isfinite(here.value):
            raise ConvergenceError("the covariance matrix is not positive definite at the starting values")
        self.theta, self.here, self._bounds = theta, here, bounds
        self._curvature = here.curvature
        self._damping = 1.0
        self._aim()

    def within_bounds(self, theta: Array) -> Array:
        return np.clip(theta, *self._bounds)

    def offer(self, theta: Array, there: Expansion) -> bool:
        """Move to theta if it is better, and say whether it was."""
        moved, gain = theta - self.theta, self.here.value - there.value
        promised = -Expansion.of_quadratic(moved, self.here.gradient, self._curvature).value
        if gain > 0:
            self._damping = max(self._damping * (0.25 if gain > promised / 3 else 2), _LEAST_DAMPING)
            self._curvature = _secant(there.curvature, moved, there.gradient - self.here.gradient)
            self.theta, self.here = theta, there
        else:
            self._damping = 4 * self._damping + 0.1
        self._aim()
        return gain > 0

    def _aim(self) -> None:
        """Set the damped curvature `metric`, the Newton `step` under it, and the gain that it `promises`."""
        gradient, (low, high) = self.here.gradient, self._bounds
        held = _HELD * (((self.theta <= low) & (gradient > 0)) | ((self.theta >= high) & (gradient < 0)))
        for _ in range(200):
            self.metric = self._curvature + np.diag(held + self._damping)
            self.step = -np.linalg.solve(self.metric, gradient)
            if np.abs(self.step).max() <= _LONGEST_STEP:
                self.promises = abs(float(gradient @ self.step)) / 2
                return
            self._damping *= 2
        raise ConvergenceError("the likelihood's gradient is not finite: check the kernel, or rescale y")


def _secant(curvature: Array, moved: Array, change: Array) -> Array:
    """Correct the curvature, along the last step, to what the gradients showed (one BFGS update)."""
    expected = curvature @ moved
    thought, seen = moved @ expected, moved @ change
    if thought <= 0:
        return curvature
    if seen < thought / 5:  # Powell's damping keeps it positive.
        change, seen = expected + 0.8 * thought / (thought - seen) * (change - expected), thought / 5
    corrected: Array = curvature + np.outer(change, change / seen) - np.outer(expected, expected / thought)
    return corrected


def minimise(
    expand: Callable[[Array], Expansion], theta: Array, bounds: Array, tolerance: float, max_iter: int
) -> Descent:
    """Descend until a step promises less than `tolerance`, or for `max_iter` steps: see `promises`."""
    descent = Descent(theta, expand(theta), bounds)
    for _ in range(max_iter):
        if descent.promises < tolerance:
            break
        trial = descent.within_bounds(descent.theta + descent.step)
        descent.offer(trial, expand(trial))
    return descent
