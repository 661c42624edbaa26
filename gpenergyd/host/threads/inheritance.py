"""Finds the processes that were born with one of our masks, and widens them."""

import logging
import math
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache

from msgspec.structs import replace

from gpenergyd.host.kernel.cpusets import Cpusets
from gpenergyd.host.kernel.procfs import GONE, Procfs, cpu_seconds
from gpenergyd.host.ledger import Ledger, Mask, Repinned
from gpenergyd.host.threads.affinity import Repinner, Tracked
from gpenergyd.host.threads.forks import ForkWatch
from gpenergyd.host.threads.lineage import by_ancestry, by_session_or_cgroup
from gpenergyd.host.threads.loader import LoaderWatch
from gpenergyd.host.threads.processes import Process, ProcessTable
from gpenergyd.model.cpus import NO_CPUS

_SERVING_FORKS = 3
"""After so many forks that executed nothing, a process forks to save or serve: its children stay narrow."""
_FOLLOW_UP_SECONDS = 0.015
"""How soon a sweep widens any threads that a new program started before it was widened itself."""
_MAX_ROUNDS = 8
"""Of one sweep, which so ends even beside a fork bomb."""

log = logging.getLogger(__name__)


class Inheritance:
    def __init__(
        self, procfs: Procfs, table: ProcessTable, cpusets: Cpusets, repinner: Repinner, ledger: Ledger
    ) -> None:
        self._procfs = procfs
        self._table = table
        self._cpusets = cpusets
        self._repinner = repinner
        self._ledger = ledger
        self.forks: ForkWatch | None = None
        self.loader: LoaderWatch | None = None
        """In place of `forks`, where the proc connector is closed to us."""
        self._gaps_closed = 0
        self._next_sweep = math.inf
        self._sweeping: Iterator[None] | None = None
        self.unmet: dict[int, Tracked] = {}
        """Descendants that were heard of but not yet met, each with the process whose mask it may have."""
        self.reclassified: list[Process] = []
        """Processes that were heard to execute or start a program. The caller empties it."""

    def listen(self, subscribe: Callable[[], socket.socket]) -> None:
        try:
            self.forks = ForkWatch(subscribe())
        except OSError as error:
            log.info("no proc connector (%s): a child is widened once it executes a program", error.strerror)
            with suppress(OSError):  # The next tick finds it, then.
                self.loader = LoaderWatch()

    @property
    def watch(self) -> ForkWatch | LoaderWatch | None:
        """Readable when there is something to `hear`."""
        return self.forks or self.loader

    def hear(self) -> None:
        """Follow the forks and execs since the last call.

        A child counts the CPUs about half a millisecond after its fork, so widening it comes before all else.
        """
        if not self.forks:
            return self._widen_newest()
        for pid, tid, child in self.forks.read():
            process = self._table.in_scope.get(pid)
            source = self._repinner.tracked.get(process.key) if process else self.unmet.get(pid)
            if child:
                self._forked(pid, tid, child, source)
            else:
                self._executed(pid, None if process else source)
        return self._sweep_soon() if self.forks.gaps > self._gaps_closed else None

    def _widen_newest(self) -> None:
        for pid in self.loader.read() if self.loader else ():
            # Only a process has a CPU clock, and a thread has none.
            if self._repinner.tracked and pid not in self._table.in_scope and cpu_seconds(pid) is not None:
                with suppress(*GONE):
                    parent = self._table.in_scope.get(self._procfs.stat(pid).parent)
                    source = parent and self._repinner.tracked.get(parent.key)
                    if parent and source and source.may_pass_on(parent.pid, pid):
                        self._repinner.widen_newborn(pid, source, keep=NO_CPUS)
                        self._sweep_soon()

    def _forked(self, pid: int, tid: int, child: int, source: Tracked | None) -> None:
        if not (source and source.may_pass_on(tid, child)):
            self.unmet.pop(child, None)  # Its id may be a reused one.
            return self._table.forked(pid, child)
        program = source.process.program
        serves = program.forks >= _SERVING_FORKS and not program.launcher
        done = self._repinner.widen_newborn(child, source, keep=source.given.get(tid) if serves else NO_CPUS)
        self.unmet[child] = source
        self._table.forked(pid, child)
        return None if done else self._meet(child, complete=True)

    def _executed(self, pid: int, source: Tracked | None) -> None:
        """`source` is given for a process that was not met yet."""
        done = not source or self._repinner.widen_newborn(pid, source, keep=NO_CPUS)
        for changed in self._table.executed(pid):
            self._release_if_unmovable(changed)
            self.reclassified.append(changed)
        if not done:
            self._meet(pid, complete=True)
        elif source:
            self._sweep_soon()

    def meet_newcomers(self) -> Iterator[None]:
        """Drop the processes that have ended and enter the new ones in the table, yielding after each."""
        pids = self._procfs.pids()
        ended = self._table.known() - pids
        # In this order, all that those processes did has been heard of.
        self.hear()
        for pid in ended:
            self._table.drop(pid)
            self.unmet.pop(pid, None)
        gaps = self.forks.gaps if self.forks else 0
        complete = self.forks is not None and gaps == self._gaps_closed
        for pid in self._table.unmet(pids):
            self._meet(pid, complete)
            yield
        for process in list(self._table.in_scope.values()) if gaps > self._gaps_closed else ():
            self._table.look_for_missed_events(process, launches=False)
            self._release_if_unmovable(process)
            yield
        self._gaps_closed = max(self._gaps_closed, gaps)

    @property
    def sweep_due(self) -> float:
        """The monotonic time at which to `sweep`; 0 while one is urgent or unfinished."""
        return 0.0 if self._sweeping else self._next_sweep

    def request_sweep(self, when: float = 0.0) -> None:
        self._next_sweep = min(self._next_sweep, when)

    def sweep(self, deadline: float = math.inf) -> None:
        """Widen every process that inherited a mask. Given a deadline, it resumes the last sweep."""
        if not self._sweeping or deadline == math.inf:
            self._sweeping, self._next_sweep = self._rounds(), math.inf
        if not any(time.monotonic() > deadline for _ in self._sweeping):
            self._sweeping = None

    def _rounds(self) -> Iterator[None]:
        """Each after the first finds what was forked during the one before."""
        for _ in range(_MAX_ROUNDS if len(self._ledger) else 0):
            writes = self._repinner.writes
            yield from self.meet_newcomers()
            if self._repinner.writes == writes:
                return

    def _sweep_soon(self) -> None:
        self.request_sweep(time.monotonic() + _FOLLOW_UP_SECONDS)

    def _meet(self, pid: int, complete: bool) -> None:
        """`complete`: every fork since the last process scan was heard of."""
        for process in self._table.add(pid):
            if len(self._ledger):
                self._widen(process, complete)
            if parent := self._table.in_scope.get(process.stat.parent):
                self._release_if_unmovable(parent)
        self.unmet.pop(pid, None)

    def _release_if_unmovable(self, process: Process) -> None:
        tracked = self._repinner.tracked.get(process.key)
        if tracked and not process.movable and any(tracked.given.values()):
            self._repinner.apply([process], NO_CPUS)

    def _widen(self, process: Process, complete: bool) -> None:
        if source := self.unmet.get(process.pid):
            entry, masks = source.entry, set(source.heritable)
        elif guess := self._guess_source(process, complete):
            # Any of our masks will do.
            entry, masks = guess, {mask.key for mask in self._ledger.entries(Mask)}
        else:
            return
        if entry.key != process.key:
            stat = process.stat
            entry = replace(
                entry, key=process.key, since=stat.start, session=stat.session, others=frozenset(), saved={}
            )
        self._repinner.adopt(process, entry, masks)

    def _guess_source(self, process: Process, complete: bool) -> Repinned | None:
        """The entry of the process itself, or of one whose mask it may have."""
        if complete and process.program.heard:
            return None
        line = [process, *self._table.ancestors(process)]
        if found := by_ancestry(line, self._ledger):
            return found if isinstance(found, Repinned) else None
        return (
            None
            if complete
            else by_session_or_cgroup(line, self._ledger.entries(Repinned), cache(self._cgroup))
        )

    def _cgroup(self, pid: int) -> str:
        with suppress(*GONE):
            return self._cpusets.default_affinity(pid).cgroup
        return ""
