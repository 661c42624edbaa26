"""The latest values of a series, in fixed memory."""

import numpy as np
from numpy.typing import NDArray


class Window:
    """Each value is stored twice, so that the latest ones are always one contiguous slice."""

    def __init__(self, size: int, *shape: int) -> None:
        self.size = size
        self.count = 0
        """How many of the values are real. Before them, the first one is repeated."""
        self._values = np.zeros((2 * size, *shape))
        self._end = size

    def push(self, value: float | NDArray[np.float64]) -> None:
        if not self.count:
            self._values[:] = value
        slot = self._end % self.size
        self._values[slot] = self._values[slot + self.size] = value
        self._end = slot + self.size + 1
        self.count += self.count < self.size

    def latest(self, count: int) -> NDArray[np.float64]:
        """A view, oldest first."""
        return self._values[self._end - count : self._end]
