"""When to run which block, and what the results so far allow."""

import math
import random
from enum import IntEnum

from gpenergyd.config import Config
from gpenergyd.control.savings.comparison import compare, delays_work, is_worth_building_on, pairs_to_go
from gpenergyd.control.savings.pair import BRIEF, Pair, Timing, is_metered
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


_TIMING = {Depth.PARKED: BRIEF, Depth.OFFLINE: Timing(20.0, 100.0)}
"""Hotplug is slow and rationed."""
_DEEP_ENOUGH = 0.9
"""Parked cores that sleep deeply for this share of the time leave offlining next to nothing to save."""
_SLEEP_MEMORY_SECONDS = 300.0
"""Ten measurements or more, so that one restless moment takes no core offline."""


class Experiment:
    """Pairs of blocks, one treated and one not, in an order that a coin decides. It adds to `evidence`."""

    def __init__(self, evidence: Evidence, seed: int) -> None:
        self.evidence = evidence
        self._coin = random.Random(seed)
        self._readings = Readings(evidence)
        self._pair: Pair | None = None
        self._treatment = Depth.PARKED
        self._cut_short = False
        """A burst has ended the present block's treatment."""
        self._deep_sleep = self._sleep_seconds = 0.0
        self._sleep_measured_at = -math.inf
        self._time = -math.inf
        self._proven = Depth.PARKED
        self._judged: tuple[int, int, Config] | None = None

    @property
    def sleeps_deeply(self) -> bool | None:
        """Whether parked cores do. None until that has been measured for long enough."""
        return self._deep_sleep >= _DEEP_ENOUGH if self._sleep_seconds >= _SLEEP_MEMORY_SECONDS else None

    @property
    def running(self) -> bool:
        return self._pair is not None and not self._cut_short

    def depth(self, config: Config) -> Depth:
        """How deep the next tick may go: as the present block says, or else as the evidence does."""
        proven = self.proven(config)
        if self._pair is None:
            return proven
        assigned = self._treatment if self._pair.treated else Depth(self._treatment - 1)
        return min(assigned, proven) if self._cut_short else assigned

    def proven(self, config: Config) -> Depth:
        parking, offlining = self.evidence.parking, self.evidence.offlining
        if self._judged != (state := (parking.pairs, offlining.pairs, config)):
            self._judged = state
            pays = offlining.verdict == "saves" and not delays_work(offlining, config.migrator.max_blocking)
            self._proven = Depth.OFFLINE if pays or config.migrator.offline == "always" else Depth.PARKED
        return Depth.ACTIVE if parking.verdict == "costs" else self._proven

    def may_offline(self, config: Config) -> bool:
        """Whether offlining is proven, or may yet be."""
        untested = config.savings.experiments and self.evidence.offlining.verdict == "unknown"
        return untested or self.proven(config) is Depth.OFFLINE

    def observe(self, sample: Sample, demand: float, plan: Plan, config: Config, burst: bool = False) -> None:
        """Take in a tick, during which `plan` was in force."""
        if burst:
            self.burst()
        unbroken = sample.time - self._time < 2 * sample.interval + 10 * config.predictor.tick
        self._time = sample.time
        if plan.resting:
            self.evidence.parking.seconds_in_force += sample.interval
            self.evidence.offlining.seconds_in_force += sample.interval if plan.offline else 0.0
        if sample.deep_sleep is not None:
            seconds = min(sample.time - self._sleep_measured_at, _SLEEP_MEMORY_SECONDS / 10)
            self._sleep_seconds = min(self._sleep_seconds + seconds, _SLEEP_MEMORY_SECONDS)
            self._deep_sleep += (sample.deep_sleep - self._deep_sleep) * seconds / self._sleep_seconds
            self._sleep_measured_at = sample.time
        if not unbroken or (self._pair and self._pair.has_stalled(sample, config.predictor.tick)):
            self.abandon()
        if not is_metered(sample):
            return
        assert sample.watts
        cpus = len(sample.utilization)
        self._readings.add(
            sample.interval, demand, len(plan.active) if plan.enforce else cpus, cpus, sample.watts
        )
        if plan.enforce and config.savings.experiments:
            self.evidence.seconds += sample.interval
        if self._pair and self._pair.add(sample, demand, config.predictor.tick):
            self._end_block(self._pair, sample.time, config)

    def is_due(self, treatment: Depth) -> bool:
        if self._pair or self.evidence.seconds < self._comparison(treatment).due:
            return False
        if treatment is Depth.PARKED:
            return True
        # Offlining is a risk, since a new program counts too few CPUs. Once in force, it stays under test.
        promising = self.sleeps_deeply is False or self._proven is Depth.OFFLINE
        return promising and is_worth_building_on(self.evidence.parking)

    def begin(self, treatment: Depth, sample: Sample) -> None:
        """Start a pair. Whether to must be settled before the coin is tossed."""
        if is_metered(sample):
            self._pair = Pair(self._coin, _TIMING[treatment], sample.time)
            self._treatment, self._cut_short = treatment, False
            # Charged in advance, so that neither restarts nor abandoned pairs get round the budget.
            self._rest(treatment, 2 * sum(_TIMING[treatment]), 0.0)

    def burst(self) -> None:
        """Stop treating, but measure the block to its end.

        Only treated blocks can meet a burst, so dropping them would leave the busy moments to the control.
        """
        self._cut_short = True

    def abandon(self) -> None:
        """Drop the present pair, for a cause that has nothing to do with its order."""
        self._pair = None

    def _comparison(self, treatment: Depth) -> Comparison:
        return self.evidence.parking if treatment is Depth.PARKED else self.evidence.offlining

    def _end_block(self, pair: Pair, time: float, config: Config) -> None:
        self._cut_short = False
        if pair.blocks:
            compare(self._comparison(self._treatment), *pair.blocks)
            # Offline cores went at the start of this block, at the latest.
            least = _spacing(self._treatment, config) - (time - pair.block_began)
            self._rest(self._treatment, time - pair.began, least)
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
