"""The waiting that parking does not cause: throttled containers, a busy hypervisor and the like."""

from collections import deque

_MEMORY_TICKS = 9
_STEP_TICKS = 3
"""A rise that lasts this long is the new level."""
_REVIEW_TICKS = 20
_HEADROOM = 1.25
_MAX_SPREAD = 8.0
"""The ceiling over the median, at most: a few restless ticks on a quiet machine must not blind us."""
_PROOF = 3.0
"""The excess, added up over ticks, in units of the noise."""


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
        self.ceiling = min(_HEADROOM * self.usual + 3 * (high - ranked[0]), _MAX_SPREAD * self.usual)

    @property
    def noise(self) -> float:
        """The part of the ceiling that is there because the background swings."""
        return max(0.0, self.ceiling - _HEADROOM * self.usual)

    def excess(self, waiting: float, absorbable: float) -> float:
        """Take in a tick with cores parked, and tell the waiting that parking is shown to have caused.

        The parked CPUs could have served `absorbable` at most. This is a CUSUM test: where the background is
        steady one tick is proof, and elsewhere a few are.
        """
        self._bound(waiting)
        excess, proof = min(waiting - self.ceiling, absorbable - self.noise), _PROOF * self.noise
        self._excess = min(max(0.0, self._excess + excess), proof)
        return excess if self._excess >= proof else 0.0

    def _bound(self, waiting: float) -> None:
        """Fewer cores wait no less, so a background that has ended shows even while they are parked."""
        self._since.append(waiting)
        if len(self._since) == _REVIEW_TICKS:
            if (most := 3 * max(self._since)) < self.ceiling:
                self._whole.clear()
                self.usual, self.ceiling = min(self.usual, most), most
            self._since.clear()
