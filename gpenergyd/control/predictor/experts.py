"""Gaussian processes that each hold one view of how demand moves."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from gpenergyd.control.predictor.process import LearnedProcess, Refits, weights_for
from gpenergyd.control.predictor.window import Window
from gpenergyd.gp.kernels import Kernel, Matern

HISTORY = 2048
"""Ticks. Only the periodic experts look further back than `_REACH`."""
_REACH = 128
_LEARN_FROM = 512
_MOST_CYCLES = 8
_MIN_CORRELATION = 0.15

_LEVEL = Matern(0.5, 1000.0, 1.0)
"""As good as a random walk. The more noise beside it, the more ticks its forecast averages."""
_FIXED: tuple[tuple[Kernel, float], ...] = (
    (_LEVEL, 0.001),
    (_LEVEL, 0.047),
    (_LEVEL, 0.125),
    (_LEVEL, 0.42),
    (_LEVEL, 1.8),
    (_LEVEL + Matern(0.5, 1.5, 0.5), 0.025),  # Spikes that die away at once,
    (_LEVEL + Matern(0.5, 5.0, 0.7), 0.035),  # or in a few ticks.
    (_LEVEL + Matern(1.5, 1.5, 0.12), 0.001),  # Swings.
    (Matern(1.5, 30.0, 1.0) + Matern(0.5, 30.0, 0.14), 0.05),  # Ramps.
)
"""Kernels and their noise."""
LAST_VALUE, _QUICK_MEAN, RECENT_MEAN, _SLOW_MEAN = range(4)
_LEARNED = len(_FIXED)
_CYCLES = ((0.02, _SLOW_MEAN), (0.125, _SLOW_MEAN), (0.125, _QUICK_MEAN))
"""For each periodic expert: the noise from cycle to cycle, and the expert that forecasts what is left."""
PERIODIC = slice(_LEARNED + 1, None)
COUNT = _LEARNED + 1 + len(_CYCLES)


@cache
def _fixed_weights() -> NDArray[np.float64]:
    return np.array([weights_for(kernel, noise, _REACH) for kernel, noise in _FIXED])


def find_period(values: NDArray[np.float64], current: int) -> int:
    """The lag at which changes repeat most, or 0 for none. The current one stays unless clearly beaten."""
    changes = np.diff(values)
    products = np.fft.irfft(np.abs(np.fft.rfft(changes, 2 * HISTORY)) ** 2)[: len(changes) // 2]
    best = 2 + int(products[2 : HISTORY // 3].argmax())
    if products[best] <= products[0] * max(_MIN_CORRELATION, 4 / np.sqrt(len(changes))):
        return 0
    return current if current and products[current] > 0.8 * products[best] else best


def _periodic_weights(
    period: int, cycles: int, noise: float, rest: NDArray[np.float64]
) -> NDArray[np.float64]:
    """One GP across the same tick of earlier cycles, then the weights `rest` on that GP's errors."""
    weights = np.zeros(HISTORY + 1)
    weights[-1 - len(rest) : -1] = rest
    for back, share in enumerate(weights_for(_LEVEL, noise, cycles)[::-1], start=1):
        end = HISTORY - back * period
        weights[end] += share
        weights[end - len(rest) : end] -= share * rest
    return weights[:-1]


class Experts:
    """Between refits, all their forecasts are one product of a matrix with the history."""

    def __init__(self) -> None:
        self.period = 0
        """In ticks, or 0 while none shows."""
        self._history = Window(HISTORY)
        self._learned = LearnedProcess(_REACH, delay=0)
        self._period_refits = Refits(delay=5)
        self._recent = np.vstack([_fixed_weights(), np.tile(self._learned.weights, (1 + len(_CYCLES), 1))])
        self._periodic = np.zeros((len(_CYCLES), HISTORY))

    def forecast(self, demand: float) -> NDArray[np.float64]:
        """Take in one tick, and answer with each expert's mean for the next."""
        history = self._history
        history.push(demand)
        if self._learned.refits.due():
            self._learned.refit(history.latest(min(history.count, _LEARN_FROM))[None])
            self._recent[_LEARNED:] = self._learned.weights
        if self._period_refits.due():
            self._refit_period()
        means: NDArray[np.float64] = self._recent.dot(history.latest(_REACH))
        if self.period:
            means[PERIODIC] = self._periodic.dot(history.latest(HISTORY))
        return means

    def _refit_period(self) -> None:
        seen, before = self._history.count, self.period
        self.period = find_period(self._history.latest(seen), before)
        if self.period:
            cycles = min(_MOST_CYCLES, min(seen, HISTORY - _REACH) // self.period)
            for row, (noise, rest) in enumerate(_CYCLES):
                self._periodic[row] = _periodic_weights(self.period, cycles, noise, self._recent[rest])
        self._period_refits.done(changed=self.period != before or seen < HISTORY)
