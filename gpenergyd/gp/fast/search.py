"""The starting points and bounds of the likelihood search that the C code runs."""

from __future__ import annotations

import math
from typing import NamedTuple, TypeAlias

import numpy as np

from gpenergyd.gp import _native
from gpenergyd.gp.fast.terms import Terms
from gpenergyd.gp.kernels import Array, Kernel
from gpenergyd.gp.model import ConvergenceError

Point: TypeAlias = list[float]
"""ln length and ln(scale/noise) of each term."""

_MAX_RATIO = math.log(1e4)  # of a scale to the noise, or its inverse: beyond it the solvers lose digits
_MIN_LENGTH = 0.1  # in spacings: a shorter term cannot be told from noise
_MAX_LENGTH = 100.0  # in spans: a longer term cannot be told from a constant
_STARTING_RATIOS = (math.log(0.2), math.log(300))  # outside them, the likelihood is nearly flat
# Starts that cover the plausible values: a share of the range of ln length, and an ln ratio.
_GUESSES = ((0.0, 0.0), (0.25, 0.5), (0.5, 0.0), (0.75, 0.5))


class Optimum(NamedTuple):
    point: Point
    noise: float
    cost: float
    """Minus the log likelihood, up to a constant."""
    misfit: float
    """The nats of structure left in the exact likelihood's residuals. White ones mostly give less than 0."""


class Search(NamedTuple):
    """A search for hyper-parameters, on samples that are typically `spacing` apart and cover `span`."""

    terms: Terms
    spacing: float
    span: float

    def given(self) -> Point:
        """The point that holds the terms' current lengths and scales."""
        return [math.log(max(value, 1e-300)) for _, *values in self.terms for value in values]

    def clamp_start(self, point: Point) -> Point:
        """The nearest useful start. At extreme lengths or signal-to-noise ratios the gradient vanishes."""
        ranges = [(math.log(self.spacing / 2), math.log(self.span)), _STARTING_RATIOS] * len(self.terms)
        return [min(max(value, low), high) for value, (low, high) in zip(point, ranges, strict=True)]

    def is_white(self, point: Point) -> bool:
        """Whether a term is shorter than the spacing, and so hard to tell from noise."""
        return min(point[::2]) < math.log(self.spacing)

    def starts(self) -> list[Point]:
        """The given point, and others that suit the times: lengths from the spacing to the span."""
        count, low, high = len(self.terms), math.log(self.spacing), math.log(self.span)
        by_length = sorted(range(count), key=lambda index: self.terms[index][1])
        ranks = [by_length.index(index) for index in range(count)]
        # Where the terms differ in smoothness, also try them with their lengths in the reverse order.
        unlike = len({term[0] for term in self.terms}) > 1
        orders = [ranks, [count - 1 - rank for rank in ranks]] if unlike else [ranks]
        guesses = [
            [value for rank in order for value in (low + (high - low) * (rank + offset) / count, ratio)]
            for order in orders
            for offset, ratio in _GUESSES
        ]
        return [self.clamp_start(self.given()), *guesses]

    def whittle(
        self, spectrum: tuple[Array, Array, float], starts: list[Point], descents: int, max_iter: int
    ) -> Optimum:
        """The best point by Whittle's likelihood, descending from the likeliest starts."""
        return self._run(*spectrum, starts, descents, max_iter)

    def exact(self, t: Array, y: Array, starts: list[Point], descents: int, max_iter: int) -> Optimum:
        """The best point by the exact likelihood of centred values at sorted times."""
        return self._run(t, y, 0.0, starts, descents, max_iter)

    def _run(
        self,
        first: Array,
        second: Array,
        step: float,
        starts: list[Point],
        descents: int,
        max_iter: int,
    ) -> Optimum:
        lower = [math.log(_MIN_LENGTH * self.spacing), -_MAX_RATIO] * len(self.terms)
        upper = [math.log(_MAX_LENGTH * self.span), _MAX_RATIO] * len(self.terms)
        points = np.array(starts)
        try:
            noise, cost, misfit = _native.maximize(
                first, second, step, self.terms, np.array([lower, upper]), points, descents, max_iter
            )
        except ArithmeticError:
            raise ConvergenceError("the likelihood is not finite at any start: check the size of y") from None
        return Optimum(points[0].tolist(), noise, cost, misfit)


def kernel_at(kernel: Kernel, point: Point, noise: float) -> Kernel:
    """A kernel of the same form, with a point's values."""
    return kernel.with_theta([value + index % 2 * math.log(noise) for index, value in enumerate(point)])
