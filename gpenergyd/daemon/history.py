"""Adds up what the daemon does, for `gpenergyctl history` and the metrics, and keeps it on disk."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path

from gpenergyd.control.savings.interval import interval
from gpenergyd.daemon.kept_file import KeptFile
from gpenergyd.host.sensors.sleep import Sleep
from gpenergyd.model.cpus import CpuSet
from gpenergyd.model.history import KEPT_DAYS, SLOT_SECONDS, VERSION, Counters, Effects, History, Totals
from gpenergyd.model.plan import Plan
from gpenergyd.model.savings import Interval, SavingsRecord
from gpenergyd.model.status import Mode
from gpenergyd.store import StateFile

MAX_SLOTS = KEPT_DAYS * 86400 // SLOT_SECONDS
_BOOK_SECONDS = 15.0
"""Time is booked this often: Prometheus's usual scrape interval, and the most that a clock step misplaces."""


def history_file(state_dir: Path) -> StateFile[History]:
    return StateFile(state_dir / "history.json", History, VERSION)


def measured_effects(record: SavingsRecord) -> Effects | None:
    """What the present meter has shown, or None until parking has a verdict."""
    evidence = record.evidence
    parking, offlining = (
        None if each.verdict == "unknown" else interval(each.saving)
        for each in (evidence.parking, evidence.offlining)
    )
    return Effects(parking, offlining or Interval(0.0, 0.0, 0.0)) if parking else None


class HistoryKeeper:
    """Lengths of time come from `clock`, which neither steps nor runs in suspend; `wall` only dates them."""

    def __init__(
        self,
        state_dir: Path,
        savings: SavingsRecord,
        clock: Callable[[], float] = time.monotonic,
        wall: Callable[[], float] = time.time,
    ) -> None:
        self._file, self._savings = KeptFile(history_file(state_dir)), savings
        self._clock, self._wall = clock, wall
        self._history = self._file.load() or History()
        self._state: tuple[Mode, int, int, int] | None = None
        """The mode, and the numbers of CPUs that are in all, parked and offline."""
        self._unbooked = Totals()
        self._since = self._booked_at = clock()
        self._slot = int(wall() // SLOT_SECONDS)
        self.counters = Counters()

    def follow(self, plan: Plan, mode: Mode, offline: int) -> None:
        """Take note of the plan that is now in force, and of how many CPUs really are offline."""
        spare = len(plan.parked) + len(plan.offline)
        state, now = (mode, len(plan.active) + spare, spare if plan.enforce else 0, offline), self._clock()
        if state != self._state:
            self._count(now)
            self._state = state
        if now >= self._booked_at + _BOOK_SECONDS:
            self._book()

    def burst(self) -> None:
        self._unbooked.bursts += 1

    def slept(self, seconds: float, cpus: Mapping[int, Sleep], parked: CpuSet) -> None:
        """Take in a measurement of sleep, during all of which these CPUs were `parked`."""
        totals = self._unbooked
        for cpu, sleep in cpus.items():
            if sleep.deep is not None and cpu in parked:
                totals.parked_measured += seconds
                totals.parked_deep += seconds * sleep.deep
            elif sleep.deep is not None:
                totals.active_measured += seconds
                totals.active_deep += seconds * sleep.deep

    def history(self) -> History:
        self._book()
        return self._history

    def close(self) -> None:
        self._file.save(self.history())

    def _count(self, now: float) -> None:
        seconds, self._since, totals = now - self._since, now, self._unbooked
        if self._state:
            mode, cpus, parked, offline = self._state
            totals.seconds += seconds
            totals.observing_seconds += seconds * (mode == "observing")
            totals.paused_seconds += seconds * (mode in ("paused", "held"))
            totals.parked_seconds += seconds * (parked > 0)
            totals.offline_seconds += seconds * (parked > 0 and offline > 0)
            totals.cpu_seconds += seconds * cpus
            totals.parked_cpu_seconds += seconds * parked

    def _book(self) -> None:
        self._booked_at = self._clock()
        self._count(self._booked_at)
        totals, self._unbooked = self._unbooked, Totals()
        self._add_to_counters(totals)
        self._add_to_slots(totals, self._wall())

    def _add_to_counters(self, totals: Totals) -> None:
        saved, lost = self.counters.saved, self.counters.lost
        if effects := measured_effects(self._savings):
            joules = effects.joules(totals)
            saved = tuple(old + max(0, new) for old, new in zip(saved or (0, 0, 0), joules, strict=True))
            lost = tuple(old + max(0, -new) for old, new in zip(lost or (0, 0, 0), joules, strict=True))
        self.counters = Counters(self.counters.totals.plus(totals), saved, lost)

    def _add_to_slots(self, totals: Totals, end: float) -> None:
        """Share the time that ends at `end` among the slots that it touches."""
        slots, seconds, last = self._history.slots, totals.seconds, int(end // SLOT_SECONDS)
        start, bursts, totals.bursts = end - seconds, totals.bursts, 0.0
        for slot in range(int(start // SLOT_SECONDS), last + 1):
            overlap = min(end, (slot + 1) * SLOT_SECONDS) - max(start, slot * SLOT_SECONDS)
            slots[slot] = slots.get(slot, Totals()).plus(totals, overlap / seconds if seconds else 1.0)
        slots[last].bursts += bursts
        # By count and not by age, or a clock that jumped ahead would erase everything.
        while len(slots) > MAX_SLOTS:
            del slots[next(iter(slots))]
        if last != self._slot:
            if self._slot in slots:
                slots[self._slot] = slots[self._slot].rounded()
            self._slot = last
            self._file.save_soon(self._history)
