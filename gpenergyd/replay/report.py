"""A replay, of one host or a fleet, as one HTML page that needs no network and runs no script."""

from collections.abc import Mapping, Sequence

import jinja2
import numpy as np

from gpenergyd.gp.scores import BAND_SDS
from gpenergyd.model.text import printable
from gpenergyd.replay import chart, wording
from gpenergyd.replay.advice import Recommendation, recommend
from gpenergyd.replay.fleet import Fleet
from gpenergyd.replay.result import FLEET_CAVEAT, OURS, Replay

_COLUMNS = 900  # the width of the large charts: about one column for each pixel
_THUMBNAIL_COLUMNS = 240  # the width of the small chart beside each rule
_CLOSE_UP_ROWS = 180  # few enough to tell single ticks apart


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
        "full": drawn.marks(chart.is_full(replay, replay.active)[rows]),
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


def _render(template: str, **values: object) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("gpenergyd.replay", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters.update(printable=printable, number=format)
    templates.globals.update(geometry=chart, wording=wording)
    return templates.get_template(template).render(values)


def render_report(
    replay: Replay,
    title: str,
    notes: Sequence[str],
    extras: Mapping[str, Sequence[str]],
    advice: Recommendation | None = None,
) -> str:
    """One host's page. `notes` tell how the trace was read and run, and `extras` are more sections."""
    return _render(
        "report.html",
        title=title,
        advice=advice or recommend(replay),
        notes=notes,
        replay=replay,
        our_name=OURS,
        whole=_timeline(replay, slice(None), replay.cpus),
        close_up=_close_up(replay),
        thumbnails=[chart.thumbnail(replay, each.active, _THUMBNAIL_COLUMNS) for each in replay.outcomes],
        extras=extras,
    )


def render_fleet(fleet: Fleet, title: str, notes: Sequence[str]) -> str:
    advice = fleet.recommendation
    return _render("fleet.html", title=title, advice=advice, notes=notes, fleet=fleet, caveat=FLEET_CAVEAT)
