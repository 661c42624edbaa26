"""Keeping parked CPUs quiet: which interrupts and workqueues are steered away, where to, and when."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

from gpenergyd.config import ProtectConfig
from gpenergyd.host.irq.housekeepers import find_housekeepers, is_housekeeper
from gpenergyd.host.irq.irqbalance import Irqbalance
from gpenergyd.host.irq.irqs import Irqs, Rates
from gpenergyd.host.irq.steering import WORKQUEUES, Steering, irq_key, key_irq
from gpenergyd.host.kernel.cpusets import read_set_aside
from gpenergyd.host.kernel.topology import read_cpus, read_nodes
from gpenergyd.host.ledger import Ledger, LedgerError, Offlined
from gpenergyd.model.cpus import NO_CPUS, CpuSet, parse_cpus

_FIRST_RATE_SECONDS = 0.5
_RATE_SECONDS = 5.0
_REVIEW_SECONDS = 60.0
"""Between looks at every interrupt, for others' changes and for moves that the kernel refused."""
_MOVES_A_TICK = 64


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
    open: CpuSet
    """Active, and neither isolated nor protected."""
    default: CpuSet
    nodes: dict[int, CpuSet]
    spared: frozenset[int]
    """Interrupts that stay where they were: protected, high-rate, or irqbalance's to place."""

    def choose(self, key: str, original: CpuSet, steered: bool) -> tuple[CpuSet, CpuSet]:
        if key == WORKQUEUES:
            return original, self._narrowed(original, NO_CPUS)
        if is_housekeeper(key):
            return original, self._narrowed(original, NO_CPUS) if original >= self.cpus else original
        irq = key_irq(key)
        if irq in self.spared:
            return original, original
        restored = original if steered else self._unpinned(irq, original)
        return (restored, self._narrowed(restored, self.default)) if restored else (original, original)

    def _narrowed(self, mask: CpuSet, elsewhere: CpuSet) -> CpuSet:
        return mask if mask.isdisjoint(self.parked) else mask & self.open or elsewhere & self.open or mask

    def _unpinned(self, irq: int, mask: CpuSet) -> CpuSet:
        """The mask to restore if the kernel or the driver chose this one; nothing if a person did."""
        # The kernel starts an interrupt on the default CPUs that are online, within its device's node.
        local = self.default & self.nodes.get(self.irqs.node(irq), NO_CPUS)
        present = mask & self.cpus
        for chosen in (local, self.default):
            lacking = (chosen & self.cpus) - mask
            if present and present <= chosen and lacking <= self.missed.get(irq, NO_CPUS):
                return mask | lacking
        return mask if mask == self.irqs.hint(irq) else NO_CPUS


class Interrupts:
    def __init__(self, root: Path, ledger: Ledger) -> None:
        self._root = root
        self._ledger = ledger
        self._irqs = Irqs(root)
        self._steering = Steering(root, ledger)
        self._irqbalance = Irqbalance(root, ledger)
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._rates: Rates | None = None
        self._measure_at = self._review_at = -math.inf
        self._grounds: object = None
        self._goal: _Goal | None = None
        self._due: dict[str, None] = {}
        self._missed: dict[int, CpuSet] = {}
        self._lately_offline = NO_CPUS
        self._nodes: dict[int, CpuSet] = {}
        self._balanced = False
        self._banned = NO_CPUS

    def steer(self, active: CpuSet, cpus: CpuSet, protect: ProtectConfig, now: float) -> None:
        """Work towards quiet on the `cpus` that are not `active`; call it each tick. Raises LedgerError."""
        if self._rates is None:
            self._rates, self._measure_at = Rates(self._irqs, now), now + _FIRST_RATE_SECONDS
            # Before any CPU goes offline, which takes it out of its node's list and of new masks.
            self._nodes = read_nodes(self._root)
            self._list_irqs()
        self._lately_offline |= {entry.key for entry in self._ledger.entries(Offlined)}
        if now >= self._measure_at:
            self._rates.measure(now)
            self._list_irqs()
            self._balanced = self._irqbalance.find()
            self._measure_at = now + _RATE_SECONDS
        elif self._goal is None:
            # Nothing moves before its rate is known.
            return
        grounds = active, cpus, protect, self._missed, self._rates.high, self._balanced
        if self._goal is None or grounds != self._grounds or now >= self._review_at:
            self._goal = self._review(active, frozenset(cpus), protect, self._rates.high)
            self._grounds, self._review_at = grounds, now + _REVIEW_SECONDS
        if self._balanced:
            self._irqbalance.ban(self._banned, now)
        if keys := list(islice(self._due, _MOVES_A_TICK)):
            self._steering.move(keys, self._goal.choose)
            for key in keys:
                del self._due[key]

    def release(self) -> list[str]:
        """Undo what the ledger holds. Returns what could not be undone, which a later call tries again."""
        if self._goal and (self._lately_offline or any(self._missed.values())):
            self._widen_newcomers(self._goal.cpus, self._goal.protect)
        self._start_afresh()
        return self._steering.undo() + self._irqbalance.release()

    def needs_online(self, active: CpuSet) -> CpuSet:
        """CPUs that must stay online, or the kernel would overwrite the mask of an interrupt on them."""
        masks = ((irq, self._irqs.affinity(irq)) for irq in self._irqs.numbers())
        return NO_CPUS.union(
            *(mask for irq, mask in masks if mask.isdisjoint(active) and not self._irqs.is_managed(irq))
        )

    @cached_property
    def _housekeepers(self) -> list[str]:
        return find_housekeepers(self._root)

    def _list_irqs(self) -> None:
        self._missed = {irq: self._missed.get(irq, self._lately_offline) for irq in self._irqs.numbers()}
        self._lately_offline = frozenset(entry.key for entry in self._ledger.entries(Offlined))

    def _widen_newcomers(self, cpus: CpuSet, protect: ProtectConfig) -> None:
        """Give the CPUs that were offline to interrupts that appeared meanwhile, steered yet or not."""
        self._list_irqs()
        goal = self._review(cpus, cpus, protect, high=frozenset())
        with suppress(LedgerError):
            self._steering.move([irq_key(irq) for irq, missed in self._missed.items() if missed], goal.choose)

    def _review(self, active: CpuSet, cpus: CpuSet, protect: ProtectConfig, high: frozenset[int]) -> _Goal:
        numbers = self._missed.keys()
        spared = frozenset(irq for irq in numbers if irq in high or self._irqs.matches(irq, protect.irqs))
        open_cpus = active - read_set_aside(self._root) - parse_cpus(protect.cpus)
        if self._balanced:
            # It moves every interrupt off a banned CPU, so one that serves a spared interrupt is not banned.
            hosts = NO_CPUS.union(*map(self._irqs.effective, spared))
            self._banned = cpus - active - hosts if open_cpus else NO_CPUS
        # Those still waiting keep their turn, however often the plan changes.
        self._due |= dict.fromkeys([WORKQUEUES, *map(irq_key, numbers)])
        # Linux 6.1 could not give a thread back a CPU that someone else holds offline.
        if read_cpus(self._root, "present") <= cpus:
            self._due |= dict.fromkeys(self._housekeepers)
        return _Goal(
            self._irqs,
            protect,
            cpus,
            parked=cpus - active,
            missed=self._missed,
            open=open_cpus,
            default=self._irqs.default() or cpus,
            nodes=self._nodes,
            spared=frozenset(numbers) if self._balanced else spared,
        )
