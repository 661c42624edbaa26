"""When to run which block, and what the results so far allow."""

import math
import random
from dataclasses import dataclass, field
from enum import IntEnum

from gpenergyd.config import Config
from gpenergyd.control.savings.comparison import (
    Block,
    compare,
    delays_work,
    is_worth_building_on,
    pairs_to_go,
)
from gpenergyd.control.savings.readings import Readings
from gpenergyd.model.plan import Plan
from gpenergyd.model.sample import Sample
from gpenergyd.model.savings import Comparison, Evidence

PATIENCE_SECONDS = 2 * 86400.0
_REST_RATIO = 110
"""A settled comparison rests this many times as long as its last pair, so the two take under 2% together."""


class Depth(IntEnum):
    """How far cores that are not needed are put to sleep."""

    ACTIVE = 0
    PARKED = 1
    OFFLINE = 2


_TIMING = {Depth.PARKED: (5.0, 15.0), Depth.OFFLINE: (20.0, 100.0)}
"""Seconds to settle, then to measure. Short blocks cancel drift best, but hotplug is slow and rationed."""


@dataclass
class _Pair:
    treatment: Depth
    order: tuple[Depth, Depth]
    began: float
    block_began: float
    blocks: list[Block] = field(default_factory=lambda: [Block()])
    cut_short: bool = False
    """A burst has ended the present block's treatment."""


class Experiment:
    """Pairs of blocks, one treated and one not, in an order that a coin decides. It adds to `evidence`."""

    def __init__(self, evidence: Evidence, seed: int) -> None:
        self.evidence = evidence
        self._coin = random.Random(seed)
        self._readings = Readings(evidence)
        self._pair: _Pair | None = None
        self._time = -math.inf
        self._proven = Depth.PARKED
        self._judged: tuple[int, int, Config] | None = None

    @property
    def running(self) -> bool:
        return self._pair is not None and not self._pair.cut_short

    def depth(self, config: Config) -> Depth:
        """How deep the next tick may go: as the present block says, or else as the evidence does."""
        proven = self.proven(config)
        if self._pair is None:
            return proven
        assigned = self._pair.order[len(self._pair.blocks) - 1]
        return min(assigned, proven) if self._pair.cut_short else assigned

    def proven(self, config: Config) -> Depth:
        parking, offlining = self.evidence.parking, self.evidence.offlining
        if self._judged != (state := (parking.pairs, offlining.pairs, config)):
            self._judged = state
            pays = offlining.verdict == "saves" and not delays_work(offlining, config.migrator.max_blocking)
            self._proven = Depth.OFFLINE if pays or config.migrator.offline == "always" else Depth.PARKED
        return Depth.ACTIVE if parking.verdict == "costs" else self._proven

    def observe(self, sample: Sample, demand: float, plan: Plan, config: Config, burst: bool = False) -> None:
        """Take in a tick, during which `plan` was in force."""
        if burst:
            self.burst()
        unbroken = sample.time - self._time < 2 * sample.interval + 10 * config.predictor.tick
        self._time = sample.time
        if plan.resting:
            self.evidence.parking.seconds_in_force += sample.interval
            self.evidence.offlining.seconds_in_force += sample.interval if plan.offline else 0.0
        if not unbroken:
            self.abandon()
        if not _is_metered(sample):
            if self._pair and sample.time - self._pair.block_began > 2 * sum(_timing(self._pair, config)):
                self.abandon()
            return
        assert sample.watts
        cpus = len(sample.utilization)
        self._readings.add(
            sample.interval, demand, len(plan.active) if plan.enforce else cpus, cpus, sample.watts
        )
        if plan.enforce and config.savings.experiments:
            self.evidence.seconds += sample.interval
        if self._pair:
            self._measure(self._pair, sample, sample.watts, demand, config)

    def is_due(self, treatment: Depth) -> bool:
        if self._pair or self.evidence.seconds < self._comparison(treatment).due:
            return False
        return treatment is Depth.PARKED or is_worth_building_on(self.evidence.parking)

    def begin(self, treatment: Depth, sample: Sample) -> None:
        """Start a pair. Whether to must be settled before the coin is tossed."""
        if _is_metered(sample):
            control = Depth(treatment - 1)
            order = (control, treatment) if self._coin.random() < 0.5 else (treatment, control)
            self._pair = _Pair(treatment, order, sample.time, sample.time)
            # Charged in advance, so that neither restarts nor abandoned pairs get round the budget.
            self._rest(treatment, 2 * sum(_TIMING[treatment]), 0.0)

    def burst(self) -> None:
        """Stop treating, but measure the block to its end.

        Only treated blocks can meet a burst, so dropping them would leave the busy moments to the control.
        """
        if self._pair:
            self._pair.cut_short = True

    def abandon(self) -> None:
        """Drop the present pair, for a cause that has nothing to do with its order."""
        self._pair = None

    def _comparison(self, treatment: Depth) -> Comparison:
        return self.evidence.parking if treatment is Depth.PARKED else self.evidence.offlining

    def _measure(self, pair: _Pair, sample: Sample, watts: float, demand: float, config: Config) -> None:
        settle, measure = _timing(pair, config)
        elapsed = sample.time - pair.block_began
        if elapsed - sample.interval >= settle - config.predictor.tick / 2:
            pair.blocks[-1].add(sample.interval, watts, demand, sample.waiting)
        if pair.blocks[-1].seconds < measure - config.predictor.tick / 2:
            return
        if len(pair.blocks) == 1:
            pair.blocks.append(Block())
            pair.block_began, pair.cut_short = sample.time, False
            return
        control, treated = pair.blocks[::-1] if pair.order[0] is pair.treatment else pair.blocks
        compare(self._comparison(pair.treatment), control, treated)
        # Offline cores went at the start of this block, at the latest.
        self._rest(pair.treatment, sample.time - pair.began, _spacing(pair.treatment, config) - elapsed)
        self._pair = None

    def _rest(self, treatment: Depth, spent: float, least: float) -> None:
        comparison = self._comparison(treatment)
        settled = comparison.verdict != "unknown" or self.evidence.seconds >= PATIENCE_SECONDS
        comparison.due = self.evidence.seconds + max(least, _REST_RATIO * spent if settled else 0.0)


def seconds_to_go(evidence: Evidence, config: Config) -> float | None:
    """About how long until parking has a verdict, given cores to park. None if none is being sought."""
    if evidence.parking.verdict != "unknown" or not config.savings.experiments:
        return None
    block = sum(_TIMING[Depth.PARKED])
    seconds = pairs_to_go(evidence.parking) * (block + max(block, _spacing(Depth.PARKED, config)))
    patient = min(seconds, max(PATIENCE_SECONDS - evidence.seconds, 0))
    return patient + _REST_RATIO * (seconds - patient)


def _spacing(treatment: Depth, config: Config) -> float:
    """Pairs that test parking keep every core online, so back to back they would overrule "always"."""
    spaced = treatment is Depth.OFFLINE or config.migrator.offline == "always"
    return config.migrator.offline_interval if spaced else 0.0


def _timing(pair: _Pair, config: Config) -> tuple[float, float]:
    settle, measure = _TIMING[pair.treatment]
    return max(settle, config.predictor.tick), max(measure, config.predictor.tick)


def _is_metered(sample: Sample) -> bool:
    return sample.watts is not None and 0 < sample.watts < math.inf
