"""How a rule's choices and a forecast are judged against the demand that came."""

from itertools import islice

import numpy as np
from numpy.typing import NDArray

from gpenergyd.control.sizing.queueing import blocking_rates
from gpenergyd.gp.scores import coverage
from gpenergyd.replay.result import Accuracy, Scores

WARM_UP = 64
"""How many of the first rows with a value are left out of the scores."""


class Scorer:
    """Scores each rule's active CPUs against one trace of demand, in which NaN is a row without a value."""

    def __init__(self, demand: NDArray[np.float64], cpus: int, max_blocking: float) -> None:
        seen = np.flatnonzero(~np.isnan(demand))
        skipped = WARM_UP if len(seen) >= 2 * WARM_UP else len(seen) // 2
        self._rows = seen[skipped:]
        self._cpus = cpus
        self._demand = demand[self._rows]
        self._last_value = np.append(np.nan, demand[seen[:-1]])[skipped:]
        self._unavoidable = erlang_c_rows(np.full(len(self._rows), cpus), self._demand)
        self.warm_up = int(self._rows[0])
        self.oracle = np.full(len(demand), cpus, dtype=np.int64)
        """The fewest CPUs that keep each row within `max_blocking`, or all of them."""
        self.oracle[seen] = servers_needed_rows(demand[seen], max_blocking, cpus)

    def score(self, chosen: NDArray[np.int64]) -> Scores:
        active, demand = chosen[self._rows], self._demand
        overrun = (demand >= active) & (active < self._cpus)
        added = np.where(overrun, 1.0, erlang_c_rows(active, demand) - self._unavoidable)
        return Scores(
            parked=float(1 - active.mean() / self._cpus),
            waste=float(np.maximum(0, active - self.oracle[self._rows]).mean() / self._cpus),
            blocking=float(demand @ added / demand.sum()) if demand.any() else 0.0,
        )

    def accuracy(self, forecast: NDArray[np.float64], forecast_sd: NDArray[np.float64]) -> Accuracy:
        errors = self._demand - forecast[self._rows]
        return Accuracy(
            rmse=float(np.sqrt(np.mean(errors**2))),
            last_value_rmse=float(np.sqrt(np.mean((self._demand - self._last_value) ** 2))),
            coverage=coverage(self._demand, forecast[self._rows], forecast_sd[self._rows]),
        )


def erlang_c_rows(servers: NDArray[np.int64], demand: NDArray[np.float64]) -> NDArray[np.float64]:
    """The blocking rate of each pair of a whole number of servers and a demand."""
    blocking = np.ones(len(demand))
    for number, rates in zip(range(1, servers.max() + 1), blocking_rates(demand), strict=False):
        np.minimum(rates, 1.0, out=blocking, where=servers == number)
    return blocking


def servers_needed_rows(demand: NDArray[np.float64], max_blocking: float, most: int) -> NDArray[np.int64]:
    """The fewest servers that keep each demand within `max_blocking`, up to `most`."""
    needed = np.ones(len(demand), dtype=np.int64)
    for rates in islice(blocking_rates(demand), most - 1):
        needed += rates > max_blocking
    return needed
