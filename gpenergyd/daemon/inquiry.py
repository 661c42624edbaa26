"""Decides when to measure who wakes the CPUs: for `gpenergyctl why`, and for the note in the status."""

import math
import time
from collections.abc import Callable, Iterable

from gpenergyd.config import Config
from gpenergyd.daemon.job import Job, Steps
from gpenergyd.daemon.remedies import remedy
from gpenergyd.daemon.units import summarize_units
from gpenergyd.host.kernel.procfs import uptime
from gpenergyd.host.sensors.wakers import Wakers
from gpenergyd.host.threads.processes import Process
from gpenergyd.model.cpus import NO_CPUS
from gpenergyd.model.plan import Plan
from gpenergyd.model.status import Mode
from gpenergyd.model.why import Why

_MEASURE_SECONDS = 1.5
"""Long enough to see a timer of one second, and short enough to wait for."""
_FRESH_SECONDS = 3.0
"""A result serves every caller for this long, so that callers cannot make the daemon spin."""
_NOTE_SECONDS, _UNREAD_NOTE_SECONDS = 60.0, 300.0
"""Between measurements for the note, with and without a reader. Each costs about five process scans."""


class Inquiry:
    def __init__(
        self,
        wakers: Wakers,
        processes: Callable[[], Iterable[Process]],
        config: Config,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._wakers, self._processes, self._config, self._clock = wakers, processes, config, clock
        self._mode: Mode = "observing"
        self._parked, self._cpus = NO_CPUS, 0
        self._waiting: list[Callable[[Why], None]] = []
        self._latest: Why | None = None
        self._latest_at = self._blamed_at = self._asked_at = -math.inf
        self._blame: Why | None = None
        self._busy = False
        self.job = Job(self._measure, clock)

    @property
    def blame(self) -> Why | None:
        """The latest result from a time when cores were parked, unless it is too old to quote."""
        return self._blame if self._clock() < self._blamed_at + _UNREAD_NOTE_SECONDS + _NOTE_SECONDS else None

    def follow(self, plan: Plan, mode: Mode, config: Config) -> None:
        if (mode, config) != (self._mode, self._config):
            self._latest = self._blame = None
            self._blamed_at = -math.inf
        self._mode, self._config = mode, config
        self._parked = plan.resting
        self._cpus = len(plan.active) + len(plan.parked) + len(plan.offline)

    def ask(self, answer: Callable[[Why], None]) -> None:
        """Call `answer` with a fresh result, now or in a second or two."""
        if self._latest and self._clock() < self._latest_at + _FRESH_SECONDS:
            return answer(self._latest)
        self._waiting.append(answer)
        return self._start()

    def note_interest(self) -> None:
        """Someone has asked for the status."""
        self._asked_at = self._clock()

    def find_culprits(self) -> None:
        """Renew `blame` if it is due. Call it while parked cores are awake."""
        period = _NOTE_SECONDS if self._asked_at > self._blamed_at else _UNREAD_NOTE_SECONDS
        if self._clock() >= self._blamed_at + period:
            self._start()

    def _start(self) -> None:
        if not self._busy:
            self._busy = True
            self.job.schedule(self._clock())

    def _measure(self) -> Steps:
        began, mode, parked = self._clock(), self._mode, self._parked
        processes = list(self._processes())
        activities, interrupts = yield from self._wakers.measure(processes, parked, _MEASURE_SECONDS)
        units = yield from summarize_units(
            activities, lambda process: remedy(process, self._config, self._cpus, uptime())
        )
        now = self._latest_at = self._clock()
        why = self._latest = Why(mode, tuple(sorted(parked)), round(now - began, 2), units, tuple(interrupts))
        if parked:
            self._blame, self._blamed_at = why, now
        while self._waiting:
            self._waiting.pop()(why)
            yield None
        self._busy = False
