"""A bounded selection of meter readings, for the power map."""

import numpy as np

from gpenergyd.gp.thinning import thin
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
    newest_first = readings[::-1]
    demand, awake, _ = np.transpose(newest_first)
    across, up = (_CELLS * np.sqrt(demand / cpus)).astype(np.intp), (_CELLS * awake / cpus).astype(np.intp)
    kept = thin(across * (_CELLS + 1) + up, MAX_READINGS * 3 // 4)
    return [newest_first[index] for index in kept[::-1]]
