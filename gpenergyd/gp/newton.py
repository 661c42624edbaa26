"""Damped Newton descent within bounds, for a deviance whose curvature comes nearly free."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpenergyd.gp.kernels import Array
from gpenergyd.gp.model import ConvergenceError

_MAX_STEP = 1.5  # in a log parameter: beyond a factor of e^1.5, the quadratic model is seldom right
_MIN_DAMPING = 1e-6  # keeps the step finite along a parameter that has no effect
_BOUND_CURVATURE = 1e15  # a curvature so high that it keeps a parameter at its bound


@dataclass(frozen=True)
class Expansion:
    """A function's second-order Taylor expansion, with a positive semi-definite stand-in for the Hessian."""

    value: float
    gradient: Array
    curvature: Array

    def __add__(self, other: Expansion) -> Expansion:
        return Expansion(
            self.value + other.value, self.gradient + other.gradient, self.curvature + other.curvature
        )

    @staticmethod
    def of_quadratic(offset: Array, slope: Array | float, curvature: Array) -> Expansion:
        """The expansion of slope·d + dᵀ·curvature·d/2, at d = `offset`."""
        linear = curvature @ offset
        return Expansion(float((slope + linear / 2) @ offset), slope + linear, curvature)

    @staticmethod
    def infeasible(size: int) -> Expansion:
        return Expansion(math.inf, np.zeros(size), np.zeros((size, size)))


class Descent:
    """The state of a Levenberg-Marquardt descent: the best point so far, its expansion and the damping."""

    def __init__(self, theta: Array, current: Expansion, bounds: Array) -> None:
        if not math.isfinite(current.value):
            raise ConvergenceError(
                "the covariance matrix is not positive definite at the starting values: "
                "raise the noise, or check the kernel"
            )
        self.theta, self.current, self._bounds = theta, current, bounds
        self._curvature = current.curvature
        self._damping = 1.0
        self._plan_step()

    def try_point(self, theta: Array, trial: Expansion) -> None:
        """Move to theta if it is better, and adapt the damping to how well the gain was predicted."""
        moved, gain = theta - self.theta, self.current.value - trial.value
        predicted = -Expansion.of_quadratic(moved, self.current.gradient, self._curvature).value
        if gain > 0:
            self._damping = max(self._damping * (0.25 if gain > predicted / 3 else 2), _MIN_DAMPING)
            self._curvature = _bfgs_update(trial.curvature, moved, trial.gradient - self.current.gradient)
            self.theta, self.current = theta, trial
        else:
            self._damping = 4 * self._damping + 0.1
        self._plan_step()

    def _plan_step(self) -> None:
        """Set the damped curvature `metric`, the Newton `step` under it, and its `predicted_gain`."""
        gradient, (low, high) = self.current.gradient, self._bounds
        outward = ((self.theta <= low) & (gradient > 0)) | ((self.theta >= high) & (gradient < 0))
        for _ in range(200):
            self.metric = self._curvature + np.diag(_BOUND_CURVATURE * outward + self._damping)
            self.step = -np.linalg.solve(self.metric, gradient)
            if np.abs(self.step).max() <= _MAX_STEP:
                self.predicted_gain = abs(float(gradient @ self.step)) / 2
                return
            self._damping *= 2
        raise ConvergenceError("the likelihood's gradient is not finite: check the kernel, or rescale y")


def _bfgs_update(curvature: Array, moved: Array, change: Array) -> Array:
    """Correct the curvature, along the last step, to what the gradients showed (one BFGS update)."""
    expected = curvature @ moved
    modelled, observed = moved @ expected, moved @ change
    if modelled <= 0:
        return curvature
    if observed < modelled / 5:  # Powell's damping keeps it positive.
        change = expected + 0.8 * modelled / (modelled - observed) * (change - expected)
        observed = modelled / 5
    update: Array = np.outer(change, change / observed) - np.outer(expected, expected / modelled)
    return curvature + update


def minimise(
    expand: Callable[[Array], Expansion], theta: Array, bounds: Array, tolerance: float, max_iter: int
) -> Descent:
    """Descend until the next step's `predicted_gain` is below `tolerance`, or for `max_iter` steps."""
    descent = Descent(theta, expand(theta), bounds)
    for _ in range(max_iter):
        if descent.predicted_gain < tolerance:
            break
        trial = np.clip(descent.theta + descent.step, *bounds)
        descent.try_point(trial, expand(trial))
    return descent
