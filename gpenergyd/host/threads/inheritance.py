"""Finds the processes that were born with one of our masks, and widens them."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from msgspec.structs import replace

from gpenergyd.host.kernel.cpusets import Cpusets
from gpenergyd.host.kernel.procfs import CLOCK_TICKS, GONE, boot_ticks
from gpenergyd.host.ledger import Ledger, Mask, Repinned
from gpenergyd.host.threads.affinity import Repinner
from gpenergyd.host.threads.forks import ForkWatch
from gpenergyd.host.threads.lineage import by_ancestry, by_session_or_cgroup
from gpenergyd.host.threads.processes import Process, ProcessTable
from gpenergyd.model.cpus import NO_CPUS

_FOLLOW_UP_SECONDS = (0.1, 0.008, 0.0)
"""A fork that was under way while its parent was widened still yields a narrow child."""
_MAX_ROUNDS = 8

log = logging.getLogger(__name__)


class Inheritance:
    def __init__(self, table: ProcessTable, cpusets: Cpusets, repinner: Repinner, ledger: Ledger) -> None:
        self._table = table
        self._cpusets = cpusets
        self._repinner = repinner
        self._ledger = ledger
        self.forks: ForkWatch | None = None
        self._follow_ups: list[float] = []
        """Monotonic times at which to `sweep`, latest first."""
        self._heard: list[tuple[int, Repinned]] = []
        """When a re-pinned process was heard to fork, in clock ticks after boot."""
        self._lost = False

    @property
    def sweep_due(self) -> float:
        return min(self._follow_ups, default=math.inf)

    def listen(self) -> None:
        try:
            self.forks = ForkWatch()
        except OSError as error:
            log.info("no proc connector (%s): children are widened at the next tick", error.strerror)

    def watch(self) -> None:
        """Listen to the processes that are re-pinned or may be soon."""
        if self.forks:
            processes = self._table.in_scope.values()
            self.forks.watch({p.pid for p in processes if p.movable or (p.streak and not p.launcher)})

    def hear(self) -> bool:
        """Widen each watched process that forked or ran another program, and its child. Tells if any did."""
        events, lost = self.forks.read() if self.forks else ([], False)
        self._lost |= lost
        # One child a process is enough, since a sweep follows. A fork outranks an exec.
        heard = {self._table.in_scope[p]: child for p, child in sorted(events) if p in self._table.in_scope}
        for process, child in heard.items():
            if tracked := self._repinner.tracked.get(process.key):
                self._heard.append((boot_ticks(), tracked.entry))
            if child:
                process.mark_launcher()
                self._table.drop_if_reused(child)
                self._meet(child)
            else:
                process.start_over()
            self._release(process)
        if heard or lost:
            self._follow_ups = [time.monotonic() + delay for delay in _FOLLOW_UP_SECONDS]
            self.watch()
        return bool(heard) or lost

    def meet_newcomers(self) -> Iterator[None]:
        """Enter every new process in the table, yielding after each."""
        pids = self._table.changes()
        # In this order, the fork behind each of those processes has been heard of.
        self.hear()
        for pid in pids:
            self._meet(pid)
            yield
        self._lost = False
        self._heard = [heard for heard in self._heard if boot_ticks() - heard[0] < 2 * CLOCK_TICKS]

    def sweep(self) -> None:
        """Widen every heir, and those that they forked meanwhile."""
        self._follow_ups = [due for due in self._follow_ups if due > time.monotonic()]
        for _ in range(_MAX_ROUNDS if len(self._ledger) else 0):
            writes = self._repinner.writes
            for _ in self.meet_newcomers():
                pass
            if self._repinner.writes == writes:
                break

    def _meet(self, pid: int) -> None:
        for process in self._table.add(pid):
            if len(self._ledger):
                self._widen(process)
            if parent := self._table.in_scope.get(process.stat.parent):
                self._release(parent)

    def _release(self, process: Process) -> None:
        tracked = self._repinner.tracked.get(process.key)
        if tracked and any(tracked.given.values()):
            self._repinner.apply(process, NO_CPUS)

    def _widen(self, process: Process) -> None:
        if not (entry := self._source(process)):
            return
        tracked = None if self._heard else self._repinner.tracked.get(entry.key)
        if entry.key != process.key:
            stat = process.stat
            entry = replace(
                entry, key=process.key, since=stat.start, session=stat.session, others=frozenset()
            )
        # Where the source is a guess, as it is without the connector, any of our masks will do.
        masks = tracked.masks if tracked and self.forks else {mask.key for mask in self._ledger.entries(Mask)}
        self._repinner.adopt(process, entry, masks)

    def _source(self, process: Process) -> Repinned | None:
        """The entry of the process itself, or of one whose mask it may have."""
        line = [process, *self._table.ancestors(process)]
        if found := by_ancestry(line, self._ledger):
            return found if isinstance(found, Repinned) else None
        # Whoever has taken an orphan over, it was born just as a re-pinned process was heard to fork.
        for heard_at, entry in self._heard:
            if abs(process.stat.start - heard_at) < CLOCK_TICKS:
                return entry
        if self.forks and not self._lost:
            unwatched = [each.entry for each in self._repinner.tracked.values() if not each.process.movable]
        else:
            unwatched = self._ledger.entries(Repinned)
        return by_session_or_cgroup(line, unwatched, cache(self._cgroup)) if unwatched else None

    def _cgroup(self, pid: int) -> str:
        with suppress(*GONE):
            return self._cpusets.default_affinity(pid).cgroup
        return ""
