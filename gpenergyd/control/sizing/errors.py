"""The distribution of the forecast's errors, and the work that they can be expected to block."""

import math
from collections import deque
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from gpenergyd.control.sizing.queueing import blocking_rates

_MEMORY = 500
"""Ticks. From 200 to 1,000 score alike in replay."""
_STEPS = 128
"""From no demand to a full machine. A step is then under a third of a server at half load on 32 CPUs."""


class Errors:
    """The latest errors, in the square root of demand: queues swing alike at any load on that scale."""

    def __init__(self, most: int) -> None:
        """For a machine of `most` servers."""
        self.most, self._scale = most, _STEPS / math.sqrt(most)
        self._latest: deque[int] = deque()
        self._counts = np.zeros(2 * _STEPS + 1)
        demand = (np.arange(-_STEPS, 2 * _STEPS + 1).clip(0, _STEPS) / self._scale) ** 2
        rates = np.array([np.ones(len(demand)), *islice(blocking_rates(demand), most)]).clip(max=1)
        self._blocked = np.ascontiguousarray((rates * demand).T)
        """The work blocked, with a row for each step of demand and a column for 0, 1, 2... servers."""

    def add(self, forecast: float, demand: float) -> None:
        step = round(self._steps(demand) - self._steps(forecast)) + _STEPS
        self._latest.append(step)
        self._counts[step] += 1
        if len(self._latest) > _MEMORY:
            self._counts[self._latest.popleft()] -= 1

    def blocked(self, forecast: float) -> NDArray[np.float64]:
        """For 0, 1, 2... servers, the work that errors would block beyond what the forecast demand does."""
        row, count = round(self._steps(forecast)), len(self._latest)
        if not count:
            return np.zeros(self.most + 1)
        mean = self._counts.dot(self._blocked[row : row + len(self._counts)]) / count
        beyond: NDArray[np.float64] = mean - self._blocked[row + _STEPS]
        return beyond

    def _steps(self, demand: float) -> float:
        return min(math.sqrt(demand) * self._scale, _STEPS)
