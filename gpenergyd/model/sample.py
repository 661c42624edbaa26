"""What the Controller is told about the machine."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from gpenergyd.model.cpus import NO_CPUS, CpuSet

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

HEAVY_SHARE = 0.6
"""A thread that uses more of a CPU than this is CPU-bound."""


@dataclass(frozen=True)
class Workload:
    """What the latest scan of the tasks found."""

    reserved: CpuSet = NO_CPUS
    """Isolated, or a pinned KVM vCPU's: never parked, and neither their load nor their capacity counts."""
    keep_online: CpuSet = NO_CPUS
    """CPUs that other people's pins need. They may be parked, but never go offline."""
    pinned: Mapping[CpuSet, float] = field(default_factory=dict)
    """Work, in CPUs, that its owners bound to each mask. It cannot be moved."""
    cpusets: Mapping[CpuSet, float] = field(default_factory=dict)
    """Work, in CPUs, inside each populated cpuset that is smaller than the machine."""
    heavy: tuple[int, ...] = ()
    """For each CPU-bound thread that we may move, the CPU on which it last ran."""


@dataclass(frozen=True)
class Constraints:
    """Other software that limits what the daemon may do. Each field is a cause, as a clause, or empty."""

    observe_only: str = ""
    """Why nothing may be changed: `intel-lpmd is running`."""
    no_hotplug: str = ""
    """Why no CPU may go offline: `a kubelet is running`."""
    guests: str = ""
    """Why `offline = "auto"` does not offline: `containers are running`."""
    no_deep_sleep: str = ""
    """Why no parked CPU could sleep deeply: `deep sleep (C6) is disabled`."""


@dataclass(frozen=True, slots=True)
class FanOut:
    """How many threads of a service ran at once, while it was watched closely."""

    moments: Mapping[int, int]
    """For each number of threads, at how many evenly spaced moments that many were running."""
    work: float
    """The threads running, summed over those moments before any rounding."""
    turn: float
    """Seconds that one of them runs at a time, on average."""


@dataclass(frozen=True, slots=True)
class Service:
    """A busy unit or program. The rates are sums over its busiest threads, `sampled` in number."""

    running: float
    """Seconds a second on a CPU."""
    waiting: float
    """Seconds a second in run queues."""
    wakeups: float
    """Turns on a CPU a second."""
    sampled: int
    threads: int
    """How many threads it has that nobody pinned."""
    packed: bool = True
    """False while it is too young to be re-pinned, so that parking cannot delay it."""
    fan_out: FanOut | None = None


@dataclass(frozen=True, slots=True)
class Sample:
    """Averages over one interval, which is usually one tick."""

    time: float
    """Seconds at its end, on a clock that never steps."""
    wall_time: float
    """The same moment in Unix seconds."""
    interval: float
    """Its length in seconds."""
    utilization: NDArray[np.float64]
    """From 0 to 1, in the order of `Topology.cpus`; NaN for a CPU that was offline."""
    waiting: float | None = None
    """Seconds a second that runnable threads spent in run queues, where the kernel tells."""
    watts: float | None = None
    """Measured power, where there is a meter."""
    dropping_packets: bool = False
    workload: Workload = Workload()
    constraints: Constraints = Constraints()
    wakeups: float = 0.0
    """How often a second threads were given a CPU. `waiting` divided by this is the mean wait."""
    services: Mapping[str, Service] = field(default_factory=dict)
    deep_sleep: float | None = None
    """The share of the time that parked CPUs spent in deep idle states, if that has just been measured."""
