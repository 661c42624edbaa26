"""gpenergyctl forecast: the next rows of every series in a trace."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpenergyd.cli.analysis.cluster import executor, scheduler_option
from gpenergyd.cli.analysis.plots import check_plot, plot_option
from gpenergyd.cli.analysis.progress import progress
from gpenergyd.cli.analysis.traces import load_trace, note, values_option
from gpenergyd.cli.conventions import json_option, print_json
from gpenergyd.cli.duration import duration
from gpenergyd.model.errors import InputError
from gpenergyd.model.trace import Trace, cpu_number

if TYPE_CHECKING:
    from gpenergyd.cli.analysis.steps import Series
    from gpenergyd.gp.seasonal.forecasting import SeriesForecast

# Forecasts are held and printed whole, so these bound memory: the rows of one series, and of all.
MAX_HORIZON = 100_000
MAX_FORECASTS = 5_000_000
_SERIES_PER_PROCESS = 16  # Starting a process costs about as much as fitting this many series.
_PERCENT = re.compile(r"%|percent|pct|util|^cpu([ _-]?(usage|busy|load))?$", re.IGNORECASE)


def _is_percent(name: str) -> bool:
    return cpu_number(name) is not None or bool(_PERCENT.search(name))


def _horizon(value: object) -> int | timedelta:
    """A count of rows, or a length of time, which has a unit."""
    text = str(value).strip()
    if text.isdecimal():
        return int(click.IntRange(1, MAX_HORIZON)(text))
    if not text[-1:].isalpha():
        raise click.BadParameter(f"{text!r} is neither a count of rows nor a time such as 6h, 1d or 3mo")
    if match := re.fullmatch(r"([0-9]{1,6}) ?(mo|y)", text):
        text = f"{int(match[1]) * 365 / (12 if match[2] == 'mo' else 1):f}d"
    return timedelta(seconds=min(duration(text), timedelta.max.days * 86400))


def _chosen(path: Path, trace: Trace, wanted: Sequence[str]) -> dict[str, Series]:
    from gpenergyd.cli.analysis.steps import on_own_steps

    columns = dict(zip(trace.names, trace.values.T, strict=True))
    if unknown := [name for name in wanted if name not in columns]:
        some = ", ".join(trace.names[:5]) + ", ..." * (len(columns) > 5)
        raise InputError(f"{path} has no series {unknown[0]!r}; it has {some}")
    return {
        name: on_own_steps(trace.times, columns[name], _is_percent(name), trace.dates)
        for name in wanted or columns
    }


def _forecast_all(
    series: dict[str, Series], horizon: int | timedelta, scheduler: str | None
) -> dict[str, SeriesForecast | str]:
    from gpenergyd.cli.analysis.steps import forecast_rows
    from gpenergyd.gp.workers import Workers, one_blas_thread

    rows = [
        horizon if isinstance(horizon, int) else one.rows_in(horizon.total_seconds())
        for one in series.values()
    ]
    if max(rows) > MAX_HORIZON:
        raise InputError(f"--horizon is {max(rows):,} rows of this trace, over the limit of {MAX_HORIZON:,}")
    if sum(rows) > MAX_FORECASTS:
        raise InputError(
            f"{max(rows):,} rows of {len(rows):,} series are over the limit of {MAX_FORECASTS:,} forecasts; "
            "lower --horizon, or choose some with --series"
        )
    processes = min(len(os.sched_getaffinity(0)), len(series) // _SERIES_PER_PROCESS)
    with executor(scheduler, processes) as pool, progress("Forecasting", "series") as show:
        workers = Workers(series.values(), pool)
        with one_blas_thread():
            return dict(zip(series, workers.starmap(forecast_rows, zip(rows), progress=show), strict=True))


def _as_json(forecasts: dict[str, SeriesForecast]) -> dict[str, object]:
    return {
        name: {
            "time": one.times.tolist(),
            "mean": one.mean.tolist(),
            "sd": one.sd.tolist(),
            "periods": one.periods,
            "outliers": one.outliers.tolist(),
        }
        for name, one in forecasts.items()
    }


@click.command()
@click.argument("path", metavar="TRACE", type=click.Path(path_type=Path))
@click.option(
    "--horizon",
    type=_horizon,
    metavar="N|DURATION",
    required=True,
    help="How far to forecast: a number of rows, or a time such as 6h, 1d or 3mo.",
)
@click.option("--series", "wanted", multiple=True, metavar="NAME", help="Only this series. May be repeated.")
@values_option
@scheduler_option
@plot_option
@json_option
def forecast(
    path: Path,
    horizon: int | timedelta,
    wanted: tuple[str, ...],
    values: str | None,
    scheduler: str | None,
    plot: Path | None,
    as_json: bool,
) -> None:
    """Forecast every series of a trace, with bands.

    TRACE is any file that replay reads. Daily, weekly and other cycles are found in the data.
    """
    from gpenergyd.cli.analysis.forecast_views import draw_forecasts, outlier_notes, print_forecasts

    check_plot(plot, path)
    trace = load_trace(path, values)
    outcomes = _forecast_all(_chosen(path, trace, wanted), horizon, scheduler)
    forecasts = {name: outcome for name, outcome in outcomes.items() if not isinstance(outcome, str)}
    skipped = {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, str)}
    reasons = [f"no forecast of {name}: {reason}" for name, reason in skipped.items()]
    if not forecasts:
        raise InputError(f"{path}: {reasons[0]}")
    for text in (*trace.notes, *outlier_notes(trace, forecasts), *reasons):
        note(text)
    if plot:
        draw_forecasts(plot, trace, forecasts)
    if as_json:
        print_json({"series": _as_json(forecasts), "skipped": skipped})
    else:
        print_forecasts(trace, forecasts)
