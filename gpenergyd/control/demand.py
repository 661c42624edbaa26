"""From one sample to the work that was offered, and where it ran."""

from collections.abc import Sequence
from typing import NamedTuple

FULL = 0.98
"""The mean utilization at which CPUs count as full."""


class Load(NamedTuple):
    """In CPUs. Reserved CPUs are left out."""

    demand: float
    on_active: float
    on_parked: float
    least: float
    """The utilization of the idlest active CPU: all of them were busy at once for no longer than this."""
    saturated: bool
    """The active CPUs were full while others were not offered, so there may have been more work."""


def measure_load(
    busy: Sequence[float], waiting: float | None, active: Sequence[int], resting: Sequence[int]
) -> Load:
    """`active` and `resting` are places in `busy`, which holds NaN for an offline CPU."""
    # NaN alone differs from itself.
    loads = [load for place in active if (load := busy[place]) == load]
    on_active = sum(loads, 0.0)
    on_parked = sum([load for place in resting if (load := busy[place]) == load], 0.0)
    full = bool(loads) and on_active >= FULL * len(loads)
    demand = on_active + on_parked
    if full and waiting:
        demand = min(demand + waiting, float(len(active) + len(resting)))
    return Load(demand, on_active, on_parked, min(loads, default=0.0), full and bool(resting))
