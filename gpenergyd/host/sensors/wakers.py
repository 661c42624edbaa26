"""Who wakes the CPUs: each process's turns and run-queue delay over a short time, and the interrupts."""

import time
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpenergyd.host.kernel.procfs import GONE, Procfs, Schedstat, cpu_seconds
from gpenergyd.host.sensors.interrupt_counts import read_interrupts
from gpenergyd.host.threads.processes import Process
from gpenergyd.model.cpus import CpuSet
from gpenergyd.model.why import Interrupt

_NEW_THREAD = Schedstat(0.0, 0.0, 0)


@dataclass(frozen=True, slots=True)
class Activity:
    """What one process did, each figure a second."""

    process: Process
    cpu: float = 0.0
    wakeups: float = 0.0
    parked_wakeups: float = 0.0
    """Those of threads that last ran on a parked CPU."""
    parked_cpu: float = 0.0
    waiting: float = 0.0
    """Seconds in a run queue."""


@dataclass(frozen=True, slots=True)
class _Start:
    time: float
    cpu_seconds: float
    threads: dict[int, Schedstat] | None
    """None if the process had not run lately."""


class Wakers:
    def __init__(
        self,
        root: Path,
        procfs: Procfs,
        clock: Callable[[], float] = time.monotonic,
        cpu_clock: Callable[[int], float | None] = cpu_seconds,
    ) -> None:
        self._root, self._procfs, self._clock, self._cpu_clock = root, procfs, clock, cpu_clock

    def measure(
        self, processes: Sequence[Process], parked: CpuSet, seconds: float
    ) -> Generator[float | None, None, tuple[list[Activity], list[Interrupt]]]:
        """Yields often, and once the `seconds` to wait. Threads are read only where a CPU clock moved."""
        began, before = self._clock(), (yield from self._interrupts(parked))
        starts = {}
        for process in processes:
            if (used := self._cpu_clock(process.pid)) is not None:
                now, ran = self._clock(), process.share or used != process.seconds
                starts[process] = _Start(now, used, (yield from self._threads(process.pid)) if ran else None)
            yield None
        yield seconds
        elapsed, after = self._clock() - began, (yield from self._interrupts(parked))
        interrupts = [
            Interrupt(*key, (count - before[key]) / elapsed)
            for key, count in after.items()
            if count > before.get(key, count)
        ]
        activities = []
        for process, start in starts.items():
            if (used := self._cpu_clock(process.pid)) is not None:
                activities.append((yield from self._activity(process, start, used, parked)))
            yield None
        return activities, sorted(interrupts, key=lambda each: -each.parked_wakeups)

    def _activity(
        self, process: Process, start: _Start, used: float, parked: CpuSet
    ) -> Generator[None, None, Activity]:
        if used <= start.cpu_seconds:
            return Activity(process)
        seconds = self._clock() - start.time
        load = (used - start.cpu_seconds) / seconds
        if start.threads is None:
            return Activity(process, load, wakeups=1 / seconds)  # All that is known is that it woke.
        # Of a re-pinned process, only the threads that were left alone can be on a parked CPU.
        scan = process.scan
        loose = scan.thread_ticks.keys() - scan.movable.keys() if scan and process.movable else None
        turns, parked_turns, parked_running, waiting = 0, 0, 0.0, 0.0
        for tid, after in (yield from self._threads(process.pid)).items():
            before = start.threads.get(tid, _NEW_THREAD)
            if after.running <= before.running:
                continue
            turns += after.turns - before.turns
            waiting += after.waiting - before.waiting
            may_stray = parked and (loose is None or tid in loose)
            with suppress(*GONE):
                if may_stray and self._procfs.stat(process.pid, tid).cpu in parked:
                    parked_turns += after.turns - before.turns
                    parked_running += after.running - before.running
            yield
        rates = (total / seconds for total in (turns, parked_turns, parked_running, waiting))
        return Activity(process, load, *rates)

    def _threads(self, pid: int) -> Generator[None, None, dict[int, Schedstat]]:
        threads = {}
        with suppress(*GONE):
            for tid in self._procfs.tids(pid):
                with suppress(*GONE):
                    threads[tid] = self._procfs.schedstat(pid, tid)
                yield
        return threads

    def _interrupts(self, parked: CpuSet) -> Generator[None, None, dict[tuple[str, str], int]]:
        rows = (yield from read_interrupts(self._root)) if parked else []
        columns = [column for column, cpu in enumerate(rows[0].cpus) if cpu in parked] if rows else []
        return {(row.irq, row.name): int(row.counts[columns].sum()) for row in rows}
