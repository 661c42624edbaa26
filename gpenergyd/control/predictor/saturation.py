"""What demand probably was when full CPUs hid it."""

import math

from gpenergyd.control.predictor.window import Window

_MEMORY = 2048
"""Ticks."""
_MAX_GUESS = 3.0
"""Times the demand served."""
_GUESS_WEIGHT = 0.3
"""In observations."""


class HiddenDemand:
    """Estimates E[d | d ≥ served] from the ticks in which demand d was seen whole."""

    def __init__(self) -> None:
        self._seen = Window(_MEMORY)
        self._before = 0.0

    def estimate(self, served: float, saturated: bool, most: float) -> float:
        """Take in one tick. The answer is `served` itself unless the CPUs were saturated."""
        self._seen.push(0.0 if saturated else served)
        if not saturated:
            self._before = served
            return served
        seen = self._seen.latest(self._seen.count)
        higher = seen[seen >= served]
        # History may never have shown more. The guess is that a rise goes half as far again, on a log scale.
        guess = served * min(_MAX_GUESS, math.sqrt(max(1.0, served / (self._before + 1e-9))))
        expected = (float(higher.sum()) + _GUESS_WEIGHT * guess) / (len(higher) + _GUESS_WEIGHT)
        return max(served, min(most, expected))
