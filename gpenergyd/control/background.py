"""The waiting that parking does not cause: throttled containers, a busy hypervisor and the like."""

from collections import deque

_MEMORY_TICKS = 9
_STEP_TICKS = 3
"""A rise that lasts this long is the new level."""
_REVIEW_TICKS = 20
_MAX_SPREAD = 8.0
"""The ceiling over the median, at most: a few restless ticks on a quiet machine must not blind us."""
_PROOF = 3.0
"""Ceilings' worth of excess, added up over ticks."""


class Background:
    """Learned while every core is active. In run-queue seconds a second."""

    def __init__(self) -> None:
        self._whole: deque[float] = deque(maxlen=_MEMORY_TICKS)
        self._since: list[float] = []
        self._excess = 0.0
        self.usual = 0.0
        self.ceiling = 0.0
        """What it seldom exceeds."""

    def learn(self, waiting: float) -> None:
        """From a tick with every core active."""
        self._whole.append(waiting)
        self._since.clear()
        self._excess = 0.0
        ranked = sorted(self._whole)
        self.usual = max(ranked[len(ranked) // 2], min(list(self._whole)[-_STEP_TICKS:]))
        high = ranked[-2:][0]
        self.ceiling = min(1.25 * self.usual + 3 * (high - ranked[0]), _MAX_SPREAD * self.usual)

    def is_exceeded(self, waiting: float) -> bool:
        """Take in a tick with cores parked, and tell whether the waiting is more than chance explains.

        This is a CUSUM test: where there is hardly any background one tick is proof, and elsewhere a few are.
        """
        self._bound(waiting)
        proof = _PROOF * self.ceiling
        self._excess = min(max(0.0, self._excess + waiting - self.ceiling), proof)
        return self._excess >= proof

    def _bound(self, waiting: float) -> None:
        """Fewer cores wait no less, so a background that has ended shows even while they are parked."""
        self._since.append(waiting)
        if len(self._since) == _REVIEW_TICKS:
            if (most := 3 * max(self._since)) < self.ceiling:
                self._whole.clear()
                self.usual, self.ceiling = min(self.usual, most), most
            self._since.clear()
