"""From a pair of blocks to evidence, and from evidence to a verdict."""

import math
from dataclasses import dataclass

import numpy as np

from gpenergyd.control.savings.interval import WARM_UP_PAIRS, add_pair, interval
from gpenergyd.model.savings import Comparison, Interval, Verdict

_MISMATCH = 0.3
"""A pair whose demands differ by this share has half the weight."""
_IDLE_DEMAND = 0.1
_MEMORY = 0.995
_RIDGE = 1e-4
_MARGIN = 0.1
"""A verdict needs the interval this share of the estimate clear of zero, so that it does not flicker."""
_NEGLIGIBLE = 0.005
"""Of the control's watts, like the next."""
_PRECISE = 0.03
_FEWEST_PAIRS = 20
"""With fewer, even a clear effect seldom has an interval."""


@dataclass(slots=True)
class Block:
    """Integrals over time."""

    seconds: float = 0.0
    joules: float = 0.0
    demand: float = 0.0
    root_demand: float = 0.0
    """Power rises fastest with the first work, which wakes the package."""
    waiting: float = 0.0
    waiting_seconds: float = 0.0

    def add(self, seconds: float, watts: float, demand: float, waiting: float | None) -> None:
        self.seconds += seconds
        self.joules += seconds * watts
        self.demand += seconds * demand
        self.root_demand += seconds * math.sqrt(demand)
        if waiting is not None:
            self.waiting += seconds * waiting
            self.waiting_seconds += seconds

    def means(self) -> tuple[float, float, float]:
        return self.demand / self.seconds, self.root_demand / self.seconds, self.joules / self.seconds


def compare(comparison: Comparison, control: Block, treated: Block) -> None:
    """Add one pair. Its watts are brought to equal demand by a fit to earlier pairs alone."""
    demand, root_demand, watts = np.subtract(control.means(), treated.means()).tolist()
    level = (control.means()[0] + treated.means()[0]) / 2
    weight = 1 / (1 + (demand / (_MISMATCH * (level + _IDLE_DEMAND))) ** 2)
    moments = np.reshape(comparison.moments, (4, 4))
    slopes = np.linalg.solve(moments[:3, :3] + _RIDGE * np.eye(3), moments[:3, 3]).tolist()
    add_pair(comparison.saving, watts - slopes[1] * demand - slopes[2] * root_demand, weight)
    add_pair(comparison.raw_saving, watts, 1.0)
    add_pair(comparison.demand_shift, demand, 1.0)
    if control.waiting_seconds and treated.waiting_seconds:
        added = treated.waiting / treated.waiting_seconds - control.waiting / control.waiting_seconds
        add_pair(comparison.added_waiting, added, weight)
    row = np.array([1.0, demand, root_demand, watts])
    comparison.moments = tuple((_MEMORY * moments + weight * np.outer(row, row)).ravel().tolist())
    comparison.pairs += 1
    comparison.control_watts += (control.means()[2] - comparison.control_watts) / comparison.pairs
    comparison.demand += (level - comparison.demand) / comparison.pairs
    comparison.verdict = _verdict(comparison)


def watts_saved(comparison: Comparison) -> Interval | None:
    """At equal demand, unless the treatment is shown to change how long the same work keeps CPUs busy.

    Threads that share a core run longer, for one. Equal demand would then mean unequal work.
    """
    shift = interval(comparison.demand_shift)
    return interval(comparison.raw_saving if shift and shift.low * shift.high > 0 else comparison.saving)


def _verdict(comparison: Comparison) -> Verdict:
    saving = watts_saved(comparison)
    if saving is None:
        return "unknown"
    margin = _MARGIN * abs(saving.mean)
    if saving.low > (0 if comparison.verdict == "saves" else margin):
        return "saves"
    if saving.high < (0 if comparison.verdict == "costs" else -margin):
        return "costs"
    negligible = max(-saving.low, saving.high) < _NEGLIGIBLE * comparison.control_watts
    return "no difference" if negligible else "unknown"


def pairs_to_go(comparison: Comparison) -> float:
    """About how many more pairs a verdict needs, since the interval narrows with their square root."""
    saving, counted = watts_saved(comparison), comparison.pairs - WARM_UP_PAIRS
    if saving is None:
        return max(_FEWEST_PAIRS - comparison.pairs, comparison.pairs / 2)
    size = abs(saving.mean)
    enough = max((1 - _MARGIN) * size, _NEGLIGIBLE * comparison.control_watts - size)
    return max(counted * (((saving.high - saving.low) / 2 / enough) ** 2 - 1), 1)


def delays_work(comparison: Comparison, max_blocking: float) -> bool:
    """Whether the treatment is shown to add more waiting than `max_blocking` of the work done."""
    added = interval(comparison.added_waiting)
    return added is not None and added.low > max_blocking * comparison.demand


def is_worth_building_on(parking: Comparison) -> bool:
    """Whether to test offlining too. On a noisy meter its long pairs would only delay the first answer."""
    if parking.verdict != "unknown":
        return parking.verdict != "costs"
    saving = watts_saved(parking)
    return saving is not None and saving.high - saving.mean < _PRECISE * parking.control_watts
