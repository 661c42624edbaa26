"""A HistoryKeeper on clocks that the test moves."""

from dataclasses import replace

from gpenergyd.control.savings.interval import add_pair
from gpenergyd.daemon.history import HistoryKeeper
from gpenergyd.model.plan import Plan
from gpenergyd.model.savings import Comparison, Evidence, SavingsRecord

MIDNIGHT = 1_800_057_600
"""Saturday 2027-01-16, in UTC."""


def comparison(watts, verdict=None):
    """The result of pairs that saved `watts`, give or take one."""
    result = Comparison(verdict or ("saves" if watts > 0 else "costs"))
    for pair in range(100):
        add_pair(result.saving, watts + (-1) ** pair)
    return result


def metered(parking, offlining=None):
    return SavingsRecord("RAPL", {"RAPL": Evidence(parking=parking, offlining=offlining or Comparison())})


class Machine:
    """It has 8 CPUs."""

    def __init__(self, folder, savings=None, wall=MIDNIGHT):
        self.time, self.wall = 0.0, wall
        self.keeper = HistoryKeeper(folder, savings or SavingsRecord(), lambda: self.time, lambda: self.wall)

    def run(self, seconds, parked=6, mode="managing", offline=0, tick=60):
        plan = Plan(frozenset(range(parked, 8)), frozenset(range(parked)), frozenset(), "")
        plan = replace(plan, enforce=mode != "observing")
        self.keeper.follow(plan, mode, offline)
        for _ in range(seconds // tick):
            self.time, self.wall = self.time + tick, self.wall + tick
            self.keeper.follow(plan, mode, offline)
        return self
