"""A bounded selection of meter readings, for the power map."""

import math
from collections import Counter

from gpenergyd.model.savings import Evidence, Reading

MAX_READINGS = 2000
_SECONDS = 15.0
_CELLS = 16
"""Along each of demand and awake CPUs."""


class Readings:
    """Averages ticks into the evidence's readings."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._seconds = self._demand = self._awake = self._joules = 0.0

    def add(self, seconds: float, demand: float, awake: int, cpus: int, watts: float) -> None:
        self._seconds += seconds
        self._demand += seconds * demand
        self._awake += seconds * awake
        self._joules += seconds * watts
        if self._seconds < _SECONDS:
            return
        means = [round(total / self._seconds, 3) for total in (self._demand, self._awake, self._joules)]
        self._seconds = self._demand = self._awake = self._joules = 0.0
        evidence = self._evidence
        evidence.cpus = max(evidence.cpus, cpus)
        evidence.readings.append(Reading(*means))
        if len(evidence.readings) > MAX_READINGS:
            evidence.readings = _thinned(evidence.readings, evidence.cpus)


def _thinned(readings: list[Reading], cpus: int) -> list[Reading]:
    """Drop a quarter: the oldest from the most crowded parts of the map, so that rare loads stay on it."""
    seen: Counter[tuple[int, int]] = Counter()
    newer = {}
    for index in reversed(range(len(readings))):
        demand, awake, _ = readings[index]
        cell = int(_CELLS * math.sqrt(demand / cpus)), int(_CELLS * awake / cpus)
        newer[index] = seen[cell]
        seen[cell] += 1
    kept = sorted(newer, key=newer.__getitem__)[: MAX_READINGS * 3 // 4]
    return [readings[index] for index in sorted(kept)]
