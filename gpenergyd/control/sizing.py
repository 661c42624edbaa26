"""How many servers the forecast demand needs."""

import math
from dataclasses import dataclass

import numpy as np

from gpenergyd.control.queueing import blocking_table
from gpenergyd.model.forecast import Forecast

_ERRORS, _CHANCES = np.polynomial.hermite_e.hermegauss(9)


@dataclass(frozen=True, slots=True)
class Sizing:
    servers: float
    """The fewest that will do, at most the machine. Round it up to whole cores."""
    blocking: float
    """The blocking rate expected with that many."""


class Sizer:
    """The fewest servers s with E[d·C(s, d)] / E[d] ≤ `max_blocking`, over the forecast of demand d."""

    def __init__(self, max_blocking: float) -> None:
        self.max_blocking = max_blocking
        self._servers = self._expected = np.zeros(1)

    def update(self, forecast: Forecast, demand: float, servers: float, total: float) -> Sizing:
        """Size the next tick. `demand` met `servers` in the last one, of the machine's `total`."""
        table = blocking_table(max(1, math.ceil(total)))
        self._servers = table.servers
        self._expected = table.expected(forecast.demand + forecast.demand_sd * _ERRORS, _CHANCES)
        needed = min(total, float(np.interp(-self.max_blocking, -self._expected, self._servers)))
        return Sizing(needed, self.blocking(needed))

    def blocking(self, servers: float) -> float:
        """The blocking rate expected in the next tick with this many servers."""
        return float(np.interp(servers, self._servers, self._expected))
