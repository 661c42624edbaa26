"""How long the threads of each busy service wait for a CPU."""

import heapq
import math
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from gpenergyd.host.kernel.procfs import GONE, Procfs, Schedstat, cpu_seconds
from gpenergyd.host.sensors.fan_out import WINDOW_SECONDS, FanOutWatch
from gpenergyd.host.threads.policy import Verdict
from gpenergyd.host.threads.processes import Process
from gpenergyd.model.sample import Service

_BUSY_SHARE = 0.005
"""Of one CPU. That is ten requests a second of half a millisecond each."""
_BUSY_SECONDS = 60.0
"""A service counts as busy for this long afterwards, so that a periodic one does between its rounds."""
# With these, a tick reads a few milliseconds' worth of files at most.
_MAX_SERVICES, _MAX_THREADS, _MAX_PROCESSES = 32, 6, 64


@dataclass
class _Watched:
    pids: list[int] = field(default_factory=list)
    totals: dict[tuple[int, int], Schedstat | None] = field(default_factory=dict)
    """Of its busiest threads, by process and thread id."""
    threads: int = 0
    packed: bool = False
    busy_until: float = 0.0
    fan_out: FanOutWatch = field(default_factory=FanOutWatch)


class Services:
    """A tick reads each service's run-queue delay. Between ticks, `look` serves any fan-out look."""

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
            rates = running / seconds, waiting / seconds, turns / seconds
            measured = Service(*rates, sampled, service.threads, service.packed)
            fan_out = service.fan_out.tick(measured, seconds, now)
            services[name] = replace(measured, fan_out=fan_out) if fan_out else measured
            if service.fan_out.is_looking(now):
                self.due = min(self.due, now + WINDOW_SECONDS)
        return services

    def look(self, now: float) -> None:
        self.due = math.inf
        for service in self._watched.values():
            if service.fan_out.is_looking(now):
                used = sum([cpu_seconds(pid) or 0.0 for pid in service.pids])
                service.fan_out.window(time.monotonic(), used, service.threads)
                self.due = now + WINDOW_SECONDS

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
        service.pids = [process.pid for process in busiest]
        service.fan_out.processes_changed()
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
