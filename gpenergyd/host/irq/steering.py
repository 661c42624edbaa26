"""Changing the CPUs of interrupts, unbound workqueues and kernel threads, so that each change can be undone.

A change is in the ledger before it is made, and a mask that someone set after ours is never overwritten.

On x86 an interrupt uses one CPU of its mask, and a wider mask moves nothing. So it returns to its first CPU
by having only that one for a moment. Without interrupt remapping the move waits until the interrupt next
fires, and a second write would cancel it.
"""

import errno
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from gpenergyd.host.irq.targets import Target, parse_target, read_online_order
from gpenergyd.host.ledger import Ledger, LedgerError, Steered
from gpenergyd.model.cpus import NO_CPUS, CpuSet, format_cpus

_UNMOVABLE = (errno.EIO, errno.EPERM, errno.EACCES, errno.EROFS)

Choice = Callable[[Target, CpuSet, bool], tuple[CpuSet, CpuSet]]
"""From a target, its original mask and whether it is steered: the mask to restore, and the one to set."""

log = logging.getLogger(__name__)


@lru_cache(1024)
def _shared(mask: CpuSet) -> CpuSet:
    """One copy of each mask: on a large machine a copy for each interrupt would take tens of megabytes."""
    return mask


@dataclass
class _Change:
    target: Target
    original: CpuSet
    first_cpu: CpuSet
    last_online: int
    inode: int | None
    mask: CpuSet
    """The one that it has, before the change and after."""
    wanted: CpuSet
    rewrite: bool = False
    """The kernel changed our mask, and may remember it: even the same one must be written."""
    returning: bool = False
    """Whether it has yet to get back to its first CPU."""
    overtaken: bool = False
    """Someone changed the mask after our look, so it was not written. The next look tells whose it is."""
    error: OSError | None = None

    def entry(self, *later: CpuSet) -> Steered:
        applied = tuple(dict.fromkeys(map(_shared, (self.mask, *later))))
        return Steered(self.target.key, self.original, applied, self.first_cpu, self.last_online, self.inode)

    def intent(self) -> Steered:
        """Until the writes are known to have happened, any of their masks may be found."""
        return self.entry(self.first_cpu, self.wanted) if self.returning else self.entry(self.wanted)

    def make(self, may_wait: bool = True) -> None:
        if not (self.returning or self.rewrite or self.mask != self.wanted):
            return
        self.overtaken = self.target.read() != self.mask
        if self.overtaken:
            return
        try:
            if self.returning and self.mask != self.first_cpu:
                self.mask = self.target.write(self.first_cpu)
        except OSError:  # That CPU has no vector free.
            self.returning = False
        self.returning = self.returning and may_wait and self.target.effective() != self.first_cpu
        try:
            if not self.returning and (self.rewrite or self.mask != self.wanted):
                self.mask = self.target.write(self.wanted)
        except OSError as error:
            self.error = error


class Steering:
    def __init__(self, root: Path, ledger: Ledger) -> None:
        self._root = root
        self._ledger = ledger
        self._left_alone: set[tuple[Target, int | None]] = set()
        """What the kernel refuses to move, and what someone set after we did."""
        self._earlier: set[CpuSet] = set()
        """Every mask that we replaced since all was last undone."""
        self._displaced: dict[tuple[Target, CpuSet], CpuSet] = {}
        """For an interrupt and the CPU that `undo` had to leave it on, its first CPU."""
        self.waiting = False
        """Whether `undo` waits for an interrupt to fire, or must look again."""

    def move(self, targets: Iterable[Target], choose: Choice) -> None:
        """Give each target the mask chosen for it. Raises LedgerError, having changed nothing."""
        movable = (target for target in targets if (target, target.inode()) not in self._left_alone)
        changes = self._plan(movable, choose, may_return=True)
        self._ledger.record(*(change.intent() for change in changes))
        for change in changes:
            self._earlier.add(change.mask)
            change.make()
            # Other refusals pass: a CPU is not online yet, or has no vector free.
            if change.error and change.error.errno in _UNMOVABLE:
                self._left_alone.add((change.target, change.inode))
        # An interrupt can have its mask back while its first CPU is still offline.
        self._record(changes, lambda change: change.first_cpu <= change.target.effective())

    def undo(self, wait: bool, last: bool = False) -> list[str]:
        """Restore every mask that is still ours. Returns what failed, which stays in the ledger.

        With `wait`, so does an interrupt on its way to its first CPU. Unless this is the `last` call, so
        does a mask that the kernel can take only in part for now.
        """
        targets = filter(None, (parse_target(self._root, each.key) for each in self._ledger.entries(Steered)))
        changes = self._plan(targets, lambda _, original, __: (original, original), wait)
        failures, recorded = [], False
        with suppress(LedgerError):
            # The original mask needs no record: whoever finds it there has nothing to undo.
            self._ledger.record(*(c.intent() for c in changes if c.returning or c.wanted != c.original))
            recorded = True
        for change in changes:
            change.make(may_wait=recorded)  # A full disk must not stop it, but nothing unrecorded may last.
            target, cpus = change.target, format_cpus(change.original)
            if change.overtaken:
                continue
            if change.error:
                failures.append(f"cannot give CPUs {cpus} back to {target.key}: {change.error.strerror}")
            elif last and change.mask != change.original:
                log.warning("%s can have only CPUs %s of %s", target.key, format_cpus(change.mask), cpus)
                change.original = change.mask
            elif not wait and change.first_cpu:
                self._displaced[target, target.effective()] = change.first_cpu
        self.waiting = any(change.returning or change.overtaken for change in changes)
        self._record(changes, lambda _: True)
        if not changes:
            self._earlier.clear()
        return failures

    def _plan(self, targets: Iterable[Target], choose: Choice, may_return: bool) -> list[_Change]:
        order = read_online_order(self._root)
        online, last_online = frozenset(order), max(order.values(), default=0)
        changes = []
        for target in targets:
            mask, entry = self._inspect(target)
            if not mask:
                continue
            original, wanted = choose(target, entry.original if entry else mask, entry is not None)
            if not entry and original == wanted == mask:
                continue
            effective = target.effective()
            first = entry.effective if entry else self._displaced.pop((target, effective), effective & mask)
            change = _Change(
                target,
                _shared(original),
                _shared(first),
                last_online,
                target.inode(),
                mask,
                target.nearest(wanted),
            )
            change.rewrite = entry is not None and mask not in entry.applied
            if may_return and NO_CPUS < first < change.wanted and first <= online:
                # It may be there with a move away still pending, which the detour cancels.
                change.returning = effective != first or not first <= mask
            changes.append(change)
        return changes

    def _inspect(self, target: Target) -> tuple[CpuSet, Steered | None]:
        """The present mask, or none if it is not ours to change; and its entry, if it is steered."""
        mask, entry = target.read(), self._ledger.get(Steered, target.key)
        if not entry or mask in entry.applied:
            return mask, entry
        if not mask or entry.inode not in (None, target.inode()):
            self._ledger.forget(entry)
            return mask, None
        if target.kernel_changed(entry, mask, self._earlier):
            return mask, entry
        self._ledger.forget(entry)
        self._left_alone.add((target, target.inode()))
        return NO_CPUS, None

    def _record(self, changes: list[_Change], is_back: Callable[[_Change], bool]) -> None:
        """Forget what is as it was, and record the masks that the rest have now."""
        changes = [change for change in changes if not change.overtaken]
        undone = {change.target for change in changes if change.mask == change.original and is_back(change)}
        self._ledger.forget(*(change.entry() for change in changes if change.target in undone))
        # Without this record the earlier one stands, and is enough to undo the change.
        with suppress(LedgerError):
            self._ledger.record(*(change.entry() for change in changes if change.target not in undone))
