"""How many servers the forecast demand needs."""

import math
from dataclasses import dataclass

import numpy as np

from gpenergyd.control.demand import FULL
from gpenergyd.control.predictor.saturation import HiddenDemand
from gpenergyd.control.sizing.margin import Margin
from gpenergyd.control.sizing.pace import Pace
from gpenergyd.control.sizing.queueing import Array, BlockingTable, blocking_table
from gpenergyd.model.forecast import Forecast

WARM_UP = 12
"""Ticks on the whole machine, before the forecast is trusted."""

_SURPRISE_SDS = 3.0
_SURPRISE_MEMORY = 300
"""Ticks."""
_NEGLIGIBLE = 0.02
"""Blocked work, in CPUs, too small to pay off a debt with: a nearly idle machine would never finish."""

_ERRORS, _CHANCES = np.polynomial.hermite_e.hermegauss(9)
_CHANCES /= _CHANCES.sum()


@dataclass(frozen=True, slots=True)
class Sizing:
    servers: float
    """The fewest that will do, at most the machine. Round it up to whole cores."""
    blocking: float
    """The blocking rate expected with that many."""


class Sizer:
    """Finds the fewest servers s with E[d·C(s, d)] / E[d] ≤ `max_blocking`.

    Demand d is the forecast's normal distribution, together with the surprises of late that fell outside it.
    The Margin says how wide to take the one and how likely the others.
    """

    def __init__(self, max_blocking: float) -> None:
        self.max_blocking = max_blocking
        self._margin = Margin()
        self._pace = Pace()
        self._hidden = HiddenDemand()
        self._ticks = 0
        self._surprising = math.inf
        """The demand above which the coming tick is a surprise."""
        self._table = blocking_table(1)
        self._surprises = self._rates = np.zeros(self._table.size)

    def update(
        self, forecast: Forecast, demand: float, servers: float, total: float, seconds: float = 1.0
    ) -> Sizing:
        """Size the next tick. For the last `seconds`, `demand` met `servers` of the machine's `total`."""
        self._use(blocking_table(max(1, math.ceil(total))))
        self._ticks += 1
        saturated, surprised = servers < total and demand >= FULL * servers, demand > self._surprising
        self._learn(self._hidden.estimate(demand, saturated, total), servers, total, saturated or surprised)
        self._surprising = 0.0 if saturated else forecast.demand + _SURPRISE_SDS * forecast.demand_sd
        self._rates = self._expected_rates(forecast)
        # Only the whole machine can show how far an unforeseen or lasting saturation goes.
        if (saturated and surprised) or self._ticks < WARM_UP:
            return Sizing(total, self.blocking(total))
        needed = min(total, self._pace.follow(min(total, self._fewest(forecast.demand)), seconds))
        return Sizing(needed, self.blocking(needed))

    def blocking(self, servers: float) -> float:
        """The blocking rate expected in the next tick with this many servers."""
        return self._table.rate(self._rates, servers)

    def _use(self, table: BlockingTable) -> None:
        if table is not self._table:
            self._table, self._surprises = table, np.zeros(table.size)

    def _learn(self, demand: float, servers: float, total: float, surprised: bool) -> None:
        table, curve = self._table, self._table.curve(demand)
        overrun = servers < total and demand >= servers
        added = 1.0 if overrun else table.rate(curve, servers) - table.rate(curve, total)
        self._margin.charge(demand, added, self.max_blocking)
        self._surprises *= 1 - 1 / _SURPRISE_MEMORY
        if surprised:
            self._surprises += demand / _SURPRISE_MEMORY * curve

    def _expected_rates(self, forecast: Forecast) -> Array:
        demands = np.maximum(forecast.demand + self._margin.spread * forecast.demand_sd * _ERRORS, 1e-9)
        foreseen = self._table.blocked(demands, _CHANCES)
        with_surprises = foreseen + self._margin.surprise * self._surprises
        # Past surprises that lie below today's demand must not dilute its blocking.
        rates: Array = np.maximum(foreseen / foreseen[0], with_surprises / with_surprises[0])
        return rates

    def _fewest(self, demand: float) -> float:
        limit = self.max_blocking * self._margin.limit
        if limit * demand < _NEGLIGIBLE:
            limit = min(self.max_blocking, _NEGLIGIBLE / max(demand, 1e-9))
        return self._table.fewest(self._rates, limit)
