"""Long work, done in slices between the loop's other duties."""

import math
import time
from collections.abc import Callable, Iterator

_SLICE_SECONDS = 0.002
"""Short enough that a burst is noticed no later for it."""

Steps = Iterator[float | None]
"""Work that yields wherever it may be interrupted: None, or the seconds for which it wants to wait."""


class Job:
    """Runs `steps` from start to end, each time that it is scheduled."""

    def __init__(self, steps: Callable[[], Steps], clock: Callable[[], float] = time.monotonic) -> None:
        self._steps, self._clock = steps, clock
        self._running: Steps | None = None
        self._next_start = math.inf
        self.due = math.inf
        """When to call `work`."""

    def schedule(self, when: float) -> None:
        """Have a run start by this time, or as soon afterwards as the one under way has ended."""
        self._next_start = min(self._next_start, when)
        if not self._running:
            self.due = self._next_start

    def work(self) -> None:
        if not self._running:
            self._running, self._next_start = self._steps(), math.inf
        deadline = self._clock() + _SLICE_SECONDS
        for wait in self._running:
            now = self._clock()
            if wait or now > deadline:
                self.due = now + (wait or 0.0)
                return
        self._running, self.due = None, self._next_start
