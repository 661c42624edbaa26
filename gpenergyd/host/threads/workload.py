"""Sums the thread scans of all processes up into what the Controller needs to know."""

from collections import defaultdict
from collections.abc import Iterable

from gpenergyd.host.threads.policy import Verdict
from gpenergyd.host.threads.processes import Process
from gpenergyd.model.cpus import CpuSet
from gpenergyd.model.sample import HEAVY_SHARE, Workload


def summarize(processes: Iterable[Process], cpus: CpuSet, reserved: CpuSet) -> Workload:
    """The workload of `cpus`, of which `reserved` are out of bounds whatever runs."""
    pinned: dict[CpuSet, float] = defaultdict(float)
    cpusets: dict[CpuSet, float] = defaultdict(float)
    keep_online: set[int] = set()
    heavy: list[int] = []
    for process in processes:
        if not (scan := process.scan):
            continue
        cpusets[scan.default.cpus] += process.share
        if scan.keep_online:
            keep_online |= scan.keep_online
            reserved |= scan.reserved
            for mask, load in scan.pins.items():
                pinned[mask] += load * process.share
        if process.share > HEAVY_SHARE and process.verdict is not Verdict.LAUNCHER:
            heavy += [cpu for load, cpu in scan.movable.values() if load * process.share > HEAVY_SHARE]
    return Workload(
        reserved=reserved & cpus,
        keep_online=cpus.intersection(keep_online),
        pinned={mask: load for mask, load in _within(pinned, cpus).items() if load},
        cpusets={
            default: load
            for default, load in _within(cpusets, cpus).items()
            if not default >= cpus - reserved
        },
        heavy=tuple(sorted(cpu for cpu in heavy if cpu in cpus)),
    )


def _within(loads: dict[CpuSet, float], cpus: CpuSet) -> dict[CpuSet, float]:
    """Rounded to a twentieth of a CPU, so that idle pinned threads count as no work."""
    merged: dict[CpuSet, float] = defaultdict(float)
    for mask, load in loads.items():
        merged[mask & cpus] += load
    return {mask: round(load * 20) / 20 for mask, load in merged.items() if mask}
