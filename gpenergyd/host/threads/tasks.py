"""Keeps the machine's threads off the CPUs that are to sleep, a slice of work at a time."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gpenergyd.config import ProtectConfig
from gpenergyd.host.kernel.cpusets import Cpusets
from gpenergyd.host.kernel.procfs import GONE, Procfs, cpu_seconds
from gpenergyd.host.ledger import Foreign, Ledger, Mask, Repinned
from gpenergyd.host.threads.affinity import Repinner
from gpenergyd.host.threads.inheritance import Inheritance
from gpenergyd.host.threads.processes import Process, ProcessTable
from gpenergyd.host.threads.thread_scan import Auditor, audit_is_due
from gpenergyd.model.cpus import NO_CPUS, CpuSet


class Tasks:
    def __init__(
        self, root: Path, procfs: Procfs, ledger: Ledger, protect: ProtectConfig, tree_only: bool
    ) -> None:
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
        self.inheritance = Inheritance(self.table, self.cpusets, self._repinner, ledger)
        self.auditor = Auditor(procfs, self.cpusets, self._repinner, protect)
        self._avoid = NO_CPUS
        self._queue: dict[Process, None] = {}
        self.in_flux = True
        """The latest survey found processes that may soon be re-pinned."""

    @property
    def pending(self) -> bool:
        return bool(self._queue)

    @property
    def repinned_threads(self) -> int:
        return sum(bool(mask) for each in self._repinner.tracked.values() for mask in each.given.values())

    def avoid(self, cpus: CpuSet) -> None:
        """Have `repin` keep movable threads off these CPUs, and off no others."""
        if cpus != self._avoid:
            self._avoid = cpus
            self._enqueue_all()

    def cpus_changed(self, offlined: CpuSet) -> None:
        """Take note of hotplug, by us or by anyone."""
        absent = self.cpusets.absent
        self.cpusets.refresh(offlined)
        if absent - self.cpusets.absent:
            self.inheritance.sweep()
            self._enqueue_all()

    def repin(self, deadline: float = math.inf) -> None:
        """Work through the pending processes, busiest first. Raises LedgerError."""
        while self._queue:
            self._repinner.apply(self._queue.popitem()[0], self._avoid)
            if time.monotonic() > deadline:
                return

    def survey(self, thorough: bool) -> Iterator[None]:
        """Meet new processes, measure all, and audit those that are due, or all. It yields often."""
        yield from self.inheritance.meet_newcomers()
        self._queue.update(dict.fromkeys(self._repinner.settle(self.table.in_scope)))
        now = time.clock_gettime(time.CLOCK_BOOTTIME)
        processes = list(self.table.in_scope.values())
        due = []
        for start in range(0, len(processes), 256):
            due += [each for each in processes[start : start + 256] if self._measure(each) or thorough]
            yield
        self.in_flux = any(each.is_newcomer for each in processes)
        self.inheritance.watch()
        for process in due:
            try:
                yield from self.auditor.audit(process, now)
            except GONE:
                self.table.drop(process.pid)
            else:
                self._queue[process] = None

    def release(self) -> list[str]:
        """Give every thread its mask back, also from a ledger left by another process; list what failed."""
        self.inheritance.hear()
        self._repinner.failures.clear()
        self._repinner.last_chance = True
        self._avoid = NO_CPUS
        # The second round catches threads and children that were being born during the first.
        for _ in range(2 if len(self._ledger) else 0):
            self._enqueue_all()
            self.repin()
            self.inheritance.sweep()
        self._repinner.tracked.clear()
        self._ledger.forget(*self._ledger.entries(Repinned))
        self._ledger.forget(*self._ledger.entries(Mask), *self._ledger.entries(Foreign))
        return list(self._repinner.failures.values())

    def _measure(self, process: Process) -> bool:
        """Tells whether the process needs an audit."""
        seconds = cpu_seconds(process.pid)
        if seconds is None or seconds < (process.seconds or 0.0):
            self.table.drop(process.pid)
            return False
        was_movable = process.movable
        now = time.clock_gettime(time.CLOCK_BOOTTIME)
        process.measure(seconds, now)
        if process.streak:
            with suppress(*GONE):
                if (mask := os.sched_getaffinity(process.pid)) != process.last_mask:
                    process.last_mask = frozenset(mask)
                    return True
        return process.movable != was_movable or audit_is_due(process, now)

    def _enqueue_all(self) -> None:
        tracked = {each.process for each in self._repinner.tracked.values()}
        movable = {process for process in self.table.in_scope.values() if process.movable}
        self._queue = dict.fromkeys(sorted(tracked | movable, key=lambda process: process.share))
