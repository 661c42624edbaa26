"""The daily and weekly rhythm of demand: weeks of coarse history, and the peaks that it foretells."""

from collections.abc import Mapping

from gpenergyd.control.migrator.outlook import (
    HISTORY_DAYS,
    SLOT_SECONDS,
    SLOTS_A_DAY,
    History,
    Outlook,
    learn_outlook,
)

MAX_SLOTS = HISTORY_DAYS * SLOTS_A_DAY
_REFIT_SLOTS = 12 * 3600 // SLOT_SECONDS


class Rhythm:
    """Remembers demand and says what to expect.

    It refits itself as time passes. An owner that cannot wait for that passes `refits_itself=False` and sets
    `outlook` whenever `refit_due`.
    """

    def __init__(self, peaks: Mapping[int, float] | None = None, *, refits_itself: bool = True) -> None:
        self.outlook: Outlook | None = None
        self.utc_offset = 0
        """Seconds that local time is ahead. People and cron follow it when summer time begins."""
        self._peaks = dict(list((peaks or {}).items())[-MAX_SLOTS:])
        self._refits_itself = refits_itself
        self._slot: int | None = None

    def observe(self, wall_time: float, demand: float) -> None:
        slot = self._slot_at(wall_time)
        if slot != self._slot:
            self._begin(slot)
        if demand > self._peaks[slot]:
            self._peaks[slot] = round(float(demand), 2)

    def expected_peak(self, wall_time: float, horizon_seconds: float) -> float | None:
        """The CPUs of demand to have cores online for, up to the horizon; None if there is no telling."""
        if self.outlook is None:
            return None
        start = self._slot_at(wall_time) - self.outlook.first
        stop = self._slot_at(wall_time + horizon_seconds) - self.outlook.first + 1
        ahead = self.outlook.peaks[max(start, 0) : max(stop, 0)]
        return max((peak for peak in ahead if peak is not None), default=None)

    @property
    def refit_due(self) -> bool:
        """Whether the outlook is stale, and history is old enough to tell of the hours until the next."""
        if self._slot is None or (self.outlook and 0 <= self._slot - self.outlook.first < _REFIT_SLOTS):
            return False
        oldest_of_use = self._slot + _REFIT_SLOTS - SLOTS_A_DAY
        return any(slot < oldest_of_use for slot in self._peaks)

    def history(self) -> History:
        """A copy, which another thread may read."""
        return History(self._peaks.copy(), self._slot or 0)

    def _slot_at(self, wall_time: float) -> int:
        return int((wall_time + self.utc_offset) // SLOT_SECONDS)

    def _begin(self, slot: int) -> None:
        self._slot = slot
        self._peaks.setdefault(slot, 0.0)
        # Forgetting in the order of writing, not by date: an hour on a wrong clock costs an hour of history.
        if len(self._peaks) > MAX_SLOTS:
            del self._peaks[next(iter(self._peaks))]
        if self._refits_itself and self.refit_due:
            self.outlook = learn_outlook(self.history())
