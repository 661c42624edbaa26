"""Other programs' parking rules, restated for equal CPUs and one decision a tick.

Each is told what its active CPUs served in the last tick, and how many they were, and answers for the next.
"""

import math
from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray


class Rule(ABC):
    name: str
    description: str

    def __init__(self, cpus: int) -> None:
        self.cpus = cpus

    @abstractmethod
    def choose(self, served: float, active: int) -> int:
        """How many CPUs to keep active in the next tick. `run` clamps the answer to the machine."""

    def run(self, demand: NDArray[np.float64]) -> NDArray[np.int64]:
        """The CPUs active at each row, starting with all of them."""
        active, chosen = self.cpus, []
        for offered in demand.tolist():
            chosen.append(active)
            if not math.isnan(offered):
                wanted = self.choose(offered if offered < active else active, active)
                # Calls of min and max would take longer than the rule itself.
                active = 1 if wanted < 1 else self.cpus if wanted > self.cpus else wanted
        return np.array(chosen, dtype=np.int64)


class AllOn(Rule):
    name = "all on"
    description = "Every CPU stays active."

    def choose(self, served: float, active: int) -> int:
        return self.cpus


class IntelLpmd(Rule):
    name = "intel-lpmd"
    description = "Four CPUs while the machine is at most 10% busy, otherwise all."

    def choose(self, served: float, active: int) -> int:
        return 4 if served <= 0.1 * self.cpus and served / active <= 0.95 else self.cpus


class ScxLavd(Rule):
    name = "scx_lavd"
    description = "2.5 times a moving average of the load, or all CPUs above half load."
    _average = 0.0

    def choose(self, served: float, active: int) -> int:
        if served / active > 0.9:
            served = min(self.cpus, 1.5 * served)
        self._average += (0.75 if served > self._average else 0.125) * (served - self._average)
        return self.cpus if self._average > self.cpus / 2 else math.ceil(2.5 * self._average)


class Threshold(Rule):
    name = "threshold"
    description = "Grows above 60% busy and drops a CPU below 30%, after Android's core_ctl."

    def choose(self, served: float, active: int) -> int:
        if served / active >= 0.6:
            return math.ceil(served / 0.6) + (served >= active)
        return active - (served / active < 0.3)


class Bui(Rule):
    name = "Bui et al."
    description = (
        "As published, one core a tick, on the last load. A core counts as blocked when its wait ρ/(2(1−ρ)) "
        "is over a quarter of a service time; the paper gives no threshold."
    )
    _MAX_WAIT = 0.25

    def choose(self, served: float, active: int) -> int:
        if self._blocked(served, active):
            return active + 1
        return active - (not self._blocked(served, active - 1))

    def _blocked(self, served: float, active: int) -> bool:
        return served >= active or served / (2 * (active - served)) > self._MAX_WAIT


PEERS: tuple[type[Rule], ...] = (AllOn, IntelLpmd, ScxLavd, Threshold, Bui)
