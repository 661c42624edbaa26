"""gpenergyctl forecast: the next rows of every series in a trace."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpenergyd.cli.analysis.cluster import executor, scheduler_option
from gpenergyd.cli.analysis.plots import check_plot, plot_option
from gpenergyd.cli.analysis.progress import progress
from gpenergyd.cli.conventions import json_option, print_json
from gpenergyd.model.errors import InputError
from gpenergyd.model.text import printable
from gpenergyd.model.trace import Trace, cpu_number

if TYPE_CHECKING:
    from gpenergyd.gp.seasonal.forecasting import SeriesForecast

# Forecasts are held and printed whole, so these bound memory: the rows of one series, and of all.
MAX_HORIZON = 100_000
MAX_FORECASTS = 5_000_000
_SERIES_PER_PROCESS = 16  # Starting a process costs about as much as fitting this many series.
_PERCENT = re.compile(r"%|percent|pct|util|^cpu([ _-]?(usage|busy|load))?$", re.IGNORECASE)


def _is_percent(name: str) -> bool:
    return cpu_number(name) is not None or bool(_PERCENT.search(name))


def _chosen(path: Path, trace: Trace, wanted: Sequence[str], horizon: int) -> dict[str, int]:
    """The column of each series to forecast."""
    columns = {name: column for column, name in enumerate(trace.names)}
    if unknown := [name for name in wanted if name not in columns]:
        some = ", ".join(trace.names[:5]) + ", ..." * (len(columns) > 5)
        raise InputError(f"{path} has no series {unknown[0]!r}; it has {some}")
    chosen = {name: columns[name] for name in wanted} or columns
    if len(chosen) * horizon > MAX_FORECASTS:
        raise InputError(
            f"{horizon:,} rows of {len(chosen):,} series are over the limit of {MAX_FORECASTS:,} forecasts; "
            "lower --horizon, or choose some with --series"
        )
    return chosen


def _forecast_all(
    trace: Trace, columns: dict[str, int], horizon: int, scheduler: str | None
) -> dict[str, SeriesForecast | str]:
    from gpenergyd.gp.seasonal.forecasting import forecast_or_reason
    from gpenergyd.gp.workers import Workers, one_blas_thread

    processes = min(len(os.sched_getaffinity(0)), len(columns) // _SERIES_PER_PROCESS)
    with executor(scheduler, processes) as pool, progress("Forecasting", "series") as show:
        parts = ((trace.times, trace.values[:, at], _is_percent(name)) for name, at in columns.items())
        series = Workers(parts, pool)
        with one_blas_thread():
            return dict(zip(columns, series.map(forecast_or_reason, horizon, progress=show), strict=True))


def _as_json(forecasts: dict[str, SeriesForecast]) -> dict[str, object]:
    return {
        name: {
            "time": one.times.tolist(),
            "mean": one.mean.tolist(),
            "sd": one.sd.tolist(),
            "periods": one.periods,
        }
        for name, one in forecasts.items()
    }


@click.command()
@click.argument("path", metavar="TRACE", type=click.Path(path_type=Path))
@click.option(
    "--horizon",
    type=click.IntRange(1, MAX_HORIZON),
    metavar="N",
    required=True,
    help="How many rows to forecast, at the trace's own step.",
)
@click.option("--series", "wanted", multiple=True, metavar="NAME", help="Only this series. May be repeated.")
@scheduler_option
@plot_option
@json_option
def forecast(
    path: Path, horizon: int, wanted: tuple[str, ...], scheduler: str | None, plot: Path | None, as_json: bool
) -> None:
    """Forecast every series of a trace, with bands.

    TRACE is any file that replay reads. Daily, weekly and other cycles are found in the data.
    """
    from gpenergyd.cli.analysis.forecast_views import draw_forecasts, print_forecasts
    from gpenergyd.formats.trace import read_trace

    check_plot(plot, path)
    trace = read_trace(path)
    outcomes = _forecast_all(trace, _chosen(path, trace, wanted, horizon), horizon, scheduler)
    forecasts = {name: outcome for name, outcome in outcomes.items() if not isinstance(outcome, str)}
    skipped = {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, str)}
    reasons = [f"no forecast of {name}: {reason}" for name, reason in skipped.items()]
    if not forecasts:
        raise InputError(f"{path}: {reasons[0]}")
    for note in (*trace.notes, *reasons):
        click.echo(f"note: {printable(note)}", err=True)
    if plot:
        draw_forecasts(plot, trace, forecasts)
    if as_json:
        print_json({"series": _as_json(forecasts), "skipped": skipped})
    else:
        print_forecasts(trace, forecasts)
