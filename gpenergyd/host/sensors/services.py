"""How long the threads of each busy service wait for a CPU, and how many of them run at once."""

import heapq
import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from gpenergyd.host.kernel.procfs import GONE, Procfs, Schedstat, cpu_seconds
from gpenergyd.host.threads.policy import Verdict
from gpenergyd.host.threads.processes import Process
from gpenergyd.model.sample import FanOut, Service

_BUSY_SHARE = 0.005
"""Of one CPU. That is ten requests a second of half a millisecond each."""
_BUSY_SECONDS = 60.0
"""A service counts as busy for this long afterwards, so that a periodic one does between its rounds."""
# With these, a tick reads a few milliseconds' worth of files at most.
_MAX_SERVICES, _MAX_THREADS, _MAX_PROCESSES = 32, 6, 64

_LONG_TURN_SECONDS = 0.001
"""Threads that run for less at a time cannot keep each other waiting long, so no look is taken."""
_WINDOW_SECONDS = 0.02
"""A spurt of 50 ms fills one. Another process's CPU clock moves at kernel ticks, so it cannot be shorter."""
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
    """What a service's CPU clocks showed, in windows of `_WINDOW_SECONDS`."""

    began: float
    young: bool
    """The service had not settled, so this may be its start-up."""
    at_once: Counter[int] = field(default_factory=Counter)
    work: float = 0.0
    running: float = 0.0
    turns: int = 0
    """With `running`, of the sampled threads in the ticks of the look."""


@dataclass
class _Watched:
    pids: list[int] = field(default_factory=list)
    totals: dict[tuple[int, int], Schedstat | None] = field(default_factory=dict)
    """Of its busiest threads, by process and thread id."""
    threads: int = 0
    packed: bool = False
    busy_until: float = 0.0
    long_turns_until: float = 0.0
    looks: list[_Look] = field(default_factory=list)
    """The latest; and until that is over, the one before."""
    clock: tuple[float, float] | None = None
    """During a look, when its CPU time was last read, and that time."""


class Services:
    """A tick reads each service's run-queue delay. A look reads its CPU clocks 50 times a second."""

    def __init__(self, procfs: Procfs) -> None:
        self._procfs = procfs
        self._watched: dict[str, _Watched] = {}
        self._time = 0.0
        self.due = math.inf
        """When to `look` next."""

    def choose(self, processes: Iterable[Process], now: float) -> None:
        """Watch the busy ones among the services that are re-pinned, or will be once they have settled."""
        members: dict[str, list[Process]] = defaultdict(list)
        for process in processes:
            if process.share and ((verdict := process.verdict).packed or verdict is Verdict.YOUNG):
                members[process.service].append(process)
        shares = {name: sum([process.share for process in group]) for name, group in members.items()}
        for name in heapq.nlargest(_MAX_SERVICES, shares, shares.__getitem__):
            if shares[name] >= _BUSY_SHARE:
                self._follow(self._watched.setdefault(name, _Watched()), members[name], now)
        latest = heapq.nlargest(_MAX_SERVICES, self._watched.items(), lambda item: item[1].busy_until)
        self._watched = {name: service for name, service in latest if now < service.busy_until}

    def sample(self, now: float) -> dict[str, Service]:
        """The interval since the last call."""
        seconds, self._time = now - self._time, now
        services = {}
        for name, service in self._watched.items():
            running, waiting, turns, sampled = self._read(service)
            seen = service.looks[-1].running / _LOOK_SECONDS if service.looks else 0.0
            as_busy = running >= _STILL_BUSY * seen * seconds
            if service.threads > 1 and as_busy and running > _LONG_TURN_SECONDS * turns > 0:
                self._consider_look(service, waiting > _QUEUEING * running, now)
            elif now > service.long_turns_until or not sampled:
                service.looks = []
            if service.looks and now < service.looks[-1].began + _LOOK_SECONDS:
                service.looks[-1].running += running
                service.looks[-1].turns += turns
            rates = running / seconds, waiting / seconds, turns / seconds
            services[name] = Service(
                *rates, sampled, service.threads, service.packed, _fan_out(service.looks)
            )
        return services

    def look(self, now: float) -> None:
        self.due = math.inf
        for service in self._watched.values():
            if not service.looks or now > service.looks[-1].began + _LOOK_SECONDS:
                service.clock, service.looks = None, service.looks[-1:]
                continue
            before = service.clock
            service.clock = time.monotonic(), sum([cpu_seconds(pid) or 0.0 for pid in service.pids])
            self.due = now + _WINDOW_SECONDS
            if before and (seconds := service.clock[0] - before[0]) > _WINDOW_SECONDS / 2:
                threads = min(max(service.clock[1] - before[1], 0.0) / seconds, service.threads)
                service.looks[-1].at_once[round(threads)] += 1
                service.looks[-1].work += threads

    def _follow(self, service: _Watched, members: list[Process], now: float) -> None:
        busiest = heapq.nlargest(_MAX_PROCESSES, members, lambda process: process.share)
        loads = {
            (process.pid, tid): load * process.share
            for process in busiest
            if process.scan
            for tid, (load, _) in process.scan.movable.items()
        }
        threads = heapq.nlargest(_MAX_THREADS, loads, loads.__getitem__)
        service.totals = {thread: service.totals.get(thread) or self._totals(thread) for thread in threads}
        service.pids, service.clock = [process.pid for process in busiest], None
        service.threads, service.packed = len(loads), any(process.movable for process in busiest)
        service.busy_until = now + _BUSY_SECONDS

    def _totals(self, thread: tuple[int, int]) -> Schedstat | None:
        with suppress(*GONE):
            return self._procfs.schedstat(*thread)
        return None

    def _read(self, service: _Watched) -> tuple[float, float, int, int]:
        running, waiting, turns, sampled = 0.0, 0.0, 0, 0
        for thread, before in service.totals.items():
            after = service.totals[thread] = before and self._totals(thread)
            if before and after:
                running += after.running - before.running
                waiting += after.waiting - before.waiting
                turns += after.turns - before.turns
                sampled += 1
        return running, waiting, turns, sampled

    def _consider_look(self, service: _Watched, queueing: bool, now: float) -> None:
        service.long_turns_until = now + _POOL_SECONDS
        last = service.looks[-1] if service.looks else _Look(-math.inf, False)
        if now >= last.began + (_LOOK_SOONER_SECONDS if queueing or last.young else _LOOK_AGAIN_SECONDS):
            service.looks, self.due = [*service.looks[-1:], _Look(now, not service.packed)], now


def _fan_out(looks: list[_Look]) -> FanOut | None:
    if not (work := sum([look.work for look in looks])):
        return None
    turn = sum([look.running for look in looks]) / sum([look.turns for look in looks])
    return FanOut(sum([look.at_once for look in looks], Counter()), work, turn)
