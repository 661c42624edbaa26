"""Narrows and widens the masks of threads, and never one that someone else chose."""

import errno
import math
import os
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

from msgspec.structs import replace

from gpenergyd.host.kernel.cpusets import Cpusets, DefaultAffinity
from gpenergyd.host.kernel.procfs import GONE, REAL_TIME_POLICIES, Procfs, boot_ticks
from gpenergyd.host.ledger import Foreign, Ledger, LedgerError, Mask, Repinned
from gpenergyd.host.threads.processes import Process
from gpenergyd.model.cpus import NO_CPUS, CpuSet
from gpenergyd.model.text import printable

_FORK_SECONDS = 1.0
"""Longer than a fork takes to be made and heard of."""
_SAVED_SECONDS = 30.0
"""A mask is still ours for this long after its last use: a program may have saved it, to put it back.

For ever would be too long, since an operator's pin may well equal some mask of ours from hours ago.
"""


class Owner(Enum):
    """Who chose a thread's mask."""

    NOBODY = auto()
    US = auto()
    OTHERS = auto()


_Threads = dict[int, tuple[Owner, CpuSet]]


@dataclass(slots=True)
class Tracked:
    """A process in the ledger."""

    process: Process
    entry: Repinned
    masks: dict[CpuSet, float] = field(default_factory=dict)
    """Those of ours that a thread or child may have inherited or put back, with when each was last in use."""
    given: dict[int, CpuSet] = field(default_factory=dict)
    """Each thread seen, with the mask that it has from us; empty if it has none."""
    default: DefaultAffinity | None = None
    """As it was when its threads were last set, which may be later than their last scan."""
    fresh: bool = True
    """Changed so lately that a fork or clone may still be under way with the old mask."""
    changed_at: float = 0.0
    failure: str = ""
    """Why one of its threads could not be set, the last time that this was tried."""

    @property
    def heritable(self) -> Collection[CpuSet]:
        """Every mask of ours that a child may have."""
        return set(self.masks).union(*self.entry.saved.values()) if self.entry.saved else self.masks

    def may_pass_on(self, tid: int, child: int) -> bool:
        """Whether a child that this thread was just heard to fork can have a mask of ours."""
        with suppress(*GONE):
            if tid in self.entry.others:
                return _mask(child) in self.entry.saved.get(tid, ())
            recently = time.monotonic() < self.changed_at + _FORK_SECONDS
            return self.given.get(tid) != NO_CPUS or recently or _mask(tid) in self.masks
        return False

    def candidates(self, tid: int, is_default: bool) -> Iterable[CpuSet]:
        """The masks of ours that may lie behind a thread's present one."""
        if tid in self.entry.others:
            return () if is_default else self.entry.saved.get(tid, ())
        # Linux 6.12 gives the default mask where ours lies outside the cpuset, yet remembers ours.
        if is_default and tid in self.given:
            return filter(None, [self.given[tid]])
        return self.masks

    def forget_old_masks(self, now: float) -> None:
        in_use = set(self.given.values())
        self.masks = {
            mask: used for mask, used in self.masks.items() if mask in in_use or now < used + _SAVED_SECONDS
        }


class _Change(NamedTuple):
    tracked: Tracked
    entry: Repinned
    default: DefaultAffinity
    seen: dict[int, CpuSet]
    """The threads' masks before anything else was read."""
    threads: _Threads
    targets: dict[int, CpuSet]
    masks: set[CpuSet]
    """The masks of ours that it may leave."""


class Repinner:
    def __init__(self, procfs: Procfs, cpusets: Cpusets, ledger: Ledger) -> None:
        self._procfs = procfs
        self._cpusets = cpusets
        self._ledger = ledger
        self.tracked: dict[tuple[int, int], Tracked] = {}
        self.writes = 0
        self.last_chance = False
        """No widening can be put off until offline CPUs return."""

    def default_affinity(self, process: Process, whole: DefaultAffinity) -> DefaultAffinity:
        """That of its `whole` cpuset, or that less the isolated CPUs: whichever it has, or would have."""
        less = whole.without(self._cpusets.isolated)
        if less is whole:
            return whole
        tracked = self.tracked.get(process.key)
        before = tracked.entry.unisolated if tracked else NO_CPUS
        if not whole.confined and before != NO_CPUS:
            return less
        if tracked and (not tracked.given or any(tracked.given.values())):
            # The kernel hands out the isolated CPUs whenever it applies a cpuset below the root.
            for tid in self._procfs.tids(process.pid) if before == less.cpus else ():
                with suppress(*GONE):
                    if _mask(tid).isdisjoint(less.spared):
                        return less
            return whole
        return less if _mask(process.pid).isdisjoint(less.spared) else whole

    def owner(self, process: Process, tid: int, default: DefaultAffinity) -> tuple[Owner, CpuSet]:
        """Who chose the mask of a thread, and that mask."""
        tracked = self.tracked.get(process.key)
        given = tracked.given.get(tid) if tracked else NO_CPUS
        mask = _mask(tid)
        if mask == given:
            return Owner.US, mask
        if mask != default.cpus or self._cpusets.absent:
            mask = self._procfs.stored_mask(process.pid, tid)
        is_default = self._cpusets.is_default(mask, default)
        candidates = tracked.candidates(tid, is_default) if tracked else ()
        if any(self._cpusets.comes_from(mask, written, default) for written in candidates):
            process.chosen.discard(tid)
            return Owner.US, mask
        if not is_default:
            return Owner.OTHERS, mask
        if tracked and given:
            # In a cpuset, or when one changes, it may be the kernel that reset our mask.
            steady = not default.confined and process.scan and process.scan.default == default
            if not steady or self._cpusets.default_affinity(process.pid).without(default.spared) != default:
                tracked.given[tid] = NO_CPUS
            else:
                process.chosen.add(tid)
        return Owner.OTHERS if tid in process.chosen else Owner.NOBODY, mask

    def apply(self, processes: Iterable[Process], avoid: CpuSet) -> None:
        """Keep the movable threads of some processes off `avoid`, and give the others their default mask.

        Raises LedgerError, and then narrows no more.
        """
        if overtaken := self._attempt(processes, avoid):
            self._attempt(overtaken, avoid)

    def _attempt(self, processes: Iterable[Process], avoid: CpuSet) -> list[Process]:
        """Returns those with a mask that someone changed between our look and our write."""
        changes, default_in = [], cache(self._cpusets.default_in)
        for process in processes:
            if process.key in self.tracked or (avoid and process.movable):
                with suppress(*GONE):
                    if change := self._prepare(process, avoid, default_in):
                        changes.append(change)
        masks = set[CpuSet]().union(*(change.masks for change in changes))
        try:
            self._ledger.record(*map(Mask, masks), *(change.entry for change in changes))
        except LedgerError:
            if any(mask != each.default.release for each in changes for mask in each.targets.values()):
                raise
        return [change.tracked.process for change in changes if not self._carry_out(change)]

    def widen_newborn(self, pid: int, source: Tracked, keep: CpuSet | None) -> bool:
        """Widen a process that has one thread yet, in as few steps as can be, unless its mask is `keep`.

        Returns False if it must be adopted instead: with CPUs offline, a write may leave a mask of ours.
        """
        with suppress(OSError):  # A sweep tries again.
            if keep is not None and (mask := _mask(pid)) != keep:
                if self._cpusets.absent:
                    return False
                if source.default and mask in source.heritable:
                    os.sched_setaffinity(pid, source.default.release)
        return True

    def adopt(self, process: Process, entry: Repinned, masks: Iterable[CpuSet]) -> None:
        """Widen whichever threads of a process have one of `masks`."""
        tracked = self.tracked[process.key] = Tracked(process, entry, dict.fromkeys(masks, -math.inf))
        self.apply([process], NO_CPUS)
        if not tracked.given and not self._ledger.get(Repinned, process.key):
            del self.tracked[process.key]

    def note_foreign(self, process: Process) -> None:
        if self.tracked and process.key not in self.tracked:
            with suppress(LedgerError):
                self._ledger.record(Foreign(process.key))

    def settle(self, alive: dict[int, Process]) -> list[Process]:
        """Forget what no thread can have any more, and return the processes with threads still to set.

        Every new process must have been offered for adoption first.
        """
        unseen, done, now = [], [], time.monotonic()
        for tracked in list(self.tracked.values()):
            process = tracked.process
            if alive.get(process.pid) is not process:
                done.append(tracked.entry)
            elif tracked.failure:
                unseen.append(process)
            elif tracked.fresh:
                tracked.fresh = False
                with suppress(*GONE):
                    if tracked.given.keys() != set(self._procfs.tids(process.pid)):
                        unseen.append(process)
            elif len(tracked.masks) > 1 or not process.movable or not any(tracked.given.values()):
                tracked.forget_old_masks(now)
                if not tracked.heritable:
                    done.append(tracked.entry)
        for entry in done:
            del self.tracked[entry.key]
        self._ledger.forget(*done)
        in_use = set().union(*(tracked.heritable for tracked in self.tracked.values()))
        self._ledger.forget(
            *(mask for mask in self._ledger.entries(Mask) if mask.key not in in_use),
            *(other for other in self._ledger.entries(Foreign) if not in_use or other.key[0] not in alive),
        )
        return unseen

    def _prepare(
        self, process: Process, avoid: CpuSet, default_in: Callable[[bytes], DefaultAffinity]
    ) -> _Change | None:
        tracked, seen = self.tracked.get(process.key), {}
        for tid in self._procfs.tids(process.pid):
            with suppress(*GONE):
                seen[tid] = _mask(tid)
        default, threads = self._threads(process, seen, default_in)
        targets = self._targets(process, default, threads, avoid)
        if not targets and not (tracked and self._ledger.get(Repinned, process.key)):
            return None
        others = frozenset([tid for tid, (owner, _) in threads.items() if owner is Owner.OTHERS])
        tracked = tracked or Tracked(process, self._entry(process, default, others))
        if others != (entry := tracked.entry).others:
            saved = {tid: masks for tid, masks in entry.saved.items() if tid in others}
            saved |= dict.fromkeys(others - entry.others, frozenset(tracked.masks))
            entry = replace(entry, others=others, saved=saved)
        if (unisolated := default.spared and default.cpus) != entry.unisolated:
            entry = replace(entry, unisolated=unisolated)
        # Linux 6.1 drops offline CPUs from a mask, so a release in their absence leaves a mask of ours too.
        masks = {target - self._cpusets.absent for target in set(targets.values())} - {default.release}
        return _Change(tracked, entry, default, seen, threads, targets, masks)

    def _carry_out(self, change: _Change) -> bool:
        """Returns False if a mask was left because it was no longer the one seen."""
        tracked, default, process = change.tracked, change.default, change.tracked.process
        self.tracked[process.key] = tracked
        tracked.entry, tracked.default, tracked.failure = change.entry, default, ""
        written, overtaken = tracked.given, False
        tracked.masks |= dict.fromkeys(filter(None, [*written.values(), *change.masks]), time.monotonic())
        given = tracked.given = {
            tid: mask if owner is Owner.US else NO_CPUS for tid, (owner, mask) in change.threads.items()
        }
        for tid, target in change.targets.items():
            if target != default.release:
                # A cpuset may have cut another mask down to this one, and Linux 6.12 remembers the other.
                done = given[tid] == target == written.get(tid, target)
            else:
                done = not self.last_chance and self._cpusets.is_widest_for_now(given[tid], default)
            if not done:
                # Reading a cgroup waits for any change of cpusets, which may so have come after our look.
                if self._has_changed(tid, change.seen[tid]):
                    tracked.failure = f"the mask of {printable(process.stat.name)} keeps changing"
                    overtaken = True
                else:
                    given[tid] = self._write(tracked, tid, target, default)
        with suppress(*GONE):
            process.last_mask = _mask(process.pid)
        return not overtaken

    def _has_changed(self, tid: int, seen: CpuSet) -> bool:
        with suppress(*GONE):
            return not _mask(tid) ^ seen <= self._cpusets.absent
        return False

    def _targets(
        self, process: Process, default: DefaultAffinity, threads: _Threads, avoid: CpuSet
    ) -> dict[int, CpuSet]:
        """The mask that each thread should have, leaving out those that are not ours to set."""
        targets = {tid: default.release for tid, (owner, _) in threads.items() if owner is Owner.US}
        if not (process.scan and default.cpus & avoid and process.movable):
            return targets
        if default.cgroup != process.scan.default.cgroup:
            process.scan = None  # Its new cgroup may be protected.
        elif narrow := default.cpus - avoid - self._cpusets.absent - self._cpusets.set_aside:
            for tid, (owner, _) in threads.items():
                if owner is not Owner.OTHERS and not _is_real_time(tid):
                    targets[tid] = narrow
        return targets

    def _threads(
        self, process: Process, seen: dict[int, CpuSet], default_in: Callable[[bytes], DefaultAffinity]
    ) -> tuple[DefaultAffinity, _Threads]:
        tracked = self.tracked.get(process.key)
        scanned = process.scan and process.scan.default
        if tracked and scanned and scanned == tracked.default and seen.items() <= tracked.given.items():
            return scanned, {tid: (Owner.US, mask) for tid, mask in seen.items()}
        if self._procfs.stat(process.pid).start != process.stat.start:
            raise ProcessLookupError(process.pid)
        default, threads = self.default_affinity(process, default_in(self._procfs.cgroups(process.pid))), {}
        for tid in seen:
            with suppress(*GONE):
                threads[tid] = self.owner(process, tid, default)
        return default, threads

    def _entry(self, process: Process, default: DefaultAffinity, others: frozenset[int]) -> Repinned:
        excluded = self._cpusets.excluded
        cgroup = default.cgroup if excluded is None else None
        return Repinned(process.key, boot_ticks(), process.stat.session, cgroup, others, excluded)

    def _write(self, tracked: Tracked, tid: int, target: CpuSet, default: DefaultAffinity) -> CpuSet:
        """Set a mask, and return what the thread now has from us."""
        tracked.fresh, tracked.changed_at = True, time.monotonic()
        self.writes += 1
        try:
            os.sched_setaffinity(tid, target)
        except OSError as error:
            # EPERM: another user's, by setuid. EBUSY: it became SCHED_DEADLINE. EINVAL: its CPUs just left.
            if error.errno not in (errno.ESRCH, errno.EPERM, errno.EBUSY, errno.EINVAL):
                raise
            if target == default.release and error.errno != errno.ESRCH:
                name = printable(tracked.process.stat.name)
                tracked.failure = f"cannot widen thread {tid} of {name}: {error.strerror}"
            return NO_CPUS if error.errno == errno.ESRCH else tracked.given[tid]
        if target != default.release:
            return target
        return self._truncated(tracked, tid, default) if self._cpusets.absent else NO_CPUS

    def _truncated(self, tracked: Tracked, tid: int, default: DefaultAffinity) -> CpuSet:
        """The mask of a thread just released, if the kernel dropped offline CPUs from it."""
        with suppress(*GONE):
            stored = self._procfs.stored_mask(tracked.process.pid, tid)
            if not default.confined and not self._cpusets.absent & default.release <= stored:
                tracked.masks[stored] = time.monotonic()
                with suppress(LedgerError):
                    self._ledger.record(Mask(stored))
                return stored
        return NO_CPUS


def _mask(tid: int) -> CpuSet:
    return frozenset(os.sched_getaffinity(tid))


def _is_real_time(tid: int) -> bool:
    try:
        return os.sched_getscheduler(tid) & ~os.SCHED_RESET_ON_FORK in REAL_TIME_POLICIES
    except ProcessLookupError:
        return False
