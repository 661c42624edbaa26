"""Which cores are active, once it is known how many are needed."""

import math
from collections.abc import Iterable

import numpy as np

from gpenergyd.control.floors import Floor
from gpenergyd.control.migrator.layout import ActiveSet, Layout
from gpenergyd.control.reasons import Cause, Why
from gpenergyd.model.cpus import CpuSet
from gpenergyd.model.forecast import Forecast

_ROUNDING = 1e-9


def choose_cores(
    layout: Layout,
    floors: Iterable[Floor],
    active: ActiveSet,
    ranking: list[int],
    forecast: Forecast | None,
    offline: CpuSet,
) -> tuple[ActiveSet, list[int], Why]:
    """The fewest cores that meet every floor, the ranking that they came from, and what took the last."""
    ranking = _rank(layout, active, ranking, forecast, offline)
    least = Why(Cause.MIN_ACTIVE if layout.min_active > 1 else Cause.FORECAST)
    narrow = [floor for floor in floors if floor.cpus is not None]
    wide = [floor for floor in floors if floor.cpus is None]
    chosen, why = set(layout.fixed), least
    for floor in (*narrow, Floor(least, cores=layout.min_active, cpus=layout.free_cpus), *wide):
        members = layout.members(floor.cpus)
        present = chosen.intersection(members)
        cores, servers = len(present), sum(map(members.__getitem__, present), _ROUNDING)
        min_cores, min_servers, before = floor.cores, floor.servers, cores
        for index in ranking:
            if servers >= min_servers and cores >= min_cores:
                break
            if index not in chosen and index in members:
                chosen.add(index)
                cores, servers = cores + 1, servers + members[index]
        if cores > before:
            why = floor.why
    return layout.active_set(frozenset(chosen)), ranking, why


def _rank(
    layout: Layout, active: ActiveSet, ranking: list[int], forecast: Forecast | None, offline: CpuSet
) -> list[int]:
    """Topology decides between tiers. Within one, active cores come first, by their forecast load.

    The sorts are stable, so the core parked last returns first and the others sleep on. Offline cores are
    slow to return, so they come last.
    """
    if forecast:
        # The kernel balances load from the first idle CPU, which had better be an active one. So a core
        # outranks an earlier one only if its load is higher by more than the forecasts' noise.
        loads = np.bincount(layout.core_of, forecast.utilization).tolist()
        noise, merit = max(forecast.utilization_sd.tolist()), [-math.inf] * len(ranking)
        for core in active.cores:
            merit[core] = loads[core] - noise * core
        ranking = sorted(ranking, key=merit.__getitem__, reverse=True)
    ranking = sorted(ranking, key=layout.tiers.__getitem__)
    return sorted(ranking, key=lambda index: layout.cores[index].cpus[0] in offline) if offline else ranking
