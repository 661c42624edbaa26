"""The standard deviation that is shown beside the forecast."""

import math

_SDS, _MISSES = 1.96, 0.05
_MIN_SD = 0.002
"""In CPUs: well under the kernel's step of 1%."""
_MEMORY_TICKS = 12
"""Load is calm and restless by turns, so the band follows only the latest errors."""
_STRETCH_RATE = 0.1
"""A miss widens the band by a tenth, and nineteen hits take that back."""
_LEAST_STRETCH, _MOST_STRETCH = 0.5, 5.0
"""So that a long run of hits or of misses is soon made up for."""


class Band:
    """The mean of recent absolute errors, stretched until 95% of errors fall within 1.96 of it."""

    def __init__(self, sd: float) -> None:
        self._sd, self._mean, self._count = sd, 0.0, -1
        self._stretch = math.sqrt(math.pi / 2)  # Right for normal errors.

    def update(self, error: float) -> float:
        self._count += 1
        if self._count:  # The first forecast knew nothing.
            stretch = self._stretch * math.exp(_STRETCH_RATE * ((abs(error) > _SDS * self._sd) - _MISSES))
            self._stretch = min(_MOST_STRETCH, max(_LEAST_STRETCH, stretch))
            self._mean += (abs(error) - self._mean) / min(self._count, _MEMORY_TICKS)
            self._sd = max(_MIN_SD, self._stretch * self._mean)
        return self._sd
