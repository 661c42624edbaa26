"""What the daemon reports. `gpenergyctl status --json` prints these fields."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

CpuState = Literal["active", "parked", "offline", "spare"]
"""A spare CPU is active, but would not be if the daemon did more than observe. See `Status.actual_cpus`."""
Mode = Literal["managing", "observing", "paused", "held"]

AWAKE_WAKEUPS = 25.0
"""A second, from which a core counts as awake. The kernel's own housekeeping causes up to about so many."""
AWAKE_LOAD = 0.1
"""The load from which a CPU counts as awake, however seldom it wakes."""


def is_awake(wakeups: Iterable[float], loads: Iterable[float]) -> bool:
    """Whether a core whose CPUs have these figures fails to sleep."""
    return sum(wakeups) >= AWAKE_WAKEUPS or any(load >= AWAKE_LOAD for load in loads)


@dataclass(frozen=True)
class CpuStatus:
    """Loads run from 0 to 1. An offline CPU's are 0."""

    cpu: int
    core: int
    """The lowest CPU number among its siblings."""
    package: int
    state: CpuState
    utilization: float
    forecast: float
    forecast_sd: float
    wakeups: float = 0.0
    """Measured, a second."""
    deep_sleep: float | None = None
    """The measured share of the time in deep idle states; None without idle states, or if offline."""


@dataclass(frozen=True)
class Decision:
    """A change of plan, with the number of CPUs that it left in each state."""

    time: float
    """Unix seconds."""
    active: int
    parked: int
    offline: int
    reason: str


@dataclass(frozen=True)
class Moment:
    """One tick, in CPUs: what was forecast for it, and what came."""

    time: float
    """Unix seconds."""
    demand: float
    forecast: float
    forecast_sd: float
    active: int
    """While observing, how many would have been."""


@dataclass(frozen=True)
class Status:
    mode: Mode
    """While observing, each CPU's state is the one that it would have."""
    reason: str
    cpus: tuple[CpuStatus, ...]
    demand: float
    """In CPUs, like the forecast."""
    forecast: float
    forecast_sd: float
    blocking: float
    max_blocking: float
    watts: float | None
    """Measured; None without a meter."""
    notes: tuple[str, ...]
    """Sentences on what holds the daemon back, and on settings that have no effect."""
    repinned_threads: int
    pid: int
    ticks: int
    """Counted since the start, like bursts and changes."""
    bursts: int
    changes: int
    decisions: tuple[Decision, ...]
    """The latest few, oldest first."""
    history: tuple[Moment, ...]
    """The latest ticks, oldest first. Empty unless asked for."""
    awake: tuple[int, ...] = ()
    """The CPUs of the parked cores that were measured not to sleep."""
    metrics_down: tuple[str, ...] | None = ()
    """Why metrics cannot be published, a clause for each outlet. None until each has been tried."""

    @property
    def actual_cpus(self) -> tuple[CpuStatus, ...]:
        """`cpus`, in which those that only would be parked or offline are spare."""
        if self.mode != "observing":
            return self.cpus
        return tuple(cpu if cpu.state == "active" else replace(cpu, state="spare") for cpu in self.cpus)
