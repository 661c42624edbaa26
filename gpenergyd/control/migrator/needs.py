"""Floors for what the forecast of total demand cannot tell: cpusets, pinned work and CPU-bound threads."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from gpenergyd.config import MigratorConfig
from gpenergyd.control.demand import FULL
from gpenergyd.control.floors import Floor
from gpenergyd.control.migrator.layout import Layout, cpus_of
from gpenergyd.control.reasons import Cause, Why
from gpenergyd.control.sizing.queueing import servers_needed
from gpenergyd.model.cpus import NO_CPUS, CpuSet, format_cpus
from gpenergyd.model.sample import HEAVY_SHARE, Sample
from gpenergyd.model.topology import Core

_HOLD_SECONDS = 20.0
"""How long a need outlasts its cause, so that a thread which pauses does not lose its core."""
_TAKEN_SHARE = 0.5
"""CPUs that pinned work keeps this busy cannot sleep, and have no room for anyone else."""


def needs(sample: Sample, layout: Layout, active: CpuSet, config: MigratorConfig) -> Iterator[Floor]:
    workload, until = sample.workload, sample.time + _HOLD_SECONDS
    if not (layout.is_hybrid or workload.heavy or workload.pinned or workload.cpusets):
        return
    utilization = sample.utilization.tolist()
    busy = {cpu: utilization[layout.index[cpu]] for cpu in active - layout.reserved}
    masks = (mask for mask, work in workload.pinned.items() if work >= _TAKEN_SHARE * len(mask))
    taken = NO_CPUS.union(*masks) - layout.reserved
    # Process scans are rare, so where cores differ a busy CPU stands in for the thread that may be on it.
    hot = [cpu for cpu, load in busy.items() if layout.is_hybrid and load > HEAVY_SHARE and cpu not in taken]
    heavy = max(workload.heavy, hot, key=len)
    if taken or heavy:
        yield from _for_threads(layout, taken, heavy, until)
    for cpuset, work in workload.cpusets.items():
        cpus = cpuset - layout.reserved
        loads = [busy[cpu] for cpu in cpus & active if not math.isnan(busy[cpu])]
        # Its work finds a CPU busy whoever keeps it so.
        demand = max(work if cpus == cpuset else 0.0, sum(loads))
        full = bool(loads) and sum(loads) >= FULL * len(loads)
        servers = len(cpus) if full else servers_needed(demand, config.max_blocking)
        yield Floor(Why(Cause.CPUSET), until, servers, 1, cpus)


def _for_threads(layout: Layout, taken: CpuSet, heavy: Sequence[int], until: float) -> Iterator[Floor]:
    free = sorted((core for core in layout.free if taken.isdisjoint(core.cpus)), key=_speed, reverse=True)
    if taken:
        yield Floor(Why(Cause.PINNED, format_cpus(taken)), until, cores=len(taken), cpus=taken)
    nodes = (layout.cores[layout.core_of[layout.index[cpu]]].node for cpu in heavy if cpu in layout.index)
    for node, threads in Counter(nodes).items():
        for _, equals in groupby((core for core in free if core.node == node), _speed):
            cores = list(equals)
            if threads > 0:
                yield Floor(Why(Cause.CPU_BOUND), until, cores=threads, cpus=cpus_of(cores))
            threads -= len(cores)
    # One core more keeps the light work off their siblings.
    why = Why(Cause.CPU_BOUND if heavy else Cause.BESIDE_PINNED)
    yield Floor(why, until, cores=len(heavy) + 1, cpus=cpus_of(free))


def _speed(core: Core) -> tuple[bool, float]:
    return not core.efficiency, core.capacity
