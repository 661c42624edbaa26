"""Keeps the machine's threads off the CPUs that are to sleep, a slice of work at a time."""

import logging
import math
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gpenergyd.config import Config
from gpenergyd.host.kernel.cpusets import Cpusets, DefaultAffinity
from gpenergyd.host.kernel.procfs import GONE, Procfs, cpu_seconds, uptime
from gpenergyd.host.ledger import Foreign, Ledger, Mask, Repinned
from gpenergyd.host.threads.affinity import Repinner
from gpenergyd.host.threads.inheritance import Inheritance
from gpenergyd.host.threads.processes import Process, ProcessTable
from gpenergyd.host.threads.thread_scan import ThreadScanner
from gpenergyd.model.cpus import NO_CPUS, CpuSet, format_cpus

_THREADS_A_BATCH = 32
"""These share a write to the ledger. Few, so that a slice of work ends on time."""
_PROCESSES_A_STEP = 256
"""Measuring so many takes under a millisecond."""
_LACKING = (
    "%d processes lack the offline CPUs %s, which this kernel drops from any mask. If those come online, "
    "start gpenergyd or run gpenergyd --restore"
)

log = logging.getLogger(__name__)


class Tasks:
    def __init__(self, root: Path, procfs: Procfs, ledger: Ledger, config: Config, tree_only: bool) -> None:
        """Manage every user process or, if `tree_only`, our own descendants within our own mask."""
        self._ledger = ledger
        # The ledger of a command that was confined says to which CPUs.
        excluded = next((entry.excluded for entry in ledger.entries(Repinned)), None)
        if tree_only:
            excluded = Cpusets(root, procfs, NO_CPUS).default_affinity(
                os.getpid()
            ).cpus - os.sched_getaffinity(0)
        self.cpusets = Cpusets(root, procfs, excluded)
        self.table = ProcessTable(procfs, os.getpid(), tree_only)
        self._repinner = Repinner(procfs, self.cpusets, ledger)
        self.inheritance = Inheritance(procfs, self.table, self.cpusets, self._repinner, ledger)
        self.scanner = ThreadScanner(procfs, self.cpusets, self._repinner, config, tree_only)
        self._avoid = NO_CPUS
        self._queue: dict[Process, None] = {}
        self._cpus_returned = self._plan_changed = False
        self._defaults: set[DefaultAffinity] = set()
        self._outdated: set[DefaultAffinity] = set()
        self.next_verdict = 0.0
        """Seconds after boot from which a scan may find another process fit to be re-pinned."""

    @property
    def pending(self) -> bool:
        return bool(self._queue)

    @property
    def repinned_threads(self) -> int:
        return sum(bool(mask) for each in self._repinner.tracked.values() for mask in each.given.values())

    @property
    def failures(self) -> list[str]:
        """Why some processes could not be widened."""
        return [each.failure for each in self._repinner.tracked.values() if each.failure]

    def avoid(self, cpus: CpuSet) -> None:
        """Have `repin` keep movable threads off these CPUs, and off no others."""
        if cpus != self._avoid:
            self._avoid, self._plan_changed = cpus, True
            self._enqueue_all()

    def cpus_changed(self, offlined: CpuSet) -> None:
        """Take note of hotplug, by us or by anyone."""
        absent = self.cpusets.absent
        self.cpusets.refresh(offlined)
        self._cpus_returned |= bool(absent - self.cpusets.absent)

    def add_returned_cpus(self) -> None:
        """Queue every mask, if any CPUs have come online that it may lack."""
        if self._cpus_returned:
            self._cpus_returned = False
            self.inheritance.request_sweep()
            self._enqueue_all()

    def cpusets_changed(self) -> bool:
        """Whether any default mask is no longer what the latest scan found. The next scan follows it."""
        self._outdated = self.cpusets.outdated(self._defaults)
        return bool(self._outdated)

    def repin(self, deadline: float = math.inf) -> None:
        """Work through the pending processes, busiest first. Raises LedgerError."""
        while self._queue:
            batch, threads = [], 0
            while self._queue and threads < _THREADS_A_BATCH:
                batch.append(process := self._queue.popitem()[0])
                threads += len(process.scan.thread_ticks) if process.scan else 1
            self._repinner.apply(batch, self._avoid)
            if not self._queue and self._plan_changed:
                self._catch_up_with_children()
            if time.monotonic() > deadline:
                return

    def _catch_up_with_children(self) -> None:
        """Those that were forked under the old plan are widened now, and judged at an early scan."""
        self._plan_changed = False
        self.inheritance.hear()
        if self.inheritance.unmet:
            self.inheritance.request_sweep()
            self.next_verdict = 0.0

    def scan(self, thorough: bool) -> Iterator[None]:
        """Meet new processes, measure all, and scan the threads of those due, or of all. It yields often."""
        yield from self.inheritance.meet_newcomers()
        self._queue.update(dict.fromkeys(self._repinner.settle(self.table.in_scope)))
        while self.inheritance.reclassified:
            process = self.inheritance.reclassified.pop()
            if process.scan and process.scan.settled:
                self.scanner.match_launchers(process)
        processes, due = list(self.table.in_scope.values()), []
        asleep = [process for process in processes if not process.program.workers.woke]
        self.next_verdict = math.inf
        for start in range(0, len(processes), _PROCESSES_A_STEP):
            now, step = uptime(), processes[start : start + _PROCESSES_A_STEP]
            due += [each for each in step if self._measure(each, now) or thorough]
            yield
        self._queue.update(dict.fromkeys([process for process in asleep if process.program.workers.woke]))
        for process in due:
            try:
                yield from self.scanner.scan(process, uptime())
            except GONE:
                self.table.drop(process.pid)
            else:
                self._queue[process] = None
        self._defaults, self._outdated = {each.scan.default for each in processes if each.scan}, set()

    def remember_launchers(self) -> None:
        """Enter those that are still young among the scanner's, too."""
        for process in self.table.in_scope.values():
            if process.program.launcher:
                self.scanner.match_launchers(process)

    def release(self) -> list[str]:
        """Give every thread its mask back, also from a ledger left by another process; list what failed.

        What is not wide yet stays in the ledger, for another try.
        """
        self.inheritance.hear()
        self._repinner.last_chance = True
        self._avoid = NO_CPUS
        # The second round catches threads and children that were being born during the first.
        for _ in range(2 if len(self._ledger) else 0):
            self._enqueue_all()
            self.repin()
            self.inheritance.sweep()
        processes = set(self.table.in_scope.values())
        alive = (each for each in self._repinner.tracked.values() if each.process in processes)
        narrow = {each.process.key: each for each in alive if any(each.given.values())}
        failures = [each.failure for each in narrow.values() if each.failure]
        in_use = {mask for each in narrow.values() for mask in each.given.values()}
        self._repinner.tracked.clear()
        self._ledger.forget(*(entry for entry in self._ledger.entries(Repinned) if entry.key not in narrow))
        self._ledger.forget(*(mask for mask in self._ledger.entries(Mask) if mask.key not in in_use))
        if not narrow:
            self._ledger.forget(*self._ledger.entries(Foreign))
        elif len(narrow) > len(failures):
            log.warning(_LACKING, len(narrow) - len(failures), format_cpus(self.cpusets.absent))
        return failures

    def _measure(self, process: Process, now: float) -> bool:
        """Tells whether the process needs a thread scan."""
        seconds = cpu_seconds(process.pid)
        if seconds is None or seconds < (process.seconds or 0.0):
            self.table.drop(process.pid)
            return False
        settles = process.program.started + self.scanner.config.migrator.settle
        # It takes two measurements from then on to see it wake.
        if (process.seconds is None or process.measured_at < settles) and not (
            process.program.launcher or process.program.workers.woke
        ):
            self.next_verdict = min(self.next_verdict, settles)
        process.measure(seconds, now, settles)
        if process.share:
            if not self.inheritance.forks and not process.program.launcher:
                self.table.look_for_missed_events(process, launches=True)
                if process.program.launcher:
                    return True
            with suppress(*GONE):
                if (mask := os.sched_getaffinity(process.pid)) != process.last_mask:
                    process.last_mask = frozenset(mask)
                    return True
        if self._outdated and process.scan and process.scan.default in self._outdated:
            return True
        return self.scanner.is_due(process, now)

    def _enqueue_all(self) -> None:
        tracked = {each.process for each in self._repinner.tracked.values()}
        movable = {process for process in self.table.in_scope.values() if process.movable}
        self._queue = dict.fromkeys(sorted(tracked | movable, key=lambda process: process.share))
