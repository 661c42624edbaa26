"""The margin for error, learned from the blocking that parking has really caused."""

import math

_KEEP = 1 - 1 / 3000
"""Of the account, each tick."""
_AIM = 0.95
"""The share of the allowed blocking at which the forecast is taken at its word."""
_OPENING_TICKS = 20
"""The account counts this many more ticks as just on the aim, so that its first few do not swing it."""

# Each slope is per unit of the allowed blocking used.
_SPREAD_SLOPE, _MIN_SPREAD, _MAX_SPREAD = 10.0, 0.3, 3.0
_LIMIT_SLOPE, _MIN_LIMIT = 20.0, 0.4
_SURPRISE_SLOPE, _MAX_SURPRISE = 20.0, 7.0


class Margin:
    """An account of the work blocked, against what `max_blocking` allowed. Caution rises with it."""

    def __init__(self) -> None:
        self._blocked = self._allowed = self._worst = 0.0
        self._used = self._used_beyond_one_burst = 0.0

    def charge(self, demand: float, blocking: float, max_blocking: float) -> None:
        """Enter one tick, in which `blocking` was the share of `demand` that parking held up."""
        self._blocked = _KEEP * self._blocked + demand * blocking
        self._allowed = _KEEP * self._allowed + demand * max_blocking + 1e-12
        opening = _OPENING_TICKS * demand * max_blocking
        self._used = (self._blocked + _AIM * opening) / (self._allowed + opening)
        # One burst is no pattern, and must not keep an idle machine awake.
        self._worst = max(_KEEP * self._worst, demand * blocking)
        self._used_beyond_one_burst = (self._blocked - self._worst) / self._allowed

    @property
    def spread(self) -> float:
        """What the forecast's standard deviation is multiplied by."""
        return min(_MAX_SPREAD, max(_MIN_SPREAD, 1 + _SPREAD_SLOPE * (self._used - _AIM)))

    @property
    def limit(self) -> float:
        """The share of `max_blocking` to size for. Under 1, it pays off a debt while the load is steady."""
        return min(1.0, max(_MIN_LIMIT, 1 - _LIMIT_SLOPE * (self._used - 1)))

    @property
    def surprise(self) -> float:
        """How many times likelier than they have been to take past surprises for."""
        return math.exp(min(_MAX_SURPRISE, _SURPRISE_SLOPE * (self._used_beyond_one_burst - 1)))
