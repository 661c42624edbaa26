"""How often each CPU wakes, and how long it sleeps deeply. Reading these counters wakes no CPU.

A cpuidle state's `usage` and `time` advance only when the CPU leaves it, so they miss the sleep under
way. The idle time in /proc/stat includes it. Deep sleep is therefore idle time less that in shallow states.
"""

import time
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpenergyd.host.kernel.idle import IdleState, idle_states, limit_file, parse_limit
from gpenergyd.host.kernel.procfs import CLOCK_TICKS
from gpenergyd.host.kernel.sysfs import read_number, read_value
from gpenergyd.host.sensors.counters import Counters
from gpenergyd.host.sensors.interrupt_counts import read_interrupts

_SPINNING = ("POLL", "snooze")
"""Leaving these states is no wake-up."""
_LONG_SLEEP_SECONDS = 0.02
"""Longer than any kernel tick. A governor spends such sleeps in a shallow state only under a limit."""
_UNDER_WAY_SHARE = 0.1
"""Less idle time than this outside every state may be rounding and the cost of entering them."""


@dataclass(frozen=True, slots=True)
class Sleep:
    """One CPU between two readings."""

    wakeups: float
    """A second."""
    deep: float | None
    """The share of the time in deep idle states; None if the kernel has no idle states."""
    busy: float
    """The share of the time at work. A CPU that never rests never wakes, either."""


class Totals(NamedTuple):
    """One CPU's counters. Times are in seconds."""

    time: float
    busy: float
    idle: float
    wakeups: int
    deep_sleeps: int | None = None
    """None without idle states."""
    shallow: float = 0.0


SleepReading = dict[int, Totals]
"""By CPU, for those online."""


@dataclass(slots=True)
class _Counted:
    state: IdleState
    usage: int = 0
    seconds: float = 0.0


class SleepSensor:
    def __init__(self, root: Path, clock: Callable[[], float] = time.monotonic) -> None:
        self._root, self._clock = root, clock
        self._counters = Counters(root)
        self._states: dict[int, list[_Counted]] = {}
        self._kept_shallow: dict[int, bool] = {}
        """Whether a CPU's latest long sleeps were shallow, as they are under /dev/cpu_dma_latency."""

    def read(self, cpus: Iterable[int]) -> Generator[None, None, SleepReading]:
        """Yields after each CPU. Without idle states, every interrupt counts as a wake-up."""
        stat, now = self._counters.read(), self._clock()
        times = {cpu: (busy / CLOCK_TICKS, idle / CLOCK_TICKS) for cpu, (busy, idle) in stat.cpus.items()}
        reading: SleepReading = {}
        interrupts = None
        for cpu in filter(times.__contains__, cpus):
            yield
            busy, idle = times[cpu]
            if counts := self._read_states(cpu):
                reading[cpu] = Totals(now, busy, idle, *counts)
                continue
            if interrupts is None:
                interrupts = yield from self._count_interrupts()
            if cpu in interrupts:
                reading[cpu] = Totals(now, busy, idle, interrupts[cpu])
        return reading

    def between(self, cpu: int, before: Totals, after: Totals) -> Sleep | None:
        """None if a counter was reset meanwhile."""
        seconds, wakeups = after.time - before.time, after.wakeups - before.wakeups
        idle, shallow = after.idle - before.idle, after.shallow - before.shallow
        if min(wakeups, shallow) < 0 or seconds <= 0:
            return None
        busy = _share(after.busy - before.busy, seconds)
        if before.deep_sleeps is None or after.deep_sleeps is None:
            same_source = before.deep_sleeps == after.deep_sleeps
            return Sleep(wakeups / seconds, None, busy) if same_source else None
        deep = _share(idle - shallow, seconds)
        if after.deep_sleeps > before.deep_sleeps:
            self._kept_shallow[cpu] = False
        else:
            if shallow > _LONG_SLEEP_SECONDS * wakeups > 0:
                self._kept_shallow[cpu] = True
            # No deep sleep has ended, so all depends on the state of the one under way.
            if deep < _UNDER_WAY_SHARE or not self._may_sleep_deeply(cpu, after):
                deep = 0.0
        return Sleep(wakeups / seconds, deep, busy)

    def _may_sleep_deeply(self, cpu: int, totals: Totals) -> bool:
        if self._kept_shallow.get(cpu, not totals.deep_sleeps):
            return False
        limit = parse_limit(read_value(limit_file(self._root, cpu)))
        states = (counted.state for counted in self._states.get(cpu, ()))
        return any(state.deep and state.latency_us <= limit and state.enabled for state in states)

    def _read_states(self, cpu: int) -> tuple[int, int, float] | None:
        """A CPU's wake-ups, deep sleeps and seconds in shallow states."""
        states = self._states[cpu] = self._states.get(cpu) or [*map(_Counted, idle_states(self._root, cpu))]
        wakeups, deep_sleeps, shallow = 0, 0, 0.0
        for counted in states:
            state = counted.state
            if (usage := read_number(f"{state.folder}/usage")) is None:
                del self._states[cpu]  # Its driver has gone, or has other states now.
                return None
            if state.deep:
                deep_sleeps += usage
            elif usage != counted.usage:
                counted.usage, counted.seconds = usage, (read_number(f"{state.folder}/time") or 0) / 1e6
            wakeups += 0 if state.name in _SPINNING else usage
            shallow += counted.seconds
        return (wakeups, deep_sleeps, shallow) if states else None

    def _count_interrupts(self) -> Generator[None, None, dict[int, int]]:
        rows = yield from read_interrupts(self._root)
        totals = np.sum([row.counts for row in rows], axis=0).tolist()
        return dict(zip(rows[0].cpus, totals, strict=True)) if rows else {}


def _share(part: float, whole: float) -> float:
    return min(1.0, max(0.0, part / whole))
