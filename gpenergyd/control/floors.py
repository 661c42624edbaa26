"""What must stay active, and until when. Floors rise at once and fall only as they lapse."""

import math
from collections import deque
from typing import NamedTuple

from gpenergyd.control.reasons import Cause, Why
from gpenergyd.model.cpus import CpuSet

_HYSTERESIS_SECONDS = 10.0
"""The forecast's answer holds this long, because every change re-pins threads and moves interrupts."""
_JITTER = 0.3
"""Times the square root of the servers. A larger fall is a change in the load, and is followed at once."""
_GONE_SECONDS = 10.0
"""Longer than the pause between the rounds of a pool."""
_GONE_SHARE = 0.4
"""Under half, because one tick may catch two rounds of a periodic load."""
_FORECAST = Why(Cause.FORECAST)


class Floor(NamedTuple):
    """Among `cpus`, at least this many cores and this many servers are active, or else all of them."""

    why: Why
    until: float = math.inf
    servers: float = 0.0
    cores: int = 0
    cpus: CpuSet | None = None
    """None for the whole machine."""
    load: float = 0.0
    """The demand that it answers. It lapses early once demand has stayed well below this."""


class Floors:
    def __init__(self) -> None:
        self._floors: list[Floor] = []
        self._recent: deque[tuple[float, float]] = deque()
        """The time and demand of the latest ticks."""

    def advance(self, time: float, demand: float) -> None:
        """Drop what has lapsed by this tick."""
        self._recent.append((time, demand))
        while self._recent[0][0] < time - _GONE_SECONDS:
            self._recent.popleft()
        self._floors = [
            floor
            for floor in self._floors
            if time < floor.until
            and (not floor.load or any(seen >= _GONE_SHARE * floor.load for _, seen in self._recent))
        ]

    def add(self, *floors: Floor) -> None:
        """Each takes the place of any of its kind that is neither higher nor longer."""
        for new in floors:
            self._floors = [
                old
                for old in self._floors
                if old.why.cause is not new.why.cause
                or old.cpus != new.cpus
                or old.servers > new.servers
                or old.cores > new.cores
                or old.until > new.until
            ]
            self._floors.append(new)

    def follow_forecast(self, time: float, servers: float) -> None:
        self.lift(Cause.FORECAST, above=servers + _JITTER * math.sqrt(servers))
        self.add(Floor(_FORECAST, time + _HYSTERESIS_SECONDS, servers))

    def lift(self, cause: Cause, above: float = -1.0) -> None:
        self._floors = [old for old in self._floors if old.why.cause is not cause or old.servers <= above]

    def has(self, cause: Cause) -> bool:
        return any(floor.why.cause is cause for floor in self._floors)

    def in_order(self) -> list[Floor]:
        """In the order to meet them: the narrowest first, since their cores count towards the wider ones."""
        return sorted(
            self._floors, key=lambda f: (len(f.cpus) if f.cpus else math.inf, f.why.cause, -f.servers)
        )
