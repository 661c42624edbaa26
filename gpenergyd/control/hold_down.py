"""A memory of trouble, which grows when the trouble comes back."""

import math

_CALM_SECONDS = 100.0
"""Trouble that returns sooner than this lengthens the next hold, in proportion; later shortens it."""
_LONGEST_SECONDS = 3600.0
_GONE_SECONDS = 10.0
"""A hold ends, and is forgotten, once the load behind it has been away for this long."""
_GONE_SHARE = 0.4
"""Under half, because one tick may catch two rounds of a periodic load."""


class HoldDown:
    """Holds a number of servers active for a while after each trigger."""

    def __init__(self, first_seconds: float) -> None:
        self._first = self._span = first_seconds
        self._until = self._seen = -math.inf
        self._load = 0.0
        self._fresh = False
        self.servers = 0.0
        """What is held; 0 between holds."""
        self.why = ""

    def trigger(self, time: float, servers: float, demand: float, why: str) -> None:
        """Trouble came with `demand`, and `servers` should cure it."""
        if not self.servers:
            calm = max(time - self._until, 1.0)
            self._span = min(max(self._span * _CALM_SECONDS / calm, self._first), _LONGEST_SECONDS)
            self._load = 0.0
        if servers > self.servers:
            self.servers, self.why = servers, why
        self._until, self._seen = time + self._span, time
        self._load, self._fresh = max(self._load, demand), True

    def update(self, time: float, demand: float) -> None:
        """Call it once a tick, before any trigger."""
        if not self.servers:
            return
        if self._fresh:
            # The trigger may have seen only the start of the load.
            self._load, self._fresh = max(self._load, demand), False
        if demand >= _GONE_SHARE * self._load:
            self._seen = time
        if time - self._seen >= _GONE_SECONDS:
            self.forget()
        elif time >= self._until:
            self.servers, self._until = 0.0, time

    def discount(self, seconds: float) -> None:
        """These seconds had every core active, so their calm proves nothing."""
        if not self.servers:
            self._until += seconds

    def forget(self) -> None:
        self.servers, self._until = 0.0, -math.inf
