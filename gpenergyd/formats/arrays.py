"""Between rows of labels, times and values, and a table with a column for each label."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count

import numpy as np
from numpy.typing import NDArray

from gpenergyd.formats.files import MAX_VALUES, check_size

Floats = NDArray[np.float64]
Indexes = NDArray[np.intp]
Mask = NDArray[np.bool_]


def coded(cells: Iterable[str]) -> tuple[list[str], Indexes]:
    """The distinct cells in the order in which they appear, and which of them each cell is."""
    codes = defaultdict[str, int](count().__next__)
    indexes = np.fromiter(map(codes.__getitem__, cells), np.intp)
    return list(codes), indexes


def aligned(series: Sequence[Floats]) -> tuple[Floats, tuple[str, ...]]:
    """Each series' times in turn, and notes. They move to shared steps if a table would be huge and empty."""
    seconds = np.concatenate(series)
    huge = len(np.unique(seconds)) * len(series) > max(MAX_VALUES / 10, 4 * len(seconds))
    if not (huge and (step := min((np.median(np.diff(one)) for one in series if len(one) > 9), default=0))):
        return seconds, ()
    ticks = (np.rint((one - one[0]) / step) + (one[0] // step) - np.arange(len(one)) for one in series)
    rising = np.concatenate([np.maximum.accumulate(one) + np.arange(len(one)) for one in ticks])
    return step * rising, (f"the series have times of their own, which move to shared steps of {step:.4g} s",)


def pivot(seconds: Floats, columns: Indexes, values: Floats, width: int) -> tuple[Floats, Floats]:
    """The distinct times, and a table with a row for each. Of two values for one cell, the first counts."""
    times = np.unique(seconds[np.diff(seconds, prepend=np.nan) != 0])
    check_size(len(times), width * values[:1].size)
    table = np.full((len(times), width, *values.shape[1:]), np.nan)
    # The last value that is assigned stays. NumPy would walk views that are all reversed in their old order.
    table[np.searchsorted(times, seconds)[::-1].copy(), columns[::-1]] = values[::-1]
    return times, table
