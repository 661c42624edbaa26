"""The forecast of total demand: experts fused by their record, inside a band that is kept honest."""

import numpy as np
from numpy.typing import NDArray

from gpenergyd.control.predictor import experts
from gpenergyd.gp.fusion import softmax_weights

_KEEP = 1 - 1 / 500
"""Of an expert's record, each time that it is added to."""
_SHARPNESS = 15.0
"""An expert whose squared error is 1/15 above the best has 1/e of its weight."""
_DOUBT = 0.5
"""The share of an expert's squared distance from the last value that counts as error before the fact."""

_KEEP_FORM = 0.5
_FORM_POWER = 1.0
"""Weights also fall with the errors of the last few ticks, which a record full of leaps would drown."""


class Fused:
    def __init__(self) -> None:
        self._experts = experts.Experts()
        self._means: NDArray[np.float64] | None = None
        self._records = np.full((2, experts.COUNT), 1e-12)
        self._record = self._records[0]
        self._form = np.full(experts.COUNT, 1e-12)

    def forecast(self, demand: float) -> float:
        if self._means is not None:
            self._record *= _KEEP
            squares = (self._means - demand) ** 2 + 1e-12
            self._record += squares
            self._form = _KEEP_FORM * self._form + squares
        period = self._experts.period
        self._means = means = self._experts.forecast(demand)
        if self._experts.period != period:
            self._records[:, experts.PERIODIC] = (1 + 1 / _SHARPNESS) * self._records.min(
                axis=1, keepdims=True
            )
        self._record = self._records[int(means[experts.LAST_VALUE] > means[experts.RECENT_MEAN])]
        errors = self._record + _DOUBT * (means - demand) ** 2
        return float(softmax_weights(errors * (_SHARPNESS / errors.min()) + np.log(self._form)).dot(means))
