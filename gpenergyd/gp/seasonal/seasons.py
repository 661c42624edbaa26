"""Defaults that are found from a time series: its periods, its kernel, and whether to take logarithms."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import irfft, next_fast_len, rfft

from gpenergyd.gp.kernels import Array, Kernel, Matern, Periodic, Sum
from gpenergyd.gp.model import median_step, spread

DAY_SECONDS = 86400.0
# A day, counted in hours, in samples of 30, 15, 10, 5 and 1 minutes, and in seconds and their fractions.
_DAYS = (24.0, 48.0, 96.0, 144.0, 288.0, 1440.0, DAY_SECONDS, DAY_SECONDS * 1e3, DAY_SECONDS * 1e9)
MIN_CYCLES = 2.5  # a series must span this many, or a cycle cannot be told from a trend
_LOG_SLOPE = 0.3  # changes grow as the level to the power 0 on a plain scale, and 1 on a log scale
_DAY_TOLERANCE = 0.03  # how far from a day a cycle may be, on a clock that runs fast or slow
_PADDING = 8  # the zero-padding of the periodogram, which places a peak between its frequencies
_NEIGHBOURS = 15  # frequencies on each side that show a peak's background


def seasonal_kernel(periods: Sequence[float], times: Array, unit: float) -> Kernel:
    """A sum of a trend, a random-walk level, short-term variation, and a quasi-periodic term for each period.

    A period that is a multiple of the one before modulates it instead, as the weekend does the day.
    """
    step = median_step(times)
    kernel: Kernel = Matern(1.5, 2 * max(times[-1] - times[0], 150 * step), 0.3 * unit)
    kernel += Matern(0.5, 150 * step, 0.3 * unit) + Matern(1.5, 4 * step, 0.2 * unit)
    shorter = math.inf
    for period in sorted(periods):
        if period > shorter and math.isclose(period / shorter, round(period / shorter)):
            kernel += Periodic(shorter, 0.5, 0.4 * unit) * Periodic(period, 0.6)
        else:
            kernel += Periodic(period, 0.5, 0.7 * unit) * Matern(0.5, 40 * period)
        shorter = period
    return kernel


def likely_noise(y: Array) -> float:
    """A start for the noise of a centred series: half its usual change from one point to the next."""
    changes = np.diff(y)
    return max(0.5 * math.sqrt(changes @ changes / len(y)), 0.01 * spread(y))


def cyclic_terms(kernel: Kernel) -> Kernel:
    """The sum of the periodic terms of a `seasonal_kernel`, which must have some."""
    return Sum(*kernel.terms[3:])


def is_multiplicative(y: Array) -> bool:
    """Whether a positive series changes by more where it is higher, so that its logarithm is the steadier.

    One that spans orders of magnitude, or often leaps, is switching on and off: no log-normal fits that.
    """
    if len(y) < 10 or not y.min() > 1e-9 * y.max() > 0:
        return False
    logs, second_differences = np.log(y), np.abs(np.diff(y, 2))
    if not second_differences.any() or logs.std() > 1 or np.quantile(np.abs(np.diff(logs)), 0.98) > 1:
        return False
    # In logarithms, a few large jumps cannot outvote the ordinary changes.
    sizes = np.log(second_differences + 0.05 * np.median(second_differences[second_differences > 0]))
    levels = np.median(sliding_window_view(logs, 3), axis=1)
    levels -= levels.mean()
    return bool(sizes @ levels > _LOG_SLOPE * (levels @ levels))


def from_logarithms(mean: Array, variance: Array) -> tuple[Array, Array]:
    """The mean and variance of exp(a Gaussian)."""
    level = np.exp(mean + variance / 2)
    return level, level**2 * np.expm1(variance)


def likely_periods(times: Array, y: Array) -> list[tuple[float, ...]]:
    """Candidate sets of periods for a series with sorted times, the most usual first.

    The likelihood must choose among them: a spectrum cannot tell a slow clock from a pattern that drifts.
    """
    step, span = median_step(times), float(times[-1] - times[0])
    count = min(round(span / step), 4 * len(times)) + 1
    even = np.interp(times[-1] - step * np.arange(count)[::-1], times, y)
    found = step * np.array(_cycles(even - even.mean()))
    # Steps that divide 86,400 are taken for seconds, and then even a faint day is worth a try.
    in_seconds = span > 1.5 * DAY_SECONDS and _divides_a_day(np.diff(np.unique(times)).min())
    days = (
        [DAY_SECONDS]
        if in_seconds
        else [day for day in _DAYS if np.any(np.abs(found / day - 1) < _DAY_TOLERANCE)]
    )
    choices = [_with_week(day, span) for day in days[:1]] or [()]
    if not len(found):
        return choices
    whole = step * round(found[-1] / step) / found[-1]
    for stretch in (whole, *(1 + found[0] / (step * count) * np.array([0, -0.1, 0.1, -0.2, 0.2]))):
        periods = tuple((stretch * found).tolist())
        if days and np.any(near := np.abs(found / days[0] - 1) < _DAY_TOLERANCE):
            first = int(np.argmax(near))
            periods = periods[:first] + _with_week(periods[first], span)
        elif days and found[-1] < days[0]:
            periods += choices[0]
        choices.append(periods)
    return choices


def _divides_a_day(step: float) -> bool:
    return 10 <= step <= DAY_SECONDS / 3 and DAY_SECONDS % step == 0


def _with_week(day: float, span: float) -> tuple[float, ...]:
    return (day, 7 * day) if span > 8 * day else (day,)


def _cycles(y: Array) -> list[float]:
    """The strongest period, in samples, and a multiple of it if the series repeats clearly better at that."""
    cycle = _strongest_cycle(y)
    if cycle is None:
        return []
    length = next_fast_len(2 * len(y), real=True)
    lags = np.arange(len(y))
    covariance = irfft(np.abs(rfft(y, length)) ** 2, length)[: len(y)] / (len(y) - lags)
    multiples = cycle * np.arange(1, max(2, int(len(y) / MIN_CYCLES / cycle) + 1))
    autocorrelation = np.interp(multiples, lags, covariance / covariance[0])
    best = int(np.argmax(autocorrelation >= autocorrelation.max() - 0.1))
    if best == 0:
        return [cycle]
    # Where the cycle itself repeats poorly, it is only a harmonic of a spiky one.
    return [cycle, multiples[best]] if autocorrelation[0] > 0.3 * autocorrelation[best] else [multiples[best]]


def _strongest_cycle(y: Array) -> float | None:
    """The highest peak of the spectrum, among those that stand out from their background beyond chance."""
    if len(y) < 20 or not y.any():
        return None
    # Drift tilts the spectrum, and its lowest frequencies would pass for peaks.
    lag_one = float(y[1:] @ y[:-1] / (y @ y))
    whitened = y[1:] - lag_one * y[:-1]
    length = _PADDING * next_fast_len(len(whitened), real=True)
    power = np.abs(rfft((whitened - whitened.mean()) * np.hanning(len(whitened)), length)) ** 2
    around = sliding_window_view(np.pad(power[::_PADDING], _NEIGHBOURS, "reflect"), 2 * _NEIGHBOURS + 1)
    background = np.repeat(np.median(around, axis=1), _PADDING)[: len(power)]
    frequencies = np.arange(len(power)) / length
    stands_out = power > 2.2 * (math.log(len(y)) + 3) * background
    stands_out &= frequencies * len(y) >= MIN_CYCLES
    gain = 1 + lag_one**2 - 2 * lag_one * np.cos(2 * np.pi * frequencies)
    # Undoing the whitening only ranks the peaks: it would pull each one's top towards zero.
    peaks = 1 + np.flatnonzero(stands_out[1:-1] & (power[1:-1] > np.maximum(power[:-2], power[2:])))
    if not len(peaks):
        return 2.0 if stands_out[-1] else None
    peak = peaks[np.argmax(power[peaks] / gain[peaks])]
    left, top, right = power[peak - 1 : peak + 2]
    return float(length / (peak + (right - left) / (2 * (2 * top - left - right))))
