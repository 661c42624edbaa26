"""Series over a trace's rows as inline SVG, whose size does not grow with the trace."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_HEIGHT = 500
_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_TIME_STEPS = (
    1,
    2,
    5,
    10,
    30,
    *(_MINUTE * n for n in (1, 2, 5, 10, 30)),
    *(_HOUR * n for n in (1, 2, 3, 6, 12)),
)
_CALENDAR = (1e8, 1e10)
"""Times in this range are Unix seconds."""


def duration(seconds: float) -> str:
    units = ((2 * _DAY, _DAY, "days"), (2 * _HOUR, _HOUR, "h"), (2 * _MINUTE, _MINUTE, "min"))
    size, unit = next(((size, unit) for least, size, unit in units if seconds >= least), (1, "s"))
    return f"{seconds / size:.3g} {unit}" if seconds < 1000 * size else f"{seconds / size:,.0f} {unit}"


def usual_step(times: Floats) -> float:
    return float(np.median(np.diff(times))) if len(times) > 1 else 1.0


def calendar(time: float, form: str = "%Y-%m-%d %H:%M:%S") -> str | None:
    return datetime.fromtimestamp(time, UTC).strftime(form) if _CALENDAR[0] < time < _CALENDAR[1] else None


def _time_label(time: float, step: float) -> str:
    form = "%d %b" if time % _DAY == 0 else "%H:%M" if step >= _MINUTE else "%H:%M:%S"
    days, rest = divmod(int(abs(time)), _DAY)
    clock = f"{rest // _HOUR}:{rest // _MINUTE % 60:02}:{rest % 60:02}"
    elapsed = f"{days} d" if days and not rest else f"{days} d {clock}" if days else clock
    return calendar(time, form) or (f"−{elapsed}" if time < 0 else elapsed)


def _time_ticks(times: Floats) -> Iterator[tuple[float, str]]:
    """Round times, and where from 0 to 1 their rows lie. Rows are evenly spaced, so a gap takes no room."""
    wanted = usual_step(times) * len(times) / 7
    step = next((step for step in _TIME_STEPS if step >= wanted), _DAY * math.ceil(wanted / _DAY))
    periods = np.floor(times / step)
    taken = -1.0
    for row in np.flatnonzero(np.diff(periods)) + 1:
        place = (row + 0.5) / len(times)
        if place - taken >= 0.07 and 0.02 < place < 0.98:
            after_gap = periods[row] - periods[row - 1] > 1
            yield place, _time_label(times[row] if after_gap else periods[row] * step, step)
            taken = place


def _cpu_ticks(top: float) -> range:
    return range(0, math.floor(top) + 1, 2 ** max(0, math.ceil(math.log2(top / 5))))


def _runs(known: NDArray[np.bool_]) -> Iterable[tuple[int, int]]:
    edges = np.flatnonzero(np.diff(known, prepend=False, append=False)).tolist()
    return zip(edges[::2], edges[1::2], strict=True)


@dataclass(frozen=True)
class Chart:
    """Where rows outnumber the columns, a column shows the extremes of its rows, so that no peak is lost."""

    times: Floats
    top: float
    """The CPUs at the upper edge."""
    max_columns: int

    @property
    def _starts(self) -> NDArray[np.intp]:
        columns = min(len(self.times), self.max_columns)
        return np.arange(columns) * len(self.times) // columns

    def _heights(self, cpus: Floats) -> list[int]:
        return [round(_HEIGHT * (1 - value / self.top)) for value in cpus.clip(0, self.top).tolist()]

    def _steps(self, cpus: Floats, direction: int) -> str:
        """A column's width at each value, rightwards or leftwards."""
        heights = self._heights(cpus)[::direction]
        changes = [i for i in range(len(heights)) if i == 0 or heights[i] != heights[i - 1]]
        ends = [*changes[1:], len(heights)]
        return "".join(f"V{heights[i]}h{direction * (end - i)}" for i, end in zip(changes, ends, strict=True))

    def band(self, kind: str, low: Floats, high: Floats) -> str:
        """From the least of `low` to the greatest of `high`."""
        least, most = np.fmin.reduceat(low, self._starts), np.fmax.reduceat(high, self._starts)
        outline = "".join(
            f"M{start} {self._heights(most[start : start + 1])[0]}"
            f"{self._steps(most[start:end], 1)}{self._steps(least[start:end], -1)}z"
            for start, end in _runs(~np.isnan(least + most))
        )
        return f'<path class="{kind}" d="{outline}"/>'

    def line(self, kind: str, cpus: Floats) -> str:
        """Through the mean of each column."""
        known = np.add.reduceat(~np.isnan(cpus), self._starts, dtype=float)
        means = np.add.reduceat(np.nan_to_num(cpus), self._starts) / known.clip(1)
        course = "".join(
            f"M{start} {self._heights(means[start : start + 1])[0]}{self._steps(means[start:end], 1)}"
            for start, end in _runs(known > 0)
        )
        return f'<path class="{kind}" d="{course}"/>'

    def marks(self, kind: str, rows: NDArray[np.bool_]) -> str:
        """A dash along the top, over each column that holds one of `rows`."""
        marked = np.logical_or.reduceat(rows, self._starts)
        dashes = "".join(f"M{start} 0H{end}" for start, end in _runs(marked))
        return f'<path class="{kind}" d="{dashes}"/>'

    def svg(self, layers: Iterable[str], label: str) -> str:
        return (
            f'<svg viewBox="0 0 {len(self._starts)} {_HEIGHT}" preserveAspectRatio="none" role="img" '
            f'aria-label="{label}">{"".join(layers)}</svg>'
        )

    def with_axes(self, svg: str) -> str:
        """The labels are HTML, so that they keep their size when the picture stretches."""
        levels = (
            f'<i style="bottom:{cpus / self.top:.2%}"><b>{cpus}</b></i>' for cpus in _cpu_ticks(self.top)
        )
        ticks = (f'<span style="left:{place:.2%}">{text}</span>' for place, text in _time_ticks(self.times))
        return f'<div class="chart">{"".join(levels)}{svg}{"".join(ticks)}</div>'
