"""Changing the CPUs of interrupts, unbound workqueues and housekeepers, so that each change can be undone.

A change is in the ledger before it is made, and a mask that someone set after ours is never overwritten.
"""

import errno
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from gpenergyd.host.irq.housekeepers import housekeeper_id, housekeeper_mask, is_housekeeper
from gpenergyd.host.irq.irqs import Irqs
from gpenergyd.host.kernel.sysfs import format_mask, parse_mask, read_value, write_value
from gpenergyd.host.kernel.topology import read_cpus
from gpenergyd.host.ledger import Ledger, LedgerError, Steered
from gpenergyd.model.cpus import CpuSet, format_cpus

WORKQUEUES = "unbound workqueues"
"""Their key in the ledger."""

_IRQ_PREFIX = "IRQ "
_UNMOVABLE = (errno.EIO, errno.EPERM, errno.EACCES, errno.EROFS)

Choice = Callable[[str, CpuSet, bool], tuple[CpuSet, CpuSet]]
"""From a key, its original mask and whether it is steered: the mask to restore, and the one to set."""


@lru_cache(64)
def _shared(mask: CpuSet) -> CpuSet:
    """One copy of each mask: on a large machine a copy for each interrupt would take tens of megabytes."""
    return mask


_format_cpus = lru_cache(64)(format_cpus)


def irq_key(irq: int) -> str:
    return f"{_IRQ_PREFIX}{irq}"


def key_irq(key: str) -> int:
    return int(key.removeprefix(_IRQ_PREFIX))


class Steering:
    def __init__(self, root: Path, ledger: Ledger) -> None:
        self._root = root
        self._ledger = ledger
        self._irqs = Irqs(root)
        self._workqueues = root / "sys/devices/virtual/workqueue/cpumask"
        self._left_alone: set[str] = set()
        """What the kernel refuses to move, and what someone set after we did."""
        self._suspends: dict[str, str] = {}
        """For each mask that we set, how often the machine had been suspended by then."""

    def move(self, keys: Iterable[str], choose: Choice) -> None:
        """Give each key the mask chosen for it. Raises LedgerError, having changed nothing."""
        changes = []
        for key in keys:
            mask, entry = self._inspect(key)
            if not mask or key in self._left_alone:
                continue
            original, wanted = choose(key, entry.original if entry else mask, entry is not None)
            if wanted != mask or (entry is None and original != mask):
                # Until the write is known to have happened, either mask may be found there.
                changes.append(Steered(key, _shared(original), (mask, _shared(wanted))))
        self._ledger.record(*changes)
        outcomes = [self._apply(change) for change in changes]
        self._ledger.forget(*(entry for entry in outcomes if entry.applied == (entry.original,)))
        # Without this record the earlier one stands, and is enough to undo the change.
        with suppress(LedgerError):
            self._ledger.record(*(entry for entry in outcomes if entry.applied != (entry.original,)))

    def undo(self) -> list[str]:
        """Restore every mask that is still ours. Returns what failed, which stays in the ledger."""
        failures, undone = [], []
        for key in [entry.key for entry in self._ledger.entries(Steered)]:
            if not (key == WORKQUEUES or key.startswith(_IRQ_PREFIX) or is_housekeeper(key)):
                continue
            mask, entry = self._inspect(key)
            if entry is None:
                continue
            try:
                if mask != entry.original:
                    self._write(key, entry.original)
                undone.append(entry)
            except OSError as error:
                failures.append(
                    f"cannot give CPUs {format_cpus(entry.original)} back to {key}: {error.strerror}"
                )
        self._ledger.forget(*undone)
        return failures

    def _apply(self, change: Steered) -> Steered:
        """Make a recorded change, and say which mask is now in force."""
        before, wanted = change.applied
        try:
            self._write(change.key, wanted)
        except OSError as error:
            # Other refusals pass: a CPU is not online yet, has no vector free, or a move is in progress.
            if error.errno in _UNMOVABLE:
                self._left_alone.add(change.key)
            return Steered(change.key, change.original, (before,))
        self._suspends[change.key] = self._count_suspends()
        return Steered(change.key, change.original, (wanted,))

    def _inspect(self, key: str) -> tuple[CpuSet, Steered | None]:
        """The present mask, and its entry if the mask is still on our account."""
        mask, entry = self._read(key), self._ledger.get(Steered, key)
        if entry is None or mask in entry.applied or (mask and self._kernel_overwrote(entry, mask)):
            return mask, entry
        self._ledger.forget(entry)
        if mask:
            self._left_alone.add(key)
        return mask, None

    def _kernel_overwrote(self, entry: Steered, mask: CpuSet) -> bool:
        """When the last CPU of an interrupt goes offline, the kernel gives it the CPUs still online."""
        if not entry.key.startswith(_IRQ_PREFIX) or not any(mask.isdisjoint(ours) for ours in entry.applied):
            return False
        online, suspends = read_cpus(self._root, "online"), self._count_suspends()
        if self._suspends.get(entry.key, suspends) != suspends:
            # Suspending takes every CPU but the first offline, one by one.
            return min(online, default=0) in mask
        return mask >= online

    def _count_suspends(self) -> str:
        return read_value(f"{self._root}/sys/power/suspend_stats/success")

    def _read(self, key: str) -> CpuSet:
        if is_housekeeper(key):
            return housekeeper_mask(self._root, key)
        if key != WORKQUEUES:
            return self._irqs.affinity(key_irq(key))
        # Since Linux 6.8, cpumask shows what was asked for less the CPUs of isolated partitions.
        return parse_mask(read_value(f"{self._workqueues}_requested") or read_value(self._workqueues))

    def _write(self, key: str, mask: CpuSet) -> None:
        if key == WORKQUEUES:
            write_value(self._workqueues, format_mask(mask))
        elif is_housekeeper(key):
            # psimon ends with its last trigger, and so may go between a restore's look and its write.
            with suppress(ProcessLookupError):
                os.sched_setaffinity(housekeeper_id(key), mask)
        else:
            write_value(self._irqs.affinity_file(key_irq(key)), _format_cpus(mask))
