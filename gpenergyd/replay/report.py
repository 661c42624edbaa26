"""A replay as one HTML page that needs no network and runs no script."""

from collections.abc import Mapping, Sequence

import jinja2
import numpy as np
from numpy.typing import NDArray

from gpenergyd.gp.model import median_step
from gpenergyd.gp.scores import BAND_SDS
from gpenergyd.model.text import printable
from gpenergyd.replay import chart
from gpenergyd.replay.result import CAVEAT, OURS, Replay

MEANINGS = {
    "parked": "CPU time not active",
    "waste": "CPU time active beyond the oracle's",
    "blocking": "work that the rule made wait",
}

_COLUMNS = 900  # the width of the large charts: about one column for each pixel
_THUMBNAIL_COLUMNS = 240  # the width of the small chart beside each rule
_CLOSE_UP_ROWS = 180  # few enough to tell single ticks apart
_FEW_ROWS = 200  # in a shorter trace, one burst decides the scores


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def describe_trace(replay: Replay) -> str:
    apart = f", {chart.duration(median_step(replay.times))} apart," if len(replay.times) > 1 else ""
    return (
        f"{_counted(len(replay.times), 'row')}{apart} on {_counted(replay.cpus, 'CPU')}; "
        f"demand averages {np.nanmean(replay.demand):.3g} CPUs and peaks at {np.nanmax(replay.demand):.3g}"
    )


def describe_forecast(replay: Replay) -> str:
    accuracy = replay.accuracy
    if np.isnan(accuracy.rmse + accuracy.last_value_rmse):
        return "There are too few rows to judge the forecast."
    ours, last_value = round(accuracy.rmse, 6), round(accuracy.last_value_rmse, 6)
    return (
        f"The forecast of demand is off by {ours:.3g} CPUs (RMSE), and repeating the last value by "
        f"{last_value:.3g}. Its 95% band holds {accuracy.coverage:.1%} of the rows."
    )


def describe_scoring(replay: Replay) -> str:
    scored = f"Scores leave out the first {_counted(replay.warm_up, 'row')}."
    few = " The trace is too short to judge by." if len(replay.times) < _FEW_ROWS else ""
    return f"{scored}{few} {CAVEAT}"


def _is_full(replay: Replay, active: NDArray[np.int64]) -> NDArray[np.bool_]:
    return (replay.demand >= active) & (active < replay.cpus)


def _timeline(replay: Replay, rows: slice, top: float) -> tuple[chart.Chart, dict[str, str]]:
    """A chart of some rows, and its paths by their CSS class."""
    demand, active = replay.demand[rows], replay.active[rows].astype(float)
    mean, spread = replay.forecast[rows], BAND_SDS * replay.forecast_sd[rows]
    drawn = chart.Chart(replay.times[rows], top, len(demand) if len(demand) < 2 * _COLUMNS else _COLUMNS)
    return drawn, {
        "active-area": drawn.band(0 * active, active),
        "forecast": drawn.band(mean - spread, mean + spread),
        "demand-range": drawn.band(demand, demand),
        "demand": drawn.line(demand),
        "active": drawn.line(active),
        "full": drawn.marks(_is_full(replay, replay.active)[rows]),
    }


def _thumbnail(replay: Replay, active: NDArray[np.int64]) -> tuple[chart.Chart, dict[str, str]]:
    """A small chart of one rule's active CPUs over the demand, and its paths by their CSS class."""
    drawn, zero = chart.Chart(replay.times, replay.cpus, _THUMBNAIL_COLUMNS), np.zeros(len(active))
    return drawn, {
        "active-area": drawn.band(zero, zero + active),
        "demand-range": drawn.band(zero, replay.demand),
        "active": drawn.line(zero + active),
        "full": drawn.marks(_is_full(replay, active)),
    }


def _close_up(replay: Replay) -> dict[str, object] | None:
    """The row at which demand ran furthest above its forecast, and a timeline around it."""
    if len(replay.times) < 2 * _CLOSE_UP_ROWS:
        return None
    row = replay.warm_up + int(np.nan_to_num(replay.demand - replay.forecast)[replay.warm_up :].argmax())
    start = min(max(0, row - _CLOSE_UP_ROWS // 2), len(replay.times) - _CLOSE_UP_ROWS)
    rows = slice(start, start + _CLOSE_UP_ROWS)
    top = min(replay.cpus, 1 + np.fmax(replay.demand[rows], replay.active[rows]).max())
    when = chart.calendar(replay.times[row]) or f"row {row + 1:,}"
    return {"row": row, "when": when, "timeline": _timeline(replay, rows, top)}


def render_report(
    replay: Replay, title: str, notes: Sequence[str], extras: Mapping[str, Sequence[str]]
) -> str:
    """The page's HTML. `notes` tell how the trace was read and run, and `extras` are more sections."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("gpenergyd.replay", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters.update(printable=printable, number=format)
    return templates.get_template("report.html").render(
        title=title,
        replay=replay,
        geometry=chart,
        our_name=OURS,
        meanings=MEANINGS,
        trace=describe_trace(replay),
        forecast=describe_forecast(replay),
        scoring=describe_scoring(replay),
        whole=_timeline(replay, slice(None), replay.cpus),
        close_up=_close_up(replay),
        thumbnails=[_thumbnail(replay, outcome.active) for outcome in replay.outcomes],
        sections={**extras, "Notes": [f"{note[:1].upper()}{note[1:]}." for note in notes]},
    )
