"""Stretches that stand for a long trace, so that a fleet is ranked in about a second for each host."""

import numpy as np
from numpy.typing import NDArray

_ROWS = 256  # in a stretch: the Controller settles in a few dozen
_STRETCHES = 48  # on recorded load, enough to tell the parked share to a point or two
_LEAP_ERROR = 0.01  # of all work: a tenth of the default limit on blocking


def _leaps(demand: NDArray[np.float64]) -> float:
    """The share of work in rows that rose so far that they would have filled the active CPUs."""
    before, after = demand[:-1], demand[1:]
    return float(after[after > before + 1 + np.sqrt(before)].sum() / (after.sum() or 1))


def representative_rows(demand: NDArray[np.float64]) -> NDArray[np.intp] | None:
    """Stretches from the quietest to the busiest, in time order. None if the whole trace must be replayed."""
    known = np.flatnonzero(~np.isnan(demand))
    if (count := len(known) // _ROWS) < 2 * _STRETCHES:
        return None
    stretches = known[: count * _ROWS].reshape(count, _ROWS)
    by_load = np.argsort(demand[stretches].mean(axis=1), kind="stable")
    chosen = by_load[((np.arange(_STRETCHES) + 0.5) * count / _STRETCHES).astype(np.intp)]
    rows = stretches[np.sort(chosen)].ravel()
    # Rare bursts can decide the blocking, and a sample holds too few or too many of them.
    return rows if abs(_leaps(demand[rows]) - _leaps(demand[known])) <= _LEAP_ERROR else None
