"""How many of a service's threads run at once. A look reads its CPU clocks 50 times a second, for a while."""

import math
from collections import Counter
from dataclasses import dataclass, field

from gpenergyd.model.sample import FanOut, Service

WINDOW_SECONDS = 0.02
"""A spurt of 50 ms fills one. Another process's CPU clock moves at kernel ticks, so it cannot be shorter."""
_LONG_TURN_SECONDS = 0.001
"""Threads that run for less at a time cannot keep each other waiting long, so no look is taken."""
_LOOK_SECONDS = 10.0
_LOOK_AGAIN_SECONDS = 300.0
"""So looking costs a thirtieth of 50 wake-ups a second."""
_LOOK_SOONER_SECONDS = 30.0
_POOL_SECONDS = 20.0
"""What a look saw is dropped once the service has had no long turns for this long, or has ended."""
_STILL_BUSY = 0.25
"""Of the load that the look saw. Long turns at less than this are other work, and prolong nothing."""
_QUEUEING = 0.25
"""A service that waits for this share of its running time is looked at sooner."""


@dataclass
class _Look:
    began: float
    young: bool
    """The service had not settled, so this may be its start-up."""
    at_once: Counter[int] = field(default_factory=Counter)
    """For each number of threads, the windows in which so many ran."""
    work: float = 0.0
    running: float = 0.0
    turns: float = 0.0
    """With `running`, of the sampled threads in the ticks of the look."""


class FanOutWatch:
    """Of one service. It is told what the counters show, and reads nothing itself."""

    def __init__(self) -> None:
        self._looks: list[_Look] = []
        """The latest; and until that is over, the one before."""
        self._long_turns_until = 0.0
        self._clock: tuple[float, float] | None = None

    def is_looking(self, now: float) -> bool:
        return bool(self._looks) and now < self._looks[-1].began + _LOOK_SECONDS

    def tick(self, service: Service, seconds: float, now: float) -> FanOut | None:
        """Take in the rates of the last `seconds`, and tell what is known. It may start a look."""
        last = self._looks[-1] if self._looks else _Look(-math.inf, False)
        as_busy = service.running >= _STILL_BUSY * last.running / _LOOK_SECONDS
        if service.threads > 1 and as_busy and service.running > _LONG_TURN_SECONDS * service.wakeups > 0:
            self._long_turns_until = now + _POOL_SECONDS
            sooner = last.young or service.waiting > _QUEUEING * service.running
            if now >= last.began + (_LOOK_SOONER_SECONDS if sooner else _LOOK_AGAIN_SECONDS):
                self._looks.append(_Look(now, not service.packed))
        elif now > self._long_turns_until or not service.sampled:
            self._looks = []
        if self.is_looking(now):
            self._looks[-1].running += service.running * seconds
            self._looks[-1].turns += service.wakeups * seconds
        else:
            self._looks, self._clock = self._looks[-1:], None
        if not (work := sum([look.work for look in self._looks])):
            return None
        turn = sum([look.running for look in self._looks]) / sum([look.turns for look in self._looks])
        return FanOut(sum([look.at_once for look in self._looks], Counter()), work, turn)

    def window(self, now: float, cpu_seconds: float, threads: int) -> None:
        """During a look, take in the CPU time so far of the service's processes."""
        before, self._clock = self._clock, (now, cpu_seconds)
        if before and (seconds := now - before[0]) > WINDOW_SECONDS / 2:
            running = min(max(cpu_seconds - before[1], 0.0) / seconds, threads)
            self._looks[-1].at_once[round(running)] += 1
            self._looks[-1].work += running

    def processes_changed(self) -> None:
        """The next CPU time cannot be compared with the last."""
        self._clock = None
