"""Forecasts as a table and as a plot."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import numpy as np

from gpenergyd.cli.analysis.plots import figure
from gpenergyd.cli.analysis.steps import LAST_DATE, MONTH
from gpenergyd.cli.analysis.traces import left_out
from gpenergyd.gp.kernels import Array
from gpenergyd.gp.seasonal.forecasting import SeriesForecast
from gpenergyd.model.text import printable
from gpenergyd.model.trace import Trace

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_PANELS = 48  # more would be too small to read
_UNITS = {
    "years": 12 * MONTH,
    "months": MONTH,
    "weeks": 604800,
    "days": 86400,
    "hours": 3600,
    "minutes": 60,
    "seconds": 1,
}
_MAX_ROWS_DRAWN = 20_000  # past rows in a panel: already many for each pixel


def _dates(times: Array) -> Any:
    return np.rint(times * 1000).astype("datetime64[ms]")


def _unit(seconds: float, least: float) -> tuple[str, float]:
    """The name and length of the largest unit of time that fits `least` times into `seconds`."""
    return next((unit for unit in _UNITS.items() if seconds >= least * unit[1]), ("seconds", 1))


def _describe(name: str, periods: Sequence[float]) -> str:
    lengths = []
    for period in periods:
        unit, seconds = _unit(period, 1)
        lengths.append(unit[:-1] if period == seconds else f"{period / seconds:.4g} {unit}")
    return printable(name) + (f" (every {' and '.join(lengths)})" if lengths else "")


def _labels(trace: Trace, times: Array) -> list[str]:
    if not trace.dates:
        return [f"{time:.15g}" for time in times]
    return list(np.datetime_as_string(_dates(times), "ms" if np.any(times % 1) else "s"))


def outlier_notes(trace: Trace, forecasts: Mapping[str, SeriesForecast]) -> list[str]:
    """One note for all series, since a fleet may have outliers in most of them."""
    found = {name: one.outliers for name, one in forecasts.items() if len(one.outliers)}
    if not found:
        return []
    name, times = next(iter(found.items()))
    column = trace.names.index(name)
    row = int(np.where(np.isnan(trace.values[:, column]), np.inf, np.abs(trace.times - times[0])).argmin())
    when = f" at {_labels(trace, trace.times[[row]])[0]}"
    return [left_out(trace, "outliers", sum(map(len, found.values())), row, column, when)]


def print_forecasts(trace: Trace, forecasts: Mapping[str, SeriesForecast]) -> None:
    tables = []
    for name, one in forecasts.items():
        labels = _labels(trace, one.times)
        width = max(4, *map(len, labels))
        heading = f"{'time':{width}}" + "".join(f"{title:>12}" for title in ("mean", "sd", "95% from", "to"))
        size = max(np.abs(one.mean).max(), one.sd.max())
        style = f"z12.{max(0, 3 - math.floor(math.log10(size)))}f" if 1e-3 < size < 1e9 else "z12.3e"
        rows = np.column_stack([one.mean, one.sd, one.low, one.high]).tolist()
        lines = (
            f"{label:{width}}" + "".join(f"{value:{style}}" for value in row)
            for label, row in zip(labels, rows, strict=True)
        )
        tables.append("\n".join([_describe(name, one.periods), heading, *lines]))
    click.echo("\n\n".join(tables))


def draw_forecasts(path: Path, trace: Trace, forecasts: Mapping[str, SeriesForecast]) -> None:
    """Draw a panel for each series or, in a large fleet, for those with the highest forecasts."""
    names, title = list(forecasts), "Forecast and its 95% band"
    if len(names) > MAX_PANELS:
        highest = set(sorted(names, key=lambda name: -forecasts[name].mean.mean())[:MAX_PANELS])
        title += f": the {MAX_PANELS} highest of {len(names):,} series"
        names = [name for name in names if name in highest]
    columns = min(4, math.ceil(len(names) / 4))
    rows = math.ceil(len(names) / columns)
    first = forecasts[names[0]].times
    # Enough of the past to judge the forecast by, and not so much that the forecast is a sliver.
    shown = min(max(6 * len(first), 150 // columns), _MAX_ROWS_DRAWN)
    start = trace.times[-1] - shown * (
        first[1] - first[0] if len(first) > 1 else abs(first[0] - trace.times[-1])
    )
    with figure(path, max(10, 4 * columns), 1.5 + rows * (2.2 if columns == 1 else 1.4)) as drawing:
        drawing.suptitle(title)
        for index, name in enumerate(names):
            axes = drawing.add_subplot(rows, columns, index + 1)
            label = _draw_panel(axes, trace, name, forecasts[name], max(start, trace.times[0]))
            if index >= len(names) - columns:
                axes.set_xlabel(label)
            else:
                axes.xaxis.set_ticklabels([])


def _draw_panel(axes: Axes, trace: Trace, name: str, one: SeriesForecast, start: float) -> str:
    """Draw one series and its forecast. Returns the label of the time axis."""
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    recent = trace.times >= start
    past, values = trace.times[recent], trace.values[recent, trace.names.index(name)]
    unit, seconds = _unit(one.times[-1] - start, 3)
    dated = trace.dates and one.times[-1] < LAST_DATE
    x = _dates if dated else lambda times: (times - trace.times[-1]) / seconds
    axes.plot(
        x(past),
        values,
        color="0.3",
        linewidth=0.8,
        marker="." if np.isnan(values).any() else "",
        markersize=2,
    )
    alone = len(one.times) == 1
    axes.fill_between(x(one.times), one.low, one.high, color="C0", alpha=0.25, linewidth=5 if alone else 0)
    axes.plot(x(one.times), one.mean, color="C0", linewidth=1.2, marker="." if alone else "")
    axes.set_xlim(*x(np.array([start, one.times[-1] + (one.times[-1] - start) / 100])))
    axes.set_title(_describe(name[:40], one.periods), loc="left", fontsize=9)
    if not dated:
        return f"{unit} from the last row"
    locator = AutoDateLocator(minticks=2, maxticks=6)  # type: ignore[no-untyped-call]
    axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    return ""
