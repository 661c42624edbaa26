"""Between rows of labels, times and values, and a table with a column for each label."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import count

import numpy as np
from numpy.typing import NDArray

from gpenergyd.formats.files import check_size

Floats = NDArray[np.float64]
Indexes = NDArray[np.intp]
Mask = NDArray[np.bool_]


def coded(cells: Iterable[str]) -> tuple[list[str], Indexes]:
    """The distinct cells in the order in which they appear, and which of them each cell is."""
    codes = defaultdict[str, int](count().__next__)
    indexes = np.fromiter(map(codes.__getitem__, cells), np.intp)
    return list(codes), indexes


def pivot(seconds: Floats, columns: Indexes, values: Floats, width: int) -> tuple[Floats, Floats]:
    """The distinct times, and a table with a row for each. Of two values for one cell, the first counts."""
    times = np.unique(seconds[np.diff(seconds, prepend=np.nan) != 0])
    check_size(len(times), width * values[:1].size)
    table = np.full((len(times), width, *values.shape[1:]), np.nan)
    # The last value that is assigned stays. NumPy would walk views that are all reversed in their old order.
    table[np.searchsorted(times, seconds)[::-1].copy(), columns[::-1]] = values[::-1]
    return times, table
