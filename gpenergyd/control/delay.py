"""The run-queue delay that parking adds, as measured and as foreseen. Waiting is in seconds a second."""

import math
from collections import deque
from itertools import count

from gpenergyd.model.sample import FanOut

_MEMORY_TICKS = 9
_STEP_TICKS = 3
"""A rise that lasts this long is the new level."""
_REVIEW_TICKS = 20
_HEADROOM = 1.25
"""Waiting varies with the load, which may be this much higher than when the baseline was learned."""
_MAX_SPREAD = 8.0
"""The ceiling over the median, at most: a few restless ticks on a quiet machine must not blind us."""
_PROOF_NOISES = 3.0
_PROOF_SECONDS = 0.02
"""The excess waiting that proves a delay, on top of the noise. One preemption costs a few milliseconds."""
_STALL_SECONDS = 0.1
"""One stalled thread can add this much to one tick by chance, so less is proof only if it comes again."""


class Delay:
    """Of the machine or of one service, against a baseline learned while parking could not delay it.

    The baseline holds the waiting that parking does not cause: a container's quota, a busy hypervisor.
    """

    def __init__(self) -> None:
        self._unparked: deque[float] = deque(maxlen=_MEMORY_TICKS)
        self._since: list[float] = []
        self._excess = self._ceiling = 0.0
        self.baseline = 0.0

    def learn(self, waiting: float) -> None:
        """From a tick in which it had every core."""
        self._unparked.append(waiting)
        self._since.clear()
        self._excess = 0.0
        ranked = sorted(self._unparked)
        self.baseline = max(ranked[len(ranked) // 2], min(list(self._unparked)[-_STEP_TICKS:]))
        high = ranked[-2:][0]
        self._ceiling = min(_HEADROOM * self.baseline + 3 * (high - ranked[0]), _MAX_SPREAD * self.baseline)

    def is_felt(self, waiting: float, allowed: float, explicable: float, seconds: float, wary: bool) -> bool:
        """Take in a tick with cores parked, and tell whether parking is shown to add more than `allowed`.

        A rise beyond `explicable` has another cause. This is a CUSUM test: a large excess is proof in one
        tick, unless `wary`, and a small one in several.
        """
        self._lower_baseline(waiting)
        excess = waiting - self._ceiling - allowed if waiting - self.baseline <= explicable else -math.inf
        noise = max(0.0, self._ceiling - _HEADROOM * self.baseline)
        proof, excess = _PROOF_SECONDS + _PROOF_NOISES * noise, excess * seconds
        if wary or excess < _STALL_SECONDS:
            excess = min(excess, 0.6 * proof)
        self._excess = max(0.0, self._excess + excess)
        felt = self._excess >= proof
        if felt:
            self._excess = 0.0
        return felt

    def _lower_baseline(self, waiting: float) -> None:
        """Fewer cores wait no less, so a cause of waiting that has ended shows even while they are parked."""
        self._since.append(waiting)
        if len(self._since) == _REVIEW_TICKS:
            if (most := 3 * max(self._since)) < self._ceiling:
                self._unparked.clear()
                self.baseline, self._ceiling = min(self.baseline, most), most
            self._since.clear()


def cores_needed(fan_out: FanOut, max_delay: float, sibling: float) -> int:
    """The fewest cores on which a service's turns would take no more than `max_delay` longer on average.

    When n threads share s servers, each takes n/s − 1 longer. A core's second thread adds `sibling` servers.
    """
    allowed = max_delay / fan_out.turn * fan_out.work

    def added(cores: int) -> float:
        crowded = [(n, times) for n, times in fan_out.moments.items() if n > cores]
        return sum(n * times * (n / (cores + sibling * min(n - cores, cores)) - 1) for n, times in crowded)

    return next(cores for cores in count(1) if added(cores) <= allowed)
