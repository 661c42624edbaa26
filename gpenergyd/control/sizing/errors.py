"""The distribution of the forecast's errors, and the work that they can be expected to block."""

import math
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from gpenergyd.control.sizing.queueing import blocking_rates

_KEEP = 1 - 1 / 500
"""Of each error's weight, a tick. They fade and never drop out, so a high price still finds a rare spike."""
_TINY = 1e-30
"""Keeps faded weights from becoming subnormal numbers, which are slow."""
_STEPS = 128
"""From no demand to a full machine. A step is then under a third of a server at half load on 32 CPUs."""


class Errors:
    """Past errors, in the square root of demand: queues swing alike at any load on that scale."""

    def __init__(self, most: int) -> None:
        """For a machine of `most` servers."""
        self.most, self._scale = most, _STEPS / math.sqrt(most)
        self._weights, self._total = np.zeros(2 * _STEPS + 1), _TINY
        self._weights[_STEPS] = _TINY
        demand = (np.arange(-_STEPS, 2 * _STEPS + 1).clip(0, _STEPS) / self._scale) ** 2
        rates = np.array([np.ones(len(demand)), *islice(blocking_rates(demand), most)]).clip(max=1)
        added = np.where(rates < 1, rates - rates[-1], 1.0)
        added[-1] = 0.0
        self._blocked = np.ascontiguousarray((added * demand).T)
        """The work that parking blocks, with a row a step of demand and a column for 0, 1, 2... servers."""

    def add(self, forecast: float, demand: float) -> None:
        step = round(self._steps(demand) - self._steps(forecast)) + _STEPS
        self._weights *= _KEEP
        self._weights += _TINY
        self._weights[step] += 1
        self._total = _KEEP * self._total + 1

    def blocked(self, forecast: float) -> NDArray[np.float64]:
        """For 0, 1, 2... servers, the work that errors would block beyond what the forecast demand does."""
        row = round(self._steps(forecast))
        mean = self._weights.dot(self._blocked[row : row + len(self._weights)]) / self._total
        beyond: NDArray[np.float64] = mean - self._blocked[row + _STEPS]
        return beyond

    def _steps(self, demand: float) -> float:
        return min(math.sqrt(demand) * self._scale, _STEPS)
