"""An operator's trial: pairs of blocks back to back, and what they add up to."""

import random
from dataclasses import dataclass

import numpy as np

from gpenergyd.control.savings.comparison import compare, pairs_to_go
from gpenergyd.control.savings.interval import interval
from gpenergyd.control.savings.pair import BRIEF, Pair
from gpenergyd.model.sample import Sample
from gpenergyd.model.savings import Comparison, Interval, Verdict

TICK_SECONDS = 1.0
SHORTEST_SECONDS = 600.0
"""The pairs of the warm-up, and the seven after which an interval can first exist."""
_HOURS_A_YEAR = 365.25 * 24


@dataclass(frozen=True)
class Outcome:
    """Positive figures are saved by "on". An interval is None while the pairs are too few."""

    verdict: Verdict
    pairs: int
    watts: Interval | None
    off_watts: float
    kwh_a_year: Interval | None
    added_delay_ms: Interval | None
    """To the mean wait of a wake-up."""
    off_load: float
    """Busy CPUs, like the next."""
    on_load: float
    seconds_needed: float | None
    """Without a verdict, about how long a trial would give one."""


class Trial:
    """Whoever runs it puts the machine as `on` says, and gives it a sample each tick."""

    def __init__(self, seed: int) -> None:
        self._coin = random.Random(seed)
        self._comparison = Comparison()
        self._pair: Pair | None = None
        self._seconds, self._busy, self._wakeups = np.zeros(2), np.zeros(2), 0.0

    @property
    def on(self) -> bool:
        return bool(self._pair and self._pair.treated)

    def observe(self, sample: Sample | None) -> None:
        """None is a tick that cannot be trusted, as after a suspend. It costs the present pair."""
        if sample is None:
            self._pair = None
            return
        pair, load = self._pair, float(np.nansum(sample.utilization))
        self._seconds[int(self.on)] += sample.interval
        self._busy[int(self.on)] += sample.interval * load
        self._wakeups += sample.interval * sample.wakeups
        if pair and pair.add(sample, load, TICK_SECONDS) and pair.blocks:
            compare(self._comparison, *pair.blocks)
        if not pair or pair.blocks or pair.has_stalled(sample, TICK_SECONDS):
            self._pair = Pair(self._coin, BRIEF, sample.time)

    def outcome(self) -> Outcome:
        comparison = self._comparison
        watts, waiting = interval(comparison.saving), interval(comparison.added_waiting)
        off_load, on_load = (self._busy / np.maximum(self._seconds, TICK_SECONDS)).tolist()
        needed = (comparison.pairs + pairs_to_go(comparison)) * 2 * sum(BRIEF)
        return Outcome(
            verdict=comparison.verdict,
            pairs=comparison.pairs,
            watts=watts,
            off_watts=comparison.control_watts,
            kwh_a_year=watts and watts.times(_HOURS_A_YEAR / 1000),
            added_delay_ms=waiting.times(1000 * float(self._seconds.sum()) / self._wakeups)
            if waiting and self._wakeups
            else None,
            off_load=off_load,
            on_load=on_load,
            seconds_needed=needed if comparison.verdict == "unknown" else None,
        )
