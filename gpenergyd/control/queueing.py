"""The M/M/s queue: how likely work is to find every server busy. Demand is in servers' worth of work."""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

_DEMAND_STEP = 0.01
"""Of the square root of demand, the scale on which Erlang C changes evenly whatever the machine's size."""
_MAX_DEMAND_STEPS = 1024
_MAX_SERVER_STEPS = 256


def erlang_c(servers: float, demand: float) -> float:
    """The blocking rate, interpolated between whole numbers of servers."""
    if demand <= 0:
        return 0.0
    if demand >= servers:
        return 1.0
    whole, loss = int(servers), 1.0
    for count in range(1, whole + 1):
        loss = demand * loss / (count + demand * loss)
    below = loss / (1 - demand / whole * (1 - loss)) if demand < whole else 1.0
    if servers == whole:
        return below
    return below + (servers - whole) * (erlang_c(whole + 1, demand) - below)


def erlang_c_rows(servers: ArrayLike, demand: ArrayLike) -> NDArray[np.float64]:
    """`erlang_c` for arrays that broadcast together, of whole numbers of servers."""
    counts, load = np.asarray(servers), np.asarray(demand, dtype=np.float64)
    loss, running = np.ones(np.broadcast_shapes(counts.shape, load.shape)), np.ones_like(load)
    wanted = set(np.unique(counts).tolist())
    for count in range(1, int(counts.max(initial=0)) + 1):
        running = load * running / (count + load * running)
        if count in wanted:
            np.copyto(loss, running, where=counts == count)
    spare = counts - load * (1 - loss)
    return np.divide(counts * loss, spare, out=np.ones_like(loss), where=load < counts)


def servers_needed(demand: float, max_blocking: float) -> int:
    """The fewest whole servers that keep the blocking rate of a known demand within `max_blocking`."""
    servers, loss = 0, 1.0
    while True:
        servers += 1
        loss = demand * loss / (servers + demand * loss)
        if servers > demand and servers * loss <= max_blocking * (servers - demand * (1 - loss)):
            return servers


class BlockingTable:
    """Erlang C for a machine, tabulated so that averaging it over many demands takes microseconds."""

    def __init__(self, most: int) -> None:
        stride = math.ceil(most / _MAX_SERVER_STEPS)
        self.servers = np.arange(0.0, most + stride, stride)
        """The numbers of servers, from none, for which `expected` answers."""
        self._most = most
        self._step = max(_DEMAND_STEP, math.sqrt(most) / _MAX_DEMAND_STEPS)
        demand = (np.arange(math.ceil(math.sqrt(most) / self._step) + 1) * self._step)[:, None] ** 2
        self._blocking = erlang_c_rows(self.servers, demand)

    def expected(self, demands: NDArray[np.float64], chances: NDArray[np.float64]) -> NDArray[np.float64]:
        """E[d·C(s, d)] / E[d] for each s of `servers`, where demand d takes these values with these chances."""
        demands = np.minimum(np.maximum(demands, 1e-9), self._most)
        work = demands * chances
        rows = (np.sqrt(demands) / self._step + 0.5).astype(np.intp)
        blocking: NDArray[np.float64] = work @ self._blocking.take(rows, axis=0) / work.sum()
        return blocking


@lru_cache(maxsize=4)
def blocking_table(most: int) -> BlockingTable:
    """The table for a machine of `most` servers, built once."""
    return BlockingTable(most)
