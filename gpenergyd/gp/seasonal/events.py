"""Outliers and level shifts: rare events in a series with sorted times, which no kernel explains."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gpenergyd.gp.kernels import Array
from gpenergyd.gp.model import Indices, median_step

_FAR = 3.0  # in large changes, each of which is 2.3 standard deviations of white noise
_FEW_POINTS = 30  # so few show the size of a large change so poorly that an event must be twice as far
# Spikes in a greater share of the rows, or seen more often, are the series' nature and belong in its band.
_RARE, _MOST_OUTLIERS = 0.05, 30
_HARMLESS = 0.5  # outliers that together add less than this share to the noise's variance are left in
_STRETCH = 1000  # the points over which that is reckoned: a forecast of a long series leans on no more
_DIGITS = 1e-9  # a change below this share of the level is a rounding error
_MOST_SHIFTS = 8  # a level that has moved more often is expected to move again
_SIDE = 3  # the rows that a level must last
_PARTNERS = 20  # the later events among which one is looked for that repeats an event


def outliers(times: Array, y: Array) -> Indices:
    """The rows, alone or in pairs, that lie far from those around them and do not come back on a schedule."""
    if len(y) < 5:
        return np.zeros(0, np.intp)
    y, far = _levelled(times, y)
    around = np.sort(sliding_window_view(np.pad(y, 2, "reflect"), 5))[:, 2]
    # Across a gap in time, an ordinary series moves further.
    distances = np.abs(y - around) / np.convolve(np.pad(_gaps(times), 2, "edge"), [0.25] * 4, "valid")
    distances[[0, -1]] /= 2  # Seen from one side only, these may be where a steep rise begins.
    rows = _unscheduled(times, np.flatnonzero(distances > far))
    most = min(max(1, int(_RARE * len(y))), _MOST_OUTLIERS)
    if len(rows) > most:
        rows = rows[distances[rows] > _FAR * np.sort(distances[rows])[-most - 1]]
    changes = np.diff(np.delete(y, rows))
    noise = (changes @ changes) / 2 / len(changes)
    return rows if distances[rows] @ distances[rows] > _HARMLESS * noise * min(len(y), _STRETCH) else rows[:0]


def level_shifts(times: Array, y: Array) -> Indices:
    """The rows at which a series without outliers leaps to a level that lasts, other than on a schedule."""
    if len(y) < 3 * _SIDE:
        return np.zeros(0, np.intp)
    y, far = _levelled(times, y)
    changes = np.abs(np.diff(y)) / _gaps(times)
    # The largest of many large changes is no shift.
    rows = 1 + np.flatnonzero(changes > max(far, 2 * changes[changes <= far].max()))
    if not 0 < len(rows) <= _MOST_SHIFTS or np.diff([0, *rows, len(y)]).min() < _SIDE:
        return rows[:0]
    # The steepest step of a morning's rise is no shift: the steps beside it are steep too.
    sudden = changes[rows - 1] > _FAR * np.maximum(changes[rows - 2], changes[rows])
    return rows if sudden.all() and len(_unscheduled(times, rows)) == len(rows) else rows[:0]


def _gaps(times: Array) -> Array:
    """The time between rows, in usual steps, and at least one."""
    return np.maximum(np.diff(times) / median_step(times), 1)


def _levelled(times: Array, y: Array) -> tuple[Array, float]:
    """The series less its usual slope, and a distance that it then does not move in one ordinary step."""
    steps, size = np.diff(times), abs(float(np.median(y)))
    slopes = np.diff(y)[steps > 0] / steps[steps > 0]
    y = y - (times - times[0]) * (np.median(slopes) if len(slopes) else 0.0)
    changes = np.sort(np.abs(np.diff(y)))
    large, moves = changes[-1 - max(2, len(y) // 10)], changes[changes > _DIGITS * size]
    # A series that mostly stands still moves by its least change, unless that dwarfs its level.
    least = min(moves.min(initial=np.inf), size or np.inf)
    return y, float(_FAR * (1 + _FEW_POINTS / len(y)) * max(large, least))


def _unscheduled(times: Array, rows: Indices) -> Indices:
    """The rows, less those that are one interval from another, if one interval parts half of them."""
    slots = np.rint((times[rows] - times[0]) / median_step(times))
    lags = np.concatenate([slots[later:] - slots[:-later] for later in range(1, _PARTNERS)])
    lags = np.sort(lags[lags > 2])
    if not len(lags):
        return rows
    # A period need not be a whole number of steps, so a lag may be one longer.
    counts = np.searchsorted(lags, lags + 1, "right") - np.searchsorted(lags, lags)
    if counts.max() < max(2, len(rows) / 2):
        return rows
    partners = slots[:, None] + np.outer([-1, 1], lags[counts.argmax()] + np.arange(2)).ravel()
    unscheduled: Indices = rows[~np.isin(partners, slots).any(axis=1)]
    return unscheduled
