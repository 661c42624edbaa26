"""What the cores are doing now, over a few seconds."""

import time
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from gpenergyd.host.sensors.meters import find_meter
from gpenergyd.host.sensors.sleep import SleepReading, SleepSensor
from gpenergyd.model.status import is_awake
from gpenergyd.model.topology import Topology


@dataclass(frozen=True)
class Activity:
    seconds: float
    demand: float
    """Busy CPUs."""
    wakeups: float
    """A second, on the average core."""
    awake_cores: int
    """Those that work, or wake too often to sleep."""
    deep_sleep: float | None
    """The share of the time in deep idle states, on the average CPU. None without idle states."""
    watts: float | None


def watch(root: Path, topology: Topology, seconds: float) -> Activity | None:
    """None if a CPU came or went meanwhile."""
    sensor, meter = SleepSensor(root), find_meter(root)
    before = _finish(sensor.read(topology.cpus))
    if meter:
        meter.watts(time.monotonic())
    time.sleep(seconds)
    watts = meter.watts(time.monotonic()) if meter else None
    after = _finish(sensor.read(topology.cpus))
    both = before.keys() & after.keys()
    cpus = {cpu: sleep for cpu in both if (sleep := sensor.between(cpu, before[cpu], after[cpu]))}
    if len(cpus) < len(topology.cpus):
        return None
    cores = [[cpus[cpu] for cpu in core.cpus] for core in topology.cores]
    deep = [each.deep for each in cpus.values() if each.deep is not None]
    return Activity(
        seconds=seconds,
        demand=sum(each.busy for each in cpus.values()),
        wakeups=sum(each.wakeups for each in cpus.values()) / len(cores),
        awake_cores=sum(is_awake((c.wakeups for c in core), (c.busy for c in core)) for core in cores),
        deep_sleep=fmean(deep) if deep else None,
        watts=watts,
    )


def _finish(reading: Generator[None, None, SleepReading]) -> SleepReading:
    while True:
        try:
            next(reading)
        except StopIteration as end:
            result: SleepReading = end.value
            return result
