"""What a machine drew at each load, and what follows from that for a replay."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class PowerSamples:
    """Meter readings in time order. Demand and awake are in CPUs, of a machine that has `cpus`."""

    demand: Sequence[float]
    awake: Sequence[float]
    watts: Sequence[float]
    cpus: int
    residency: bool = False
    """Awake counts the CPUs that were out of deep sleep, as turbostat does, not those left active."""


@dataclass(frozen=True)
class Kwh:
    """An estimate, and its 95% interval."""

    estimate: float
    low: float
    high: float


@dataclass(frozen=True)
class EnergyEstimate:
    """A trace's energy according to a power map: modelled, not measured."""

    hours: float
    all_active_kwh: Kwh
    parked_kwh: Kwh
    saved_kwh: Kwh
    no_data_share: float
    """The share of the time for which either figure is extrapolated, with no sample near."""
    samples: int
    measured: bool = False
