"""What a replay found. Every array has one entry for each row of the trace; all but `times` are in CPUs."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

OURS = "gpenergyd"
"""The name of the daemon's own rule."""

FLEET_CAVEAT = (
    "Replay keeps all work on the active CPUs, so parked is an upper bound, and it leaves out "
    "the release between ticks, so blocking is pessimistic."
)
CAVEAT = (
    "Each row is one tick, and every rule sees only what its active CPUs served. The peers are their "
    "decision rules at equal information, not the programs: scx_lavd itself decides every 10 ms inside the "
    f"kernel. {FLEET_CAVEAT}"
)
"""What replay leaves out. It is shown wherever the scores are."""


@dataclass(frozen=True)
class Scores:
    """How well one rule did."""

    parked: float
    """The share of the machine's CPU time that was not active."""
    waste: float
    """The share of the machine's CPU time that was active beyond what the oracle keeps."""
    blocking: float
    """The share of work that found every active CPU busy although the whole machine would have had room."""


@dataclass(frozen=True)
class Accuracy:
    """How good the one-step forecast of demand was."""

    rmse: float
    """The root mean square error, in CPUs."""
    last_value_rmse: float
    """The root mean square error of repeating the last value; NaN for a trace of one row."""
    coverage: float
    """The share of rows within 1.96 standard deviations of the forecast."""


@dataclass(frozen=True)
class Outcome:
    """What one rule did."""

    name: str
    description: str
    active: NDArray[np.int64]
    scores: Scores


@dataclass(frozen=True)
class Replay:
    """`forecast`, `forecast_sd` and each rule's `active` were decided before their row was seen."""

    cpus: int
    max_blocking: float
    times: NDArray[np.float64]
    demand: NDArray[np.float64]
    """NaN where a row has no value at all. Such a row is not scored, and leaves every decision as it was."""
    forecast: NDArray[np.float64]
    forecast_sd: NDArray[np.float64]
    outcomes: tuple[Outcome, ...]
    """The daemon's outcome, then each peer rule's, then the oracle's."""
    accuracy: Accuracy
    warm_up: int
    """The leading rows that the scores leave out: 64, or half of a trace too short for that."""

    @property
    def active(self) -> NDArray[np.int64]:
        """The CPUs that the daemon kept active."""
        return self.outcomes[0].active
