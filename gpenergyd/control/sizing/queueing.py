"""The M/M/s queue: how likely work is to find every server busy. Demand is in servers' worth of work."""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import count, islice
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
_Demand = TypeVar("_Demand", float, Array)

_DEMAND_STEPS = 2048
_MAX_SERVER_STEPS = 256


def _rates(demand: _Demand) -> Iterator[_Demand]:
    """Erlang C for 1, 2, 3... servers, by Erlang B's recursion. It is 1 or more while they are overrun."""
    loss = demand * 0.0 + 1.0
    for servers in count(1):
        loss = demand * loss / (servers + demand * loss)
        yield servers * loss / (servers - demand * (1 - loss))


def erlang_c(servers: float, demand: float) -> float:
    """The blocking rate, interpolated between whole numbers of servers."""
    if demand <= 0:
        return 0.0
    if demand >= servers:
        return 1.0
    whole = int(servers)
    *_, below, above = 1.0, *islice(_rates(float(demand)), whole + 1)
    below = min(1.0, below)
    return below + (servers - whole) * (above - below)


def erlang_c_rows(servers: NDArray[np.int64], demand: Array) -> Array:
    """`erlang_c` for each pair of a whole number of servers and a demand."""
    blocking = np.ones(len(demand))
    for number, rates in zip(range(1, servers.max() + 1), _rates(demand), strict=False):
        np.minimum(rates, 1.0, out=blocking, where=servers == number)
    return blocking


def servers_needed(demand: float, max_blocking: float) -> int:
    """The fewest whole servers that keep the blocking rate of a known demand within `max_blocking`."""
    return next(servers for servers, rate in enumerate(_rates(float(demand)), 1) if not rate > max_blocking)


def servers_needed_rows(demand: Array, max_blocking: float, most: int) -> NDArray[np.int64]:
    """`servers_needed` for each demand, up to `most`."""
    needed = np.ones(len(demand), dtype=np.int64)
    for rates in islice(_rates(demand), most - 1):
        needed += rates > max_blocking
    return needed


class BlockingTable:
    """Erlang C for a machine, tabulated so that averaging it over many demands takes microseconds.

    It deals in curves: arrays with an entry for each of `size` evenly spaced numbers of servers, from none.
    """

    def __init__(self, most: int) -> None:
        self._stride = math.ceil(most / _MAX_SERVER_STEPS)
        self.size = math.ceil(most / self._stride) + 1
        # Erlang C changes evenly in the square root of demand, whatever the machine's size.
        self._scale = _DEMAND_STEPS / math.sqrt(most)
        demand = (np.arange(_DEMAND_STEPS + 1) / self._scale) ** 2
        self._curves = np.ones((len(demand), self.size))
        rates = islice(_rates(demand), self._stride - 1, None, self._stride)
        for column in range(1, self.size):
            self._curves[:, column] = np.minimum(next(rates), 1.0)

    def curve(self, demand: float) -> Array:
        """The blocking rates of one demand."""
        rates: Array = self._curves[min(_DEMAND_STEPS, round(math.sqrt(demand) * self._scale))]
        return rates

    def blocked(self, demands: Array, chances: Array) -> Array:
        """The curve of E[d·C(s, d)], where demand d ≥ 0 takes these values with these chances.

        With no servers all work is blocked, so its first entry is E[d].
        """
        rows = (np.sqrt(demands) * self._scale + 0.5).astype(np.intp)
        work: Array = (demands * chances).dot(self._curves.take(rows, axis=0, mode="clip"))
        return work

    def rate(self, curve: Array, servers: float) -> float:
        """A curve's value at any number of servers."""
        place = min(servers / self._stride, self.size - 1)
        below = min(int(place), self.size - 2)
        return curve.item(below) + (place - below) * (curve.item(below + 1) - curve.item(below))

    def fewest(self, curve: Array, limit: float) -> float:
        """The servers at which a curve of rates falls to a limit under 1, or infinity if it never does."""
        enough = int((curve <= limit).argmax())
        if not enough:
            return math.inf
        return self._stride * (
            enough - (limit - curve.item(enough)) / (curve.item(enough - 1) - curve.item(enough))
        )


@lru_cache(maxsize=2)
def blocking_table(most: int) -> BlockingTable:
    """The table for a machine of `most` servers, built once."""
    return BlockingTable(most)
