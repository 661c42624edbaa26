"""Grow at once, and shrink slowly: every change re-pins threads and moves interrupts."""

import math
from collections import deque

_HOLD_SECONDS = 10.0
_JITTER = 0.3
"""Times the square root of the servers. A larger fall is a change in the load, and is followed at once."""


class Pace:
    """Holds the most servers needed of late, so that jitter does not park and wake a core by turns."""

    def __init__(self) -> None:
        self._now = 0.0
        self._peaks: deque[tuple[float, float]] = deque()
        """Times and servers, the oldest and highest first."""

    def follow(self, needed: float, seconds: float) -> float:
        """The servers to keep, `seconds` after the last call."""
        self._now += seconds
        peaks, ceiling = self._peaks, needed + _JITTER * math.sqrt(needed)
        while peaks and peaks[-1][1] <= needed:
            peaks.pop()
        peaks.append((self._now, needed))
        while self._now - peaks[0][0] >= _HOLD_SECONDS or peaks[0][1] > ceiling:
            peaks.popleft()
        return peaks[0][1]
