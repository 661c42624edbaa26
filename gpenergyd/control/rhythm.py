"""The daily and weekly rhythm of demand: weeks of coarse history, and the peaks that it leads us to expect."""

from collections.abc import Mapping
from dataclasses import dataclass

SLOT_SECONDS = 600
SLOTS_A_DAY = 86400 // SLOT_SECONDS
HISTORY_DAYS = 28
REFIT_SLOTS = 6 * 3600 // SLOT_SECONDS


@dataclass(frozen=True)
class History:
    """The highest demand, in CPUs, in each slot. Slots are numbered from 1970, in local time."""

    peaks: dict[int, float]
    now: int


@dataclass(frozen=True)
class Outlook:
    """The demand, in CPUs, to be ready for in each slot from `first` on; None where history does not tell."""

    first: int
    peaks: tuple[float | None, ...]


def learn_outlook(history: History) -> Outlook:
    slots = range(history.now, history.now + SLOTS_A_DAY)
    earlier = ([slot - SLOTS_A_DAY, slot - 7 * SLOTS_A_DAY] for slot in slots)
    seen = ([history.peaks[slot] for slot in pair if slot in history.peaks] for pair in earlier)
    return Outlook(history.now, tuple(max(peaks, default=None) for peaks in seen))


class Rhythm:
    """Remembers demand and says what to expect.

    It refits itself as time passes. An owner that cannot wait for that passes `refits_itself=False` and sets
    `outlook` whenever `refit_due`.
    """

    def __init__(self, peaks: Mapping[int, float] | None = None, *, refits_itself: bool = True) -> None:
        self.outlook: Outlook | None = None
        self.utc_offset = 0
        """Seconds that local time is ahead. People and cron follow it when summer time begins."""
        self._peaks = dict(peaks or {})
        self._refits_itself = refits_itself
        self._slot: int | None = None

    def observe(self, wall_time: float, demand: float) -> None:
        slot = self._slot_at(wall_time)
        if slot != self._slot:
            self._begin(slot)
        if demand > self._peaks[slot]:
            self._peaks[slot] = round(float(demand), 2)

    def expected_peak(self, wall_time: float, horizon_seconds: float) -> float | None:
        """The CPUs of demand to have cores online for, from now to the horizon; None if there is no telling."""
        if self.outlook is None:
            return None
        start = self._slot_at(wall_time) - self.outlook.first
        stop = self._slot_at(wall_time + horizon_seconds) - self.outlook.first + 1
        ahead = self.outlook.peaks[max(start, 0) : max(stop, 0)]
        return max((peak for peak in ahead if peak is not None), default=None)

    @property
    def refit_due(self) -> bool:
        if self._slot is None:
            return False
        return self.outlook is None or not 0 <= self._slot - self.outlook.first < REFIT_SLOTS

    def history(self) -> History:
        """A copy, which another thread may read."""
        return History(self._peaks.copy(), self._slot or 0)

    def _slot_at(self, wall_time: float) -> int:
        return int((wall_time + self.utc_offset) // SLOT_SECONDS)

    def _begin(self, slot: int) -> None:
        self._slot = slot
        self._peaks.setdefault(slot, 0.0)
        # Forgetting in the order of writing, not by date: an hour on a wrong clock costs an hour of history.
        while len(self._peaks) > HISTORY_DAYS * SLOTS_A_DAY:
            del self._peaks[next(iter(self._peaks))]
        if self._refits_itself and self.refit_due:
            self.outlook = learn_outlook(self.history())
