"""From a pair of blocks to evidence, and from evidence to a verdict."""

from dataclasses import dataclass

from gpenergyd.control.savings.interval import WARM_UP_PAIRS, add_pair, interval
from gpenergyd.model.savings import Comparison, Verdict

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
    waiting: float = 0.0
    waiting_seconds: float = 0.0

    def add(self, seconds: float, watts: float, demand: float, waiting: float | None) -> None:
        self.seconds += seconds
        self.joules += seconds * watts
        self.demand += seconds * demand
        if waiting is not None:
            self.waiting += seconds * waiting
            self.waiting_seconds += seconds


def compare(comparison: Comparison, control: Block, treated: Block) -> None:
    """Add one pair. The coin evens out the load.

    Correcting for demand would mislead, since the treatment changes how long the same work keeps CPUs busy.
    """
    watts = control.joules / control.seconds
    add_pair(comparison.saving, watts - treated.joules / treated.seconds)
    if control.waiting_seconds and treated.waiting_seconds:
        added = treated.waiting / treated.waiting_seconds - control.waiting / control.waiting_seconds
        add_pair(comparison.added_waiting, added)
    demand = (control.demand + treated.demand) / (control.seconds + treated.seconds)
    comparison.pairs += 1
    comparison.control_watts += (watts - comparison.control_watts) / comparison.pairs
    comparison.demand += (demand - comparison.demand) / comparison.pairs
    comparison.verdict = _verdict(comparison)


def _verdict(comparison: Comparison) -> Verdict:
    saving = interval(comparison.saving)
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
    saving, counted = interval(comparison.saving), comparison.pairs - WARM_UP_PAIRS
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
    saving = interval(parking.saving)
    return saving is not None and saving.high - saving.mean < _PRECISE * parking.control_watts
