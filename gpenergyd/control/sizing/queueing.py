"""The M/M/s queue: how likely work is to find every server busy. Demand is in servers' worth of work."""

from collections.abc import Iterator
from itertools import count, islice
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

_Demand = TypeVar("_Demand", float, NDArray[np.float64])


def blocking_rates(demand: _Demand) -> Iterator[_Demand]:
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
    *_, below, above = 1.0, *islice(blocking_rates(float(demand)), whole + 1)
    below = min(1.0, below)
    return below + (servers - whole) * (above - below)


def servers_needed(demand: float, max_blocking: float) -> int:
    """The fewest whole servers that keep the blocking rate of a known demand within `max_blocking`."""
    return next(s for s, rate in enumerate(blocking_rates(float(demand)), 1) if not rate > max_blocking)


def exact_servers(demand: float, max_blocking: float) -> float:
    """The number of servers, not always whole, at which `erlang_c` is `max_blocking`."""
    servers, above = 0, 1.0
    for rate in blocking_rates(float(demand)):
        if not rate > max_blocking:
            break
        servers, above = servers + 1, rate
    return servers + (min(above, 1.0) - max_blocking) / (min(above, 1.0) - rate)
