"""Defaults that are found from a time series: its periods and its kernel."""

import math
from typing import cast

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import irfft, next_fast_len, rfft

from gpenergyd.gp.kernels import Array, Kernel, Matern, Periodic, Product, Sum
from gpenergyd.gp.model import median_step

Periods = tuple[float, ...]

DAY_SECONDS = 86400.0
YEAR_SECONDS = 365 * DAY_SECONDS
_ACYCLIC = 3  # the terms that come before the periodic ones
_SHORT = 60  # fewer points do not show a spectrum's background, so the likelihood alone judges their peak
# A day, counted in hours, in samples of 30, 15, 10, 5 and 1 minutes, and in seconds and their fractions.
_DAYS = (24.0, 48.0, 96.0, 144.0, 288.0, 1440.0, DAY_SECONDS, DAY_SECONDS * 1e3, DAY_SECONDS * 1e9)
MIN_CYCLES = 2.5  # a series must span this many, or a cycle cannot be told from a trend
_DAY_TOLERANCE = 0.03  # how far from a day a cycle may be, on a clock that runs fast or slow
_PADDING = 8  # the zero-padding of the periodogram, which places a peak between its frequencies
_NEIGHBOURS = 15  # frequencies on each side that show a peak's background


def seasonal_kernel(periods: Periods, times: Array, unit: float, trends: bool) -> Kernel:
    """A sum of a trend, a random-walk level, short-term variation, and a quasi-periodic term for each period.

    A period that is a multiple of a shorter one modulates that instead, as the weekend does the day. If the
    series `trends`, and a line was taken out of it, the first term is for a smooth bend in that line.
    """
    step = median_step(times)
    span = max(times[-1] - times[0], step)
    kernel: Kernel = (
        Matern(2.5, 2 * span, 10 * unit) if trends else Matern(1.5, 2 * max(span, 150 * step), 0.3 * unit)
    )
    kernel += Matern(0.5, min(150 * step, 2 * span), (0.3 if periods else 0.7) * unit)
    kernel += Matern(1.5, 4 * step, 0.2 * unit)
    for period in periods:
        if shorter := [other for other in periods if is_multiple(period, other)]:
            kernel += Periodic(shorter[-1], 0.5, 0.4 * unit) * Periodic(period, 0.6)
        else:
            kernel += Periodic(period, 0.5, 0.7 * unit) * Matern(0.5, 40 * period)
    return kernel


def with_only(kernel: Kernel, periods: Periods, wanted: Periods) -> Kernel:
    """The `seasonal_kernel` of `periods`, less those that are not wanted."""
    terms = list(kernel.terms[:_ACYCLIC])
    for period, term in zip(periods, kernel.terms[_ACYCLIC:], strict=True):
        cycle, modulation = cast("Product", term).parts
        if period in wanted:
            terms.append(term)
        elif cast("Periodic", cycle).period in wanted:
            # A day that no week modulates is still a day.
            terms.append(cycle.rescaled(cast("Periodic", modulation).scale))
    return Sum(*terms)


def is_multiple(period: float, shorter: float) -> bool:
    return period > shorter and math.isclose(period / shorter, round(period / shorter))


def likely_noise(y: Array, unit: float) -> float:
    """A start for the noise of a centred series: half its usual change from one point to the next."""
    changes = np.diff(y)
    return max(0.5 * math.sqrt(changes @ changes / len(y)), 0.01 * unit)


def lasting_terms(kernel: Kernel) -> Kernel:
    """The sum of the trend and the periodic terms of a `seasonal_kernel`."""
    return Sum(kernel.terms[0], *kernel.terms[_ACYCLIC:])


def likely_periods(times: Array, y: Array) -> list[Periods]:
    """Candidate sets of periods for a series with sorted times, the most usual first.

    The likelihood must choose among them: a spectrum cannot tell a slow clock from a pattern that drifts.
    """
    step, span = median_step(times), float(times[-1] - times[0])
    count = min(round(span / step), 4 * len(times)) + 1
    even = np.interp(times[-1] - step * np.arange(count)[::-1], times, y)
    found = step * np.array(_cycles(even - even.mean()))
    days = [day for day in _DAYS if np.any(np.abs(found / day - 1) < _DAY_TOLERANCE)]
    usual = _calendar(times) or (_with_week(days[0], span) if days else ())
    choices = [usual]
    if not len(found):
        return choices
    whole = step * round(found[-1] / step) / found[-1]
    for stretch in (whole, *(1 + found[0] / (step * count) * np.array([0, -0.1, 0.1, -0.2, 0.2]))):
        periods = (stretch * found).tolist()
        if usual and np.any(near := np.abs(found / usual[0] - 1) < _DAY_TOLERANCE):
            first = int(np.argmax(near))
            periods[first:] = [periods[first] * (each / usual[0]) for each in usual]
        elif all(abs(found[-1] / each - 1) > _DAY_TOLERANCE for each in usual):
            periods += usual
        choices.append(tuple(sorted(periods)))
    return list(dict.fromkeys(choices))


def _calendar(times: Array) -> Periods:
    """The calendar's periods that are worth a try however faint, if the steps look like seconds."""
    span, step = times[-1] - times[0], np.diff(np.unique(times)).min(initial=np.inf)
    if 10 <= step <= DAY_SECONDS / 3 and DAY_SECONDS % step == 0 and span > 1.5 * DAY_SECONDS:
        return _with_week(DAY_SECONDS, span)
    if DAY_SECONDS <= step <= YEAR_SECONDS / 4 and step % 3600 == 0:
        return tuple(each for each in (7 * DAY_SECONDS, YEAR_SECONDS) if 4 * step <= each < span / 1.5)
    return ()


def _with_week(day: float, span: float) -> Periods:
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
    if len(y) < 10 or not y.any():
        return None
    # Drift tilts the spectrum, and its lowest frequencies would pass for peaks.
    lag_one = float(y[1:] @ y[:-1] / (y @ y))
    whitened = y[1:] - lag_one * y[:-1]
    length = _PADDING * next_fast_len(len(whitened), real=True)
    power = np.abs(rfft((whitened - whitened.mean()) * np.hanning(len(whitened)), length)) ** 2
    around = sliding_window_view(np.pad(power[::_PADDING], _NEIGHBOURS, "reflect"), 2 * _NEIGHBOURS + 1)
    background = np.repeat(np.median(around, axis=1), _PADDING)[: len(power)]
    frequencies = np.arange(len(power)) / length
    stands_out = (power > 2.2 * (math.log(len(y)) + 3) * background) | (len(y) < _SHORT)
    stands_out &= frequencies * len(y) >= MIN_CYCLES
    gain = 1 + lag_one**2 - 2 * lag_one * np.cos(2 * np.pi * frequencies)
    # Undoing the whitening only ranks the peaks: it would pull each one's top towards zero.
    peaks = 1 + np.flatnonzero(stands_out[1:-1] & (power[1:-1] > np.maximum(power[:-2], power[2:])))
    if not len(peaks):
        return 2.0 if stands_out[-1] else None
    peak = peaks[np.argmax(power[peaks] / gain[peaks])]
    left, top, right = power[peak - 1 : peak + 2]
    return float(length / (peak + (right - left) / (2 * (2 * top - left - right))))
