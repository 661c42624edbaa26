"""One pair of blocks: the unit of every experiment, be it the daemon's own or an operator's trial."""

import math
import random
from typing import NamedTuple

from gpenergyd.control.savings.comparison import Block
from gpenergyd.model.sample import Sample


class Timing(NamedTuple):
    """Of a block, in seconds."""

    settle: float
    measure: float


BRIEF = Timing(5.0, 15.0)
"""Short blocks cancel drift best."""


class Pair:
    """A treated block and a control, in an order that a coin decides."""

    def __init__(self, coin: random.Random, timing: Timing, time: float) -> None:
        self._treated_first = coin.random() >= 0.5
        self._timing = timing
        self.began = self.block_began = time
        self._settled = 0.0
        self._done: list[Block] = []
        self._block = Block()

    @property
    def treated(self) -> bool:
        """Whether the present block is the treated one."""
        return self._treated_first != bool(self._done)

    @property
    def blocks(self) -> tuple[Block, Block] | None:
        """The control and the treated block, once both have ended."""
        if len(self._done) < 2:
            return None
        first, second = self._done
        return (second, first) if self._treated_first else (first, second)

    def has_stalled(self, sample: Sample, tick: float) -> bool:
        """Whether the meter is silent, and the block has taken twice its time."""
        return not is_metered(sample) and sample.time - self.block_began > 2 * max(
            sum(self._timing), 2 * tick
        )

    def add(self, sample: Sample, demand: float, tick: float) -> bool:
        """Take in a sample. Tells whether it ended a block."""
        if self._settled < max(self._timing.settle, tick) - tick / 2:
            # A long sample counts as one tick: the switch may have come at its very end.
            self._settled += min(sample.interval, tick)
        elif sample.watts and is_metered(sample):
            self._block.add(sample.interval, sample.watts, demand, sample.waiting)
        if self._block.seconds < max(self._timing.measure, tick) - tick / 2:
            return False
        self._done.append(self._block)
        if len(self._done) == 1:
            self._block, self.block_began, self._settled = Block(), sample.time, 0.0
        return True


def is_metered(sample: Sample) -> bool:
    return sample.watts is not None and 0 < sample.watts < math.inf
