"""Keeps each CPU's wake-ups and deep sleep recent: seldom read, unless someone is looking."""

import math
import time
from collections.abc import Callable, Mapping

from gpenergyd.daemon.job import Job, Steps
from gpenergyd.host.sensors.sleep import Sleep, SleepReading, SleepSensor
from gpenergyd.model.cpus import NO_CPUS, CpuSet
from gpenergyd.model.status import is_awake
from gpenergyd.model.topology import Core, Topology

_PERIOD_SECONDS = 30.0
"""Between readings that nobody asked for. One takes about 2 ms on 16 CPUs."""
_PERIOD_CPUS = 64
"""On more CPUs than this the period grows in proportion, so that the cost does not."""
_EXPORT_SECONDS = 15.0
"""The period while metrics are on: Prometheus's usual scrape interval."""
_FRESH_SECONDS = 1.0
"""A reading serves every caller for this long, so that callers cannot make the daemon spin."""
_MIN_WINDOW_SECONDS, _WINDOW_SECONDS, _MAX_WINDOW_SECONDS = 0.5, 5.0, 45.0
"""/proc/stat counts in hundredths of a second, which is 2% of the shortest. The longest is still recent."""
_APPLY_SECONDS = 0.5
"""By then a new plan's masks are written, and its threads have moved."""


class SleepWatch:
    """A window starts only after the parked CPUs last changed."""

    def __init__(
        self,
        sensor: SleepSensor,
        topology: Callable[[], Topology],
        clock: Callable[[], float] = time.monotonic,
        measured: Callable[[float, Mapping[int, Sleep], CpuSet], None] = lambda *_: None,
    ) -> None:
        """`measured` hears of each result: the seconds that it adds, its figures, and the parked CPUs."""
        self._measured = measured
        self._sensor, self._topology, self._clock = sensor, topology, clock
        self._readings: list[tuple[float, SleepReading]] = []
        self._waiting: list[Callable[[], None]] = []
        self._parked, self._exporting = NO_CPUS, False
        self._planned_at = self._asked_at = self._read_at = self._measured_at = self._hurried_at = -math.inf
        self.cpus: dict[int, Sleep] = {}
        """The latest figures."""
        self.awake: tuple[Core, ...] = ()
        """The parked cores that were measured not to sleep."""
        self.job = Job(self._measure, clock)
        self.job.schedule(clock())

    def follow(self, parked: CpuSet, exporting: bool) -> None:
        """Take note of the CPUs that are really parked, and of whether metrics are on."""
        self._exporting = exporting
        if parked == self._parked:
            return
        now = self._clock()
        self._parked, self._planned_at, self._readings = parked, now, []
        self.awake = tuple(core for core in self.awake if parked.issuperset(core.cpus))
        # A plan that changes often must not cost a reading each time, unless someone is looking.
        watched = exporting or now < self._asked_at + _MAX_WINDOW_SECONDS
        self.job.schedule(max(now + _APPLY_SECONDS, self._read_at + (0 if watched else self._period / 2)))

    def when_fresh(self, answer: Callable[[], None]) -> None:
        """Call `answer` once the figures are up to date. Just after a change of plan, that is at once."""
        now = self._asked_at = self._clock()
        if self.cpus and now < max(self._measured_at, self._planned_at + _APPLY_SECONDS) + _FRESH_SECONDS:
            return answer()
        self._waiting.append(answer)
        return self.job.schedule(now)

    @property
    def _period(self) -> float:
        period = _PERIOD_SECONDS * max(1, len(self._topology().cpus) / _PERIOD_CPUS)
        return _EXPORT_SECONDS if self._exporting else period

    def _measure(self) -> Steps:
        yield max(0.0, self._planned_at + _APPLY_SECONDS - self._clock())
        if self._waiting:
            oldest = self._clock() - _MAX_WINDOW_SECONDS
            self._readings = [each for each in self._readings if each[0] > oldest]
        yield from self._read()
        if len(self._readings) == 1 and (self._waiting or self._clock() < self._asked_at + _WINDOW_SECONDS):
            yield _MIN_WINDOW_SECONDS
            yield from self._read()
        now, pause = self._clock(), self._period
        # A plan's first window is short, so that a note comes soon; but not that of each of many plans.
        if len(self._readings) == 1 and (self._parked or self._exporting) and now > self._hurried_at + pause:
            self._hurried_at, pause = now, _WINDOW_SECONDS
        self.job.schedule(now + pause)
        while self._waiting:
            self._waiting.pop()()
            yield None

    def _read(self) -> Steps:
        now, topology, readings = self._clock(), self._topology(), self._readings
        if readings and now < readings[-1][0] + _MIN_WINDOW_SECONDS:
            return
        after = yield from self._sensor.read(topology.cpus)
        # If the plan has changed meanwhile, `follow` has dropped this list and the reading goes with it.
        readings.append((now, after))
        seconds, self._read_at = now - self._read_at, now
        while len(readings) > 2 and readings[1][0] <= now - _WINDOW_SECONDS:
            del readings[0]
        if len(readings) < 2:
            return
        before, cpus = readings[0][1], {}
        for cpu in after.keys() & before.keys():
            if sleep := self._sensor.between(cpu, before[cpu], after[cpu]) or self.cpus.get(cpu):
                cpus[cpu] = sleep
            yield None
        if readings is self._readings:
            self.cpus, self._measured_at = cpus, now
            self._measured(seconds, cpus, self._parked)
            self.awake = tuple(core for core in topology.cores if self._is_awake(core))

    def _is_awake(self, core: Core) -> bool:
        if not self._parked.issuperset(core.cpus):
            return False
        siblings = [self.cpus[cpu] for cpu in core.cpus if cpu in self.cpus]
        return is_awake((each.wakeups for each in siblings), (each.busy for each in siblings))
