"""From weeks of peaks to tomorrow's: a Gaussian process across days, for each time of day.

The same slot on successive days is a short series. All slots share a kernel, which says how much yesterday
and last week matter. Each has its own level and scale, so a restless morning leaves the night's margin alone.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

from gpenergyd.gp.kernels import Array, Kernel, Matern, Periodic

SLOT_SECONDS = 600
SLOTS_A_DAY = 86400 // SLOT_SECONDS
HISTORY_DAYS = 28
_MARGIN = 1.28
"""Standard deviations above the mean: a peak should top the outlook on one day in ten."""
# Scales are in units of the noise. The likelihood is flat enough that a few sizes of each do.
_KERNELS = [
    Matern(0.5, length=5, scale=drift) + Periodic(7, length=0.3, scale=weekly)
    for drift, weekly in product((0.3, 1.0, 3.0), (0.1, 0.7, 2.0, 6.0))
]
_LEVEL_VARIANCE = 1e4
"""So large that the data alone set a slot's level."""


@dataclass(frozen=True)
class History:
    """The highest demand, in CPUs, in each slot. Slots are numbered from 1970, in local time."""

    peaks: dict[int, float]
    now: int


@dataclass(frozen=True)
class Outlook:
    """The demand, in CPUs, to be ready for in each slot from `first` on; None if it was never seen."""

    first: int
    peaks: tuple[float | None, ...]


def learn_outlook(history: History) -> Outlook:
    """For the day that starts now."""
    peaks = _by_time_of_day(history)
    known = ~np.isnan(peaks)
    days = known.sum(axis=1)
    # Slots that were seen on the same days share one inverse.
    _, firsts, pattern_of = np.unique(
        known @ (1 << np.arange(HISTORY_DAYS)), return_index=True, return_inverse=True
    )
    patterns = known[firsts]
    level = np.nansum(peaks, axis=1) / np.maximum(days, 1)
    offsets = np.nan_to_num(peaks - level[:, None])
    fits = (_fit(kernel, offsets, patterns, pattern_of) for kernel in _KERNELS)
    _, mean, sd = min(fits, key=lambda fit: fit[0])
    # However uncertain a slot is, nothing suggests more than it has ever seen.
    expected = np.clip(level + mean + _MARGIN * sd, 0, np.nan_to_num(peaks).max(axis=1)).round(2)
    return Outlook(
        history.now, tuple(peak if seen else None for peak, seen in zip(expected.tolist(), days, strict=True))
    )


def _by_time_of_day(history: History) -> Array:
    """A row for each slot of the coming day, and in column j its peak j + 1 days earlier, or NaN."""
    slots = range(history.now - HISTORY_DAYS * SLOTS_A_DAY, history.now)
    series = np.array([history.peaks.get(slot, np.nan) for slot in slots])
    return series.reshape(HISTORY_DAYS, SLOTS_A_DAY)[::-1].T


def _fit(
    kernel: Kernel, offsets: Array, patterns: NDArray[np.bool], pattern_of: NDArray[np.intp]
) -> tuple[float, Array, Array]:
    """The deviance of all slots, each at its best scale, and each one's forecast mean and sd."""
    covariance = kernel(np.arange(HISTORY_DAYS + 1)) + _LEVEL_VARIANCE + np.eye(HISTORY_DAYS + 1)
    # A missing day becomes an independent zero, which changes nothing.
    past = np.where(patterns[:, :, None] & patterns[:, None, :], covariance[1:, 1:], np.eye(HISTORY_DAYS))
    inverses, links = np.linalg.inv(past), patterns * covariance[0, 1:]
    weights = np.einsum("sij,sj->si", inverses[pattern_of], offsets)
    freedom = np.maximum(patterns.sum(axis=1) - 1, 0)[pattern_of]
    scales = np.vecdot(weights, offsets) / np.maximum(freedom, 1) + 1e-4
    deviance = freedom @ np.log(scales) + np.linalg.slogdet(past)[1][pattern_of].sum()
    unexplained = covariance[0, 0] - np.einsum("pi,pij,pj->p", links, inverses, links)
    return float(deviance), np.vecdot(links[pattern_of], weights), np.sqrt(scales * unexplained[pattern_of])
