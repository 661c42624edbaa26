"""From one sample to the work that was offered, and where it ran."""

from typing import NamedTuple

from gpenergyd.control.migrator.layout import ActiveSet
from gpenergyd.model.sample import Sample

FULL = 0.98
"""The mean utilization at which CPUs count as full. The kernel counts in steps of 1% a second."""


class Load(NamedTuple):
    """In CPUs. Reserved CPUs are left out."""

    demand: float
    on_active: float
    on_parked: float
    least: float
    """The utilization of the idlest active CPU: all of them were busy at once for no longer than this."""
    is_burst: bool
    """The usable active CPUs were full while others rested, so there may have been more work."""


def measure_load(sample: Sample, active: ActiveSet) -> Load:
    # An offline CPU's utilization is NaN, which alone differs from itself.
    busy = sample.utilization.tolist()
    loads = [load for index in active.usable if (load := busy[index]) == load]
    on_active = sum(loads, 0.0)
    on_parked = sum([load for index in active.spare if (load := busy[index]) == load], 0.0)
    full = bool(loads) and on_active >= FULL * len(loads)
    demand = on_active + on_parked
    if full and sample.waiting:
        demand = min(demand + sample.waiting, float(len(active.usable) + len(active.spare)))
    return Load(demand, on_active, on_parked, min(loads, default=0.0), full and bool(active.spare))
