"""Finds the processes that were born with one of our masks, and widens them."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from msgspec.structs import replace

from gpenergyd.host.affinity import Repinner
from gpenergyd.host.cpusets import Cpusets
from gpenergyd.host.ledger import Ledger, Mask, Repinned
from gpenergyd.host.lineage import forebear
from gpenergyd.host.processes import Process, ProcessTable
from gpenergyd.host.procfs import GONE
from gpenergyd.model.cpus import NO_CPUS


class Heirs:
    def __init__(self, table: ProcessTable, cpusets: Cpusets, repinner: Repinner, ledger: Ledger) -> None:
        self._table = table
        self._cpusets = cpusets
        self._repinner = repinner
        self._ledger = ledger
        self.blind = True
        """Forks may have gone unheard, so an orphan can stem from any re-pinned process."""

    def sweep(self) -> Iterator[bool]:
        """Meet every new process, yielding for each whether it had to be widened."""
        for pid in self._table.changes():
            yield self.meet(pid)

    def sweep_until_clean(self) -> None:
        """An heir may have forked before it was widened."""
        while sum(self.sweep()):
            pass

    def meet(self, pid: int) -> bool:
        """Enter a process in the table. If it has a mask of ours, widen it and its parent, and say so."""
        widened = False
        for process in self._table.add(pid):
            with suppress(*GONE):
                widened |= self._widen(process)
            if parent := self._table.in_scope.get(process.stat.parent):
                self.release_launcher(parent)
        return widened

    def release_launcher(self, process: Process) -> None:
        process.mark_launcher()
        tracked = self._repinner.tracked.get(process.key)
        if tracked and any(tracked.given.values()):
            self._repinner.apply(process, NO_CPUS)

    def _widen(self, process: Process) -> bool:
        if not len(self._ledger):
            return False
        tracked = self._repinner.tracked
        entry = source = self._ledger.get(Repinned, process.key)
        if source is None:
            cgroup = cache(lambda: self._cpusets.home(process.pid).cgroup)
            source = forebear(process, self._table, self._ledger, self._suspects(), cgroup)
            if source is None:
                return False
            entry = replace(
                source,
                key=process.key,
                since=process.stat.start,
                session=process.stat.session,
                others=frozenset(),
            )
        assert entry
        # Only a ledger left by another process has entries that are not tracked.
        exact = source.key in tracked and not self.blind
        masks = tracked[source.key].masks if exact else {mask.key for mask in self._ledger.entries(Mask)}
        return self._repinner.adopt(process, entry, masks)

    def _suspects(self) -> Iterator[Repinned]:
        if self.blind:
            yield from self._ledger.entries(Repinned)
        else:
            yield from (each.entry for each in self._repinner.tracked.values() if not each.process.movable)
