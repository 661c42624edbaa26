"""Who is re-pinned, who is not and why. `gpenergyctl why --json` prints these fields."""

from dataclasses import dataclass
from typing import Literal

from gpenergyd.model.status import Mode


@dataclass(frozen=True)
class Row:
    """What is told alike of a process and of a unit."""

    name: str
    state: Literal["packed", "wide"]
    """A packed one is kept off whichever CPUs are parked, which may be none."""
    reason: str
    cpu: float
    """Load, in CPUs."""
    wakeups: float
    """Turns on a CPU a second: one for each wake-up, and one more for each preemption."""
    delay_ms: float
    """The mean wait for a turn."""
    parked_wakeups: float
    """The part of `wakeups` from threads that last ran on a parked CPU."""
    parked_cpu: float
    """The same part of `cpu`."""


@dataclass(frozen=True)
class Member(Row):
    """One process."""

    pid: int


@dataclass(frozen=True)
class Remedy:
    """What would keep a wide process off the parked cores."""

    advice: str
    """A clause for an operator."""
    fix: str | None = None
    """The exact text that `advice` calls for: TOML for the settings, or an option."""


@dataclass(frozen=True)
class Unit(Row):
    """A systemd unit, or the processes of one name outside any. Its state is that of most of its wake-ups."""

    advice: str | None
    """As in `Remedy`, like `fix`. None unless a wide process of it runs enough to keep a core awake."""
    fix: str | None
    processes: tuple[Member, ...]
    """Those that most disturb parked cores come first."""


@dataclass(frozen=True)
class Interrupt:
    irq: str
    """A device's number, or the kernel's abbreviation, such as LOC."""
    name: str
    parked_wakeups: float
    """How often a second it fired on parked CPUs."""


@dataclass(frozen=True)
class Why:
    mode: Mode
    parked: tuple[int, ...]
    """The CPUs that were parked or offline as the measurement began; none while observing."""
    seconds: float
    """How long it took."""
    units: tuple[Unit, ...]
    """Those that most disturb parked cores come first, then those that wake most."""
    interrupts: tuple[Interrupt, ...]


def disturbance(row: Row) -> float:
    """How much it keeps parked cores awake, in wake-ups a second."""
    # A thread that never rests seldom wakes, yet keeps a core from sleep as 1,000 wake-ups a second would.
    return max(row.parked_wakeups, 1000 * row.parked_cpu)
