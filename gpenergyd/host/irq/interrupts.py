"""Keeping parked CPUs quiet: which interrupts and workqueues are steered away, where to, and when."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

from gpenergyd.config import ProtectConfig
from gpenergyd.host.irq.irqbalance import Irqbalance
from gpenergyd.host.irq.irqs import Irqs, Rates
from gpenergyd.host.irq.steering import Steering
from gpenergyd.host.irq.targets import (
    Irq,
    KernelThread,
    Target,
    Workqueues,
    find_housekeepers,
    read_online_order,
    read_root_cpuset,
)
from gpenergyd.host.kernel.cpusets import read_set_aside
from gpenergyd.host.kernel.topology import read_cpus, read_nodes
from gpenergyd.host.ledger import Ledger, LedgerError, Offlined, Steered
from gpenergyd.model.cpus import NO_CPUS, CpuSet, parse_cpus

_FIRST_RATE_SECONDS = 0.5
_RATE_SECONDS = 5.0
_REVIEW_SECONDS = 60.0
"""Between looks at every interrupt, for others' changes and for moves that the kernel refused."""
_MOVES_A_TICK = 64
_RETURN_SECONDS = 1.0
"""How long a release waits for interrupts to fire, and so move back. A quieter one loads no CPU."""
_POLL_SECONDS = 0.02


@dataclass(frozen=True)
class _Goal:
    """Where interrupts belong under one plan."""

    irqs: Irqs
    protect: ProtectConfig
    cpus: CpuSet
    parked: CpuSet
    """Offline ones included."""
    missed: dict[int, CpuSet]
    """For each interrupt, the CPUs that we held offline at about the time that it appeared."""
    usable: CpuSet
    """Active, and neither isolated nor protected."""
    default: CpuSet
    nodes: dict[int, CpuSet]
    spared: frozenset[int]
    """Interrupts that stay where they were: protected, high-rate, or irqbalance's to place."""
    root_cpuset: CpuSet
    """With the CPUs that we hold offline."""
    present: CpuSet
    possible: CpuSet

    def choose(self, target: Target, original: CpuSet, steered: bool) -> tuple[CpuSet, CpuSet]:
        match target:
            case Irq(number=irq) if irq not in self.spared:
                if restored := original if steered else self._unpinned(irq, original):
                    return restored, self._narrowed(restored, self.default)
            # Beside an isolated partition, no write could put back both their requested and effective mask.
            case Workqueues() if steered or target.nearest(original) == original:
                return original, self._narrowed(original, NO_CPUS)
            case KernelThread() if steered or self._is_unpinned_thread(original):
                # Linux 6.12 remembers a mask, and cuts that to the root cpuset whenever a partition changes.
                restored = original | self.possible
                return restored, self.usable & self.root_cpuset or restored
        return original, original

    def _narrowed(self, mask: CpuSet, elsewhere: CpuSet) -> CpuSet:
        if mask.isdisjoint(self.parked) and not mask.isdisjoint(self.cpus):
            return mask
        return mask & self.usable or elsewhere & self.usable or mask

    def _is_unpinned_thread(self, mask: CpuSet) -> bool:
        # Linux 6.1 could not give a thread back a CPU that someone else holds offline.
        return self.present <= self.cpus and mask & self.cpus == self.root_cpuset

    def _unpinned(self, irq: int, mask: CpuSet) -> CpuSet:
        """The mask to restore if the kernel or the driver chose this one; nothing if a person did."""
        # The kernel starts an interrupt on the default CPUs that are online, within its device's node.
        local = self.default & self.nodes.get(self.irqs.node(irq), NO_CPUS)
        present, missed = mask & self.cpus, self.missed.get(irq, NO_CPUS)
        for chosen in (local, self.default):
            lacking = (chosen & self.cpus) - mask
            # Only a person or a driver would put it on none but CPUs that were offline.
            if present and present <= chosen and lacking <= (missed if present - missed else NO_CPUS):
                return mask | lacking
        return mask if mask == self.irqs.hint(irq) else NO_CPUS


class Interrupts:
    def __init__(self, root: Path, ledger: Ledger) -> None:
        self._root = root
        self._ledger = ledger
        self._irqs = Irqs(root)
        self._steering = Steering(root, ledger)
        self._irqbalance = Irqbalance(root, ledger)
        self._wait_until: float | None = None
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._rates: Rates | None = None
        self._measure_at = self._review_at = -math.inf
        self._inputs: object = None
        self._online_order: dict[int, int] = {}
        self._goal: _Goal | None = None
        self._due: dict[Target, None] = {}
        self._cleared: dict[Target, CpuSet] = {}
        """For each target, the CPUs that were parked at its last turn."""
        self._spared: frozenset[int] = frozenset()
        self._missed: dict[int, CpuSet] = {}
        self._inodes: dict[int, int | None] = {}
        self._lately_offline = NO_CPUS
        self._nodes: dict[int, CpuSet] = {}
        self._balanced = False
        self._banned = NO_CPUS

    def steer(self, active: CpuSet, cpus: CpuSet, protect: ProtectConfig, now: float) -> None:
        """Work towards quiet on the `cpus` that are not `active`; call it each tick. Raises LedgerError."""
        if self._rates is None:
            self._rates, self._measure_at = Rates(self._irqs, now), now + _FIRST_RATE_SECONDS
            self._wait_until = None
            # Before any CPU goes offline, which takes it out of its node's list and of new masks.
            self._nodes = read_nodes(self._root)
            self._list_irqs()
        self._lately_offline |= self._offlined()
        if now >= self._measure_at:
            self._rates.measure(now)
            self._list_irqs()
            self._balanced = self._irqbalance.find()
            self._online_order = read_online_order(self._root)
            self._measure_at = now + _RATE_SECONDS
        elif self._goal is None:
            # Nothing moves before its rate is known.
            return
        machine = read_set_aside(self._root), read_root_cpuset(self._root), self._online_order
        inputs = active, cpus, protect, machine, self._missed, self._inodes, self._rates.high, self._balanced
        if self._goal is None or inputs != self._inputs or now >= self._review_at:
            self._goal = self._review(active, frozenset(cpus), protect, self._rates.high)
            self._inputs, self._review_at = inputs, now + _REVIEW_SECONDS
        if self._balanced:
            self._irqbalance.ban(self._banned, now)
        if targets := list(islice(self._due, _MOVES_A_TICK)):
            self._steering.move(targets, self._goal.choose)
            for target in targets:
                del self._due[target]
                self._cleared[target] = self._goal.parked

    def withdraw(self, now: float) -> bool:
        """Undo what the ledger holds, without blocking. Tells whether more is left for the next tick."""
        self._steering.undo(wait=self._may_wait(now))
        self._irqbalance.release()
        return bool(self._ledger.entries(Steered))

    def has_cleared(self, cpus: CpuSet) -> bool:
        """Whether `steer` has dealt with every interrupt since these CPUs were parked."""
        return self._goal is not None and all(cpus <= self._cleared.get(each, NO_CPUS) for each in self._due)

    @property
    def is_waiting(self) -> bool:
        """Whether `withdraw` holds an interrupt on one CPU until it has moved there."""
        return self._wait_until is not None and self._steering.waiting

    def release(self) -> list[str]:
        """Undo what the ledger holds, blocking until done. Returns what failed, which stays in the ledger."""
        self._wait_until = None
        while self._may_wait(time.monotonic()):
            self._steering.undo(wait=True)
            if not self._steering.waiting:
                break
            time.sleep(_POLL_SECONDS)
        # A CPU that we failed to bring online is tried again by a later restore, and its masks with it.
        last = self._offlined() <= read_cpus(self._root, "online")
        return self._steering.undo(wait=False, last=last) + self._irqbalance.release()

    def needs_online(self, active: CpuSet) -> CpuSet:
        """CPUs that must stay online, or the kernel would change for good an interrupt on them."""
        needed = NO_CPUS
        for irq in self._irqs.numbers():
            cpus = self._irqs.affinity(irq)
            if not cpus.isdisjoint(active):
                # The mask would survive, but the interrupt would move for good.
                steered = self._ledger.get(Steered, Irq(self._root, irq).key)
                left_alone = irq in (self._spared if self._balanced else self._missed) and not steered
                cpus = self._irqs.effective(irq) - active if left_alone else NO_CPUS
            if not cpus <= needed and not self._irqs.is_managed(irq):
                needed |= cpus
        return needed

    @cached_property
    def _housekeepers(self) -> list[KernelThread]:
        return find_housekeepers(self._root)

    def _offlined(self) -> CpuSet:
        return frozenset(entry.key for entry in self._ledger.entries(Offlined))

    def _may_wait(self, now: float) -> bool:
        """Stop steering, and tell whether that was recent enough to wait for interrupts to move back."""
        if self._wait_until is None:
            if self._goal and (self._lately_offline or any(self._missed.values())):
                self._widen_newcomers(self._goal.cpus, self._goal.protect)
            self._start_afresh()
            self._wait_until = now + _RETURN_SECONDS
        return now < self._wait_until

    def _list_irqs(self) -> None:
        inodes = {irq: self._irqs.inode(irq) for irq in self._irqs.numbers()}
        known = {irq: missed for irq, missed in self._missed.items() if inodes.get(irq) == self._inodes[irq]}
        in_use = (irq for irq in inodes if irq in known or self._irqs.handlers(irq))
        self._missed, self._inodes = {irq: known.get(irq, self._lately_offline) for irq in in_use}, inodes
        self._lately_offline = self._offlined()

    def _widen_newcomers(self, cpus: CpuSet, protect: ProtectConfig) -> None:
        """Give the CPUs that were offline to interrupts that appeared meanwhile, steered yet or not."""
        self._list_irqs()
        goal = self._review(cpus, cpus, protect, high=frozenset())
        newcomers = [Irq(self._root, irq) for irq, missed in self._missed.items() if missed]
        with suppress(LedgerError):
            self._steering.move(newcomers, goal.choose)

    def _review(self, active: CpuSet, cpus: CpuSet, protect: ProtectConfig, high: frozenset[int]) -> _Goal:
        numbers = self._missed.keys()
        spared = frozenset(irq for irq in numbers if irq in high or self._irqs.matches(irq, protect.irqs))
        self._spared = spared
        usable = active - read_set_aside(self._root) - parse_cpus(protect.cpus)
        if self._balanced:
            # It moves every interrupt off a banned CPU, so one that serves a spared interrupt is not banned.
            serving = NO_CPUS.union(
                *(self._irqs.effective(irq) or self._irqs.affinity(irq) for irq in spared)
            )
            self._banned = cpus - usable - serving if usable else NO_CPUS
        # Those still waiting keep their turn, however often the plan changes.
        irqs = (Irq(self._root, irq) for irq in numbers)
        self._due |= dict.fromkeys([Workqueues(self._root), *irqs, *self._housekeepers])
        return _Goal(
            self._irqs,
            protect,
            cpus,
            parked=cpus - active,
            missed=self._missed,
            usable=usable,
            default=self._irqs.default() or cpus,
            nodes=self._nodes,
            spared=frozenset(numbers) if self._balanced else spared,
            root_cpuset=read_root_cpuset(self._root) | self._offlined(),
            present=read_cpus(self._root, "present"),
            possible=read_cpus(self._root, "possible"),
        )
