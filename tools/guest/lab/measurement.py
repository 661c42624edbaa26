"""What the cores did and what the requests took, over one stretch of time."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean, quantiles
from typing import NamedTuple

import numpy as np

from tools.guest.lab.lab import RUN, Lab

QUIET_WAKEUPS = 25
"""An idle core counts as asleep below this many wake-ups a second."""
DRAIN_SECONDS = 0.5
"""Requests that fell due at the very end get this long to finish."""


class Core(NamedTuple):
    wakeups: float
    """A second, of both threads together."""
    deep_sleep: float
    """The share of time in which both threads were in C6."""
    modelled_watts: float


@dataclass(frozen=True)
class Latency:
    answered_ms: list[float]
    failures: int

    def __add__(self, other: "Latency") -> "Latency":
        return Latency(self.answered_ms + other.answered_ms, self.failures + other.failures)

    def percentile(self, percent: int) -> float:
        return quantiles(self.answered_ms, n=100, method="inclusive")[percent - 1]


@dataclass(frozen=True)
class Measurement:
    """Adding two pools them."""

    rounds: list[list[Core]]
    mask_sizes: list[int]
    """The CPUs in the mask of one of the scenario's programs, ten times a second."""
    latencies: dict[str, Latency]

    def __add__(self, other: "Measurement") -> "Measurement":
        latencies = {unit: each + other.latencies[unit] for unit, each in self.latencies.items()}
        return Measurement(self.rounds + other.rounds, self.mask_sizes + other.mask_sizes, latencies)

    @property
    def cores(self) -> list[Core]:
        return [Core(*means) for means in np.mean(self.rounds, axis=0).tolist()]

    @property
    def watts_by_round(self) -> list[float]:
        return [sum(core.modelled_watts for core in cores) for cores in self.rounds]

    @property
    def modelled_watts(self) -> float:
        return fmean(self.watts_by_round)

    @property
    def cores_asleep(self) -> int:
        return sum(core.wakeups < QUIET_WAKEUPS and core.deep_sleep > 0.5 for core in self.cores)

    @property
    def time_parked(self) -> float:
        return fmean(size < 2 * len(self.rounds[0]) for size in self.mask_sizes)


def set_rates(lab: Lab, rates: Mapping[str, float]) -> None:
    """Tell the `requests` programs in these units how many requests a second to make."""
    lines = [f"echo {rate} 1<>{RUN}/{unit}.in" for unit, rate in rates.items()]
    # The pause lets them flush their output.
    lab.run("\n".join([*lines, "sleep 0.2"]))


def measure(
    lab: Lab, witness: str, clients: list[str], settle: float, seconds: float, count_settling: bool = False
) -> Measurement:
    """Wait `settle` seconds and watch for `seconds`. The clients, which are units, are stopped afterwards.

    The mask is that of the unit `witness`. With `count_settling`, requests count from the very start.
    """
    text = lab.run(
        f"observe {lab.pid(witness)} {settle} {seconds} >{RUN}/observed; cat {RUN}/observed",
        undisturbed=settle + seconds + DRAIN_SECONDS,
    )
    lab.note_status()
    set_rates(lab, dict.fromkeys(clients, 0))
    [[start]], ([settled], *before), sizes, ([end], *after) = map(_numbers, text.split("\n\n"))
    elapsed = (end - settled) / 1e9
    cores = []
    for first, last in zip(before, after, strict=True):
        wakeups, deep_ns, microjoules = ((b - a) / elapsed for a, b in zip(first, last, strict=True))
        cores.append(Core(wakeups, deep_ns / 1e9, microjoules / 1e6))
    window = range(start if count_settling else settled, end)
    latencies = {unit: _latency(lab, unit, window) for unit in clients}
    return Measurement([cores], [size for [size] in sizes], latencies)


def _numbers(text: str) -> list[list[int]]:
    return [[int(word) for word in line.split()] for line in text.splitlines()]


def _latency(lab: Lab, unit: str, window: range) -> Latency:
    tasks: dict[int, list[int]] = {}
    for due, latency in _numbers(lab.run(f"cat {RUN}/{unit}.out; : >{RUN}/{unit}.out")):
        if due in window:
            tasks.setdefault(due, []).append(latency)
    # A request ends with the last of its tasks.
    answered = [max(latencies) / 1e6 for latencies in tasks.values() if min(latencies) >= 0]
    if len(answered) < 2:
        raise RuntimeError(f"{unit} had {len(answered)} of {len(tasks)} requests answered")
    return Latency(answered, len(tasks) - len(answered))
