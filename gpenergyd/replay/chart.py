"""The geometry of the report's charts: SVG paths whose size does not grow with the trace, and axes."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray

from gpenergyd.gp.kernels import Array
from gpenergyd.gp.model import median_step
from gpenergyd.replay.result import Replay

HEIGHT = 500  # steps of the vertical axis: finer than the chart's pixels, so paths can hold whole numbers
_MINUTE, _HOUR, _DAY = 60, 3600, 86400
# The distances between labels that read as round times.
_TIME_STEPS = [unit * n for unit in (1, _MINUTE) for n in (1, 2, 5, 10, 30)]
_TIME_STEPS += [_HOUR * n for n in (1, 2, 3, 6, 12)]
_CALENDAR = (1e8, 1e10)
"""Times in this range, the years 1973 to 2286, are taken for Unix seconds."""

Drawing = tuple[int, dict[str, str]]
"""A chart's columns, and its paths by their CSS class."""


def calendar(time: float, form: str = "%Y-%m-%d %H:%M:%S") -> str | None:
    return datetime.fromtimestamp(time, UTC).strftime(form) if _CALENDAR[0] < time < _CALENDAR[1] else None


def _time_label(time: float, step: float) -> str:
    form = "%d %b" if time % _DAY == 0 else "%H:%M" if step >= _MINUTE else "%H:%M:%S"
    days, rest = divmod(int(abs(time)), _DAY)
    clock = f"{rest // _HOUR}:{rest // _MINUTE % 60:02}:{rest % 60:02}"
    elapsed = f"{days} d" if days and not rest else f"{days} d {clock}" if days else clock
    return calendar(time, form) or (f"−{elapsed}" if time < 0 else elapsed)


def time_ticks(times: Array) -> Iterator[tuple[float, str]]:
    """The position, from 0 to 1, and label of some round times. Rows are drawn evenly, without gaps."""
    wanted = median_step(times) * len(times) / 7
    step = next((step for step in _TIME_STEPS if step >= wanted), _DAY * math.ceil(wanted / _DAY))
    periods = np.floor(times / step)
    taken = -1.0
    for row in np.flatnonzero(np.diff(periods)) + 1:
        position = (row + 0.5) / len(times)
        if position - taken >= 0.07 and 0.02 < position < 0.98:
            after_gap = periods[row] - periods[row - 1] > 1
            yield position, _time_label(times[row] if after_gap else periods[row] * step, step)
            taken = position


def cpu_ticks(top: float) -> range:
    return range(0, math.floor(top) + 1, 2 ** max(0, math.ceil(math.log2(top / 5))))


def _runs(known: NDArray[np.bool_]) -> Iterable[tuple[int, int]]:
    edges = np.flatnonzero(np.diff(known, prepend=False, append=False)).tolist()
    return zip(edges[::2], edges[1::2], strict=True)


@dataclass(frozen=True)
class Chart:
    """Makes the `d` attributes of SVG paths, one unit wide for each column.

    Where rows outnumber the columns, a band shows the extremes of a column's rows, so that no peak is lost.
    """

    times: Array
    top: float
    """The CPUs at the upper edge."""
    max_columns: int

    @property
    def columns(self) -> int:
        return min(len(self.times), self.max_columns)

    @property
    def _starts(self) -> NDArray[np.intp]:
        return np.arange(self.columns) * len(self.times) // self.columns

    def _heights(self, cpus: Array) -> list[int]:
        return [round(HEIGHT * (1 - value / self.top)) for value in cpus.clip(0, self.top).tolist()]

    def _steps(self, cpus: Array, direction: int) -> str:
        """A staircase through the values, rightwards for direction 1 and leftwards for −1."""
        heights = self._heights(cpus)[::direction]
        changes = [i for i in range(len(heights)) if i == 0 or heights[i] != heights[i - 1]]
        ends = [*changes[1:], len(heights)]
        return "".join(f"V{heights[i]}h{direction * (end - i)}" for i, end in zip(changes, ends, strict=True))

    def band(self, low: Array, high: Array) -> str:
        """The area from the least of `low` to the greatest of `high`."""
        least, most = np.fmin.reduceat(low, self._starts), np.fmax.reduceat(high, self._starts)
        return "".join(
            f"M{start} {self._heights(most[start : start + 1])[0]}"
            f"{self._steps(most[start:end], 1)}{self._steps(least[start:end], -1)}z"
            for start, end in _runs(~np.isnan(least + most))
        )

    def line(self, cpus: Array) -> str:
        """A line through the mean of each column."""
        known = np.add.reduceat(~np.isnan(cpus), self._starts, dtype=float)
        means = np.add.reduceat(np.nan_to_num(cpus), self._starts) / known.clip(1)
        return "".join(
            f"M{start} {self._heights(means[start : start + 1])[0]}{self._steps(means[start:end], 1)}"
            for start, end in _runs(known > 0)
        )

    def marks(self, rows: NDArray[np.bool_]) -> str:
        """A dash along the top, over each column that holds one of `rows`."""
        marked = np.logical_or.reduceat(rows, self._starts)
        return "".join(f"M{start} 0H{end}" for start, end in _runs(marked))


def is_full(replay: Replay, active: NDArray[np.int64]) -> NDArray[np.bool_]:
    return (replay.demand >= active) & (active < replay.cpus)


def thumbnail(replay: Replay, active: NDArray[np.int64], columns: int) -> Drawing:
    """A small chart of one rule's active CPUs over the demand."""
    drawn, zero = Chart(replay.times, replay.cpus, columns), np.zeros(len(active))
    return drawn.columns, {
        "active-area": drawn.band(zero, zero + active),
        "demand-range": drawn.band(zero, replay.demand),
        "active": drawn.line(zero + active),
        "full": drawn.marks(is_full(replay, active)),
    }
