"""How many servers the forecast demand needs."""

import math
from typing import NamedTuple

from gpenergyd.control.sizing.errors import Errors
from gpenergyd.control.sizing.queueing import erlang_c, exact_servers
from gpenergyd.model.forecast import Forecast

WARM_UP = 12
"""Ticks on the whole machine, to see some errors and any pool before a core is parked."""

# The feedback. These were fitted in replay, on the traces that docs/internals/benchmarks/replay.md names.
_KEEP = 1 - 1 / 3000
"""The share of the blocking budget, and of what was spent of it, that is kept from one tick to the next."""
_AIM = 0.83
"""The share of the budget to spend. The rest is for spikes whose height full CPUs hide."""
_OPENING_TICKS = 20
"""The budget counts this many more ticks as just on the aim, so that its first few do not swing the price."""
_PRICE = 0.5
"""On the aim, the whole budget is worth this many servers for each square root of demand."""
_GAIN = 10.0
"""Each tenth of the budget overspent multiplies the price by e."""
_CAP_TICKS = 600
"""The whole budget is worth one machine at most for each so many ticks behind it: an early debt is chance."""


class Sizing(NamedTuple):
    servers: float
    """The fewest that will do, at most the machine. Round it up to whole cores."""


class Sizer:
    """Erlang C's answer for the forecast demand, and as many more servers as its errors make worthwhile.

    A server is worthwhile if the work that it is expected to keep from blocking, times a price, is above one.
    The price follows the blocking that parking has really caused, against what `max_blocking` allowed.
    """

    def __init__(self, max_blocking: float) -> None:
        self.max_blocking = max_blocking
        self._errors, self._by_errors = Errors(1), [0.0, 0.0]
        self._ticks, self._weight = 0, 0.0
        self._forecast = self._offered = self._blocked = self._worst = self._caused = 0.0

    @property
    def is_warm(self) -> bool:
        return self._ticks >= WARM_UP

    def update(self, forecast: Forecast, demand: float, servers: float, total: float) -> Sizing:
        """Size the next tick. In the last one, `demand` met `servers` of the machine's `total`."""
        if self._errors.most != (most := max(1, math.ceil(total))):
            self._errors = Errors(most)
        if self._ticks:
            self._errors.add(self._forecast, demand)
        self._ticks, self._forecast = self._ticks + 1, forecast.demand
        price = self._charge(demand, servers, total)
        self._by_errors = self._errors.blocked(forecast.demand).tolist()
        least = exact_servers(forecast.demand, self.max_blocking)
        first = min(math.ceil(least), most)
        costs = [extra + price * blocked for extra, blocked in enumerate(self._by_errors[first:])]
        extra = costs.index(min(costs))
        return Sizing(min(total, first + extra if extra else least) if self.is_warm else total)

    def blocking(self, servers: float) -> float:
        """The blocking rate expected in the next tick with this many servers.

        Errors raise it no higher than the rate that parking has caused, so one burst is forgiven here too.
        """
        rate = erlang_c(servers, self._forecast)
        by_errors = self._by_errors[min(math.ceil(servers), len(self._by_errors) - 1)]
        with_errors = (self._forecast * rate + by_errors) / max(self._forecast + self._by_errors[0], 1e-9)
        return max(rate, min(with_errors, self._caused))

    def _charge(self, demand: float, servers: float, total: float) -> float:
        """Enter the blocking that parking added to the last tick. Returns the price of a blocked CPU."""
        added = 0.0
        if servers < total:
            added = 1.0 if demand >= servers else erlang_c(servers, demand) - erlang_c(total, demand)
        self._weight = _KEEP * self._weight + 1
        self._offered = _KEEP * self._offered + demand
        self._blocked = _KEEP * self._blocked + demand * added
        self._worst = max(_KEEP * self._worst, demand * added)
        # One burst is no pattern, and must not keep an idle machine awake. From the second on, both count.
        blocked = min(self._blocked, 2 * (self._blocked - self._worst))
        mean = self._offered / self._weight
        opening = _OPENING_TICKS * mean + 1e-9
        self._caused = blocked / (self._offered + opening)
        spent = self._caused / self.max_blocking + _AIM * opening / (self._offered + opening)
        price = _PRICE / math.sqrt(1 + mean) * math.exp(_GAIN * min(spent - _AIM, 1))
        return min(price, self._weight / _CAP_TICKS * total / (mean + 1e-9)) / self.max_blocking
