"""A replay as one HTML page that needs no network and runs no script."""

from collections.abc import Mapping, Sequence
from html import escape
from importlib.resources import files
from string import Template

import numpy as np
from numpy.typing import NDArray

from gpenergyd.model.text import printable
from gpenergyd.replay.chart import Chart, calendar, duration, usual_step
from gpenergyd.replay.result import CAVEAT, OURS, Outcome, Replay

MEANINGS = {
    "parked": "CPU time not active",
    "waste": "CPU time active beyond the oracle's",
    "blocking": "work that the rule made wait",
}

_COLUMNS = 900
_THUMBNAIL_COLUMNS = 240
_CLOSE_UP_ROWS = 180
_BAND_SDS = 1.96


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def describe_trace(replay: Replay) -> str:
    apart = f", {duration(usual_step(replay.times))} apart," if len(replay.times) > 1 else ""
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
    few = " The trace is too short to judge by." if len(replay.times) < 200 else ""
    return f"{scored}{few} {CAVEAT}"


def _text(text: str) -> str:
    return escape(printable(text))


def _is_full(replay: Replay, active: NDArray[np.int64]) -> NDArray[np.bool_]:
    return (replay.demand >= active) & (active < replay.cpus)


def _columns(rows: int) -> int:
    return rows if rows < 2 * _COLUMNS else _COLUMNS


def _timeline(replay: Replay, rows: slice, top: float) -> str:
    demand, active = replay.demand[rows], replay.active[rows].astype(float)
    mean, spread = replay.forecast[rows], _BAND_SDS * replay.forecast_sd[rows]
    chart = Chart(replay.times[rows], top, _columns(len(demand)))
    layers = (
        chart.band("active-area", np.zeros(len(active)), active),
        chart.band("forecast", mean - spread, mean + spread),
        chart.band("demand-range", demand, demand),
        chart.line("demand", demand),
        chart.line("active", active),
        chart.marks("full", _is_full(replay, replay.active)[rows]),
    )
    return chart.with_axes(chart.svg(layers, "Demand, its forecast and the active CPUs over time"))


def _close_up(replay: Replay) -> str:
    """The stretch around the tick at which demand ran furthest above its forecast."""
    if len(replay.times) < 2 * _CLOSE_UP_ROWS:
        return ""
    surprise = np.nan_to_num(replay.demand - replay.forecast)[replay.warm_up :]
    centre = replay.warm_up + int(surprise.argmax())
    start = min(max(0, centre - _CLOSE_UP_ROWS // 2), len(replay.times) - _CLOSE_UP_ROWS)
    rows = slice(start, start + _CLOSE_UP_ROWS)
    top = min(replay.cpus, 1 + np.fmax(replay.demand[rows], replay.active[rows]).max())
    when = calendar(replay.times[centre]) or f"row {centre + 1:,}"
    return (
        f"<section><h2>The largest surprise, tick by tick</h2><p>At {when}, demand was "
        f"{replay.demand[centre]:.3g} CPUs against a forecast of {replay.forecast[centre]:.3g}, with "
        f"{replay.active[centre]} active.</p>{_timeline(replay, rows, top)}</section>"
    )


def _bar(name: str, share: float, scale: float, over: bool) -> str:
    kind, sign = ("over", " ▲") if over else (name, "")
    return (
        f'<td class="{kind}">{share:z.1%}{sign}'
        f'<div class="bar"><div style="width:{max(0, share) / scale:.1%}"></div></div></td>'
    )


def _rule_row(replay: Replay, outcome: Outcome) -> str:
    chart, active = Chart(replay.times, replay.cpus, _THUMBNAIL_COLUMNS), outcome.active.astype(float)
    zero = np.zeros(len(active))
    layers = (
        chart.band("active-area", zero, active),
        chart.band("demand-range", zero, replay.demand),
        chart.line("active", active),
        chart.marks("full", _is_full(replay, outcome.active)),
    )
    bars = []
    for name in MEANINGS:
        share = getattr(outcome.scores, name)
        scale = max(0.1, *(getattr(other.scores, name) for other in replay.outcomes))
        bars.append(_bar(name, share, scale, name == "blocking" and share > replay.max_blocking))
    return (
        f'<tr class="{"ours" if outcome.name == OURS else "peer"}"><th scope="row">{_text(outcome.name)}'
        f"<small>{_text(outcome.description)}</small></th>{''.join(bars)}"
        f'<td class="thumbnail">{chart.svg(layers, f"Active CPUs under {_text(outcome.name)}")}</td></tr>'
    )


def _section(title: str, lines: Sequence[str]) -> str:
    paragraphs = "".join(f"<p>{_text(line)}</p>" for line in lines)
    return f"<section><h2>{title}</h2>{paragraphs}</section>" if lines else ""


def render_report(
    replay: Replay, title: str, notes: Sequence[str], extras: Mapping[str, Sequence[str]]
) -> str:
    """`notes` tell how the trace was read and run, and `extras` are further sections, by title."""
    ours, rows = replay.outcomes[0].scores, len(replay.times)
    start = calendar(replay.times[0])
    merged = (
        f"A column merges about {rows / _COLUMNS:,.0f} rows: lines are their means, and shading "
        "reaches their extremes. "
    )
    page = Template(files(__package__).joinpath("report.html").read_text(encoding="utf-8"))
    return page.substitute(
        title=_text(title),
        trace=describe_trace(replay) + (f". From {start}" if start else ""),
        parked=f"{ours.parked:z.1%}",
        parked_cpus=f"{ours.parked * replay.cpus:.1f} of {replay.cpus}",
        waste=f"{ours.waste:z.1%}",
        blocking=f"{ours.blocking:z.1%}",
        blocking_class="over" if ours.blocking > replay.max_blocking else "",
        max_blocking=f"{100 * replay.max_blocking:g}%",
        timeline=_timeline(replay, slice(None), replay.cpus),
        merged=merged if rows > _columns(rows) else "",
        forecast=describe_forecast(replay),
        close_up=_close_up(replay),
        headings="".join(
            f'<th scope="col">{name}<small>{text}</small></th>' for name, text in MEANINGS.items()
        ),
        rules="".join(_rule_row(replay, outcome) for outcome in replay.outcomes),
        scoring=_text(describe_scoring(replay)),
        extras="".join(_section(*extra) for extra in extras.items()),
        notes=_section("Notes", [f"{note[:1].upper()}{note[1:]}." for note in notes]),
    )
