"""The M/M/s queue: how likely work is to find every server busy. Demand is in servers' worth of work."""

from collections.abc import Iterator
from functools import lru_cache
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

_Demand = TypeVar("_Demand", float, NDArray[np.float64])


def blocking_rates(demand: _Demand, first: float = 1.0) -> Iterator[_Demand]:
    """Erlang C for `first` servers and up, by Erlang B's recursion. It is 1 or more if they are overrun."""
    # Python's arithmetic is fastest with floats on both sides.
    servers, loss = 0.0, demand * 0.0 + 1.0
    while True:
        servers, lost = servers + 1.0, demand * loss
        loss = lost / (servers + lost)
        if servers >= first:
            yield servers * loss / (servers - demand * (1.0 - loss))


@lru_cache(4)  # Sizing and the back-off ask the same question in each tick.
def erlang_c(servers: float, demand: float) -> float:
    """The blocking rate, interpolated between whole numbers of servers."""
    if demand <= 0:
        return 0.0
    if demand >= servers:
        return 1.0
    whole = int(servers)
    rates = blocking_rates(float(demand), float(whole))
    below = min(1.0, next(rates)) if whole else 1.0
    return below + (servers - whole) * (next(rates) - below)


def servers_needed(demand: float, max_blocking: float) -> int:
    """The fewest whole servers that keep the blocking rate of a known demand within `max_blocking`."""
    return next(s for s, rate in enumerate(blocking_rates(float(demand)), 1) if not rate > max_blocking)


def exact_servers(demand: float, max_blocking: float) -> float:
    """The number of servers, not always whole, at which `erlang_c` is `max_blocking`."""
    servers, above = max(0, int(demand) - 1), 1.0  # So few are overrun.
    for rate in blocking_rates(float(demand), servers + 1.0):
        if not rate > max_blocking:
            break
        servers, above = servers + 1, rate
    return servers + (min(above, 1.0) - max_blocking) / (min(above, 1.0) - rate)
