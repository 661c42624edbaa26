"""What the Predictor expects of the next tick."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


@dataclass(frozen=True, slots=True)
class Forecast:
    """Means and standard deviations, all finite."""

    demand: float
    """In CPUs."""
    demand_sd: float
    utilization: NDArray[np.float64]
    """From 0 to 1, in the order of `Topology.cpus`."""
    utilization_sd: NDArray[np.float64]
