"""One frame of `gpenergyctl top`, fitted to the terminal."""

import math
import textwrap
import time
from collections.abc import Sequence

from rich.text import Text

from gpenergyd.cli.states import COLOURS, band, demand_line, headline, sleep_line
from gpenergyd.cli.top.core_map import core_map
from gpenergyd.model.status import Decision, Moment, Status
from gpenergyd.model.text import printable

_MIN_CHART, _MAX_CHART = 4, 11
"""The chart's height in lines, with its caption. Fewer show no shape, and more crowd out the decisions."""
_MIN_DECISIONS = 3
"""The lines that the chart leaves to the latest decisions: their heading and two of them."""
_MAX_SENTENCES = 5
"""The most lines of reasons and notes, so that they cannot push the cores off the screen."""
_OTHER_LINES = 16
"""The lines kept for all but the cores. It is fixed, so that their layout does not change with each note."""
_AXIS_WIDTH = 6
"""The characters of the chart's axis: four digits, a space and a tick."""


def draw(status: Status, width: int, height: int, *, stale_reason: str = "", keys: str = "") -> Text:
    """The frame, in which the cores get room first, then the chart, then the decisions.

    `stale_reason` says why the status is out of date, and `keys` is the hint in the top right corner.
    """
    head = _head(status, width, stale_reason, keys)
    room = height - len(head)
    cores = core_map(status.actual_cpus, width, max(height - _OTHER_LINES, min(room - 1, 4)))
    room -= len(cores) + 1
    chart_height = min(_MAX_CHART, room - 2 - min(len(status.decisions) + 1, max(_MIN_DECISIONS, room // 3)))
    chart = _chart(status, width, chart_height) if status.history and chart_height >= _MIN_CHART else []
    decisions = _decisions(status.decisions, room - len(chart) - bool(chart) - 1)
    lines = list(head)
    for part in filter(None, (cores, chart, decisions)):
        lines += [Text(), *part]
    for line in lines:
        line.truncate(width, overflow="ellipsis")
        line.rstrip()
    return Text("\n", no_wrap=True).join(lines[:height])


def _head(status: Status, width: int, stale_reason: str, keys: str) -> list[Text]:
    title = Text(headline(status), "bold")
    if len(title) + len(keys) < width:
        title.append(keys.rjust(width - len(title)), "not bold dim")
    sentences = [(status.reason, ""), *((note, "yellow") for note in status.notes)]
    if stale_reason:
        sentences = [(f"Out of date; trying again. {stale_reason}", "bold red")]
    lines = [
        Text(line, style)
        for text, style in sentences
        for line in textwrap.wrap(printable(text), max(width, 1))
    ]
    if len(lines) > _MAX_SENTENCES:
        lines[_MAX_SENTENCES - 1 :] = [Text("… gpenergyctl status tells the rest", "yellow")]
    return [title, Text(demand_line(status)), Text(sleep_line(status)), *lines]


def _chart(status: Status, width: int, height: int) -> list[Text]:
    """Demand against the band that was forecast for it, a column a tick."""
    moments = status.history[-max(1, width - _AXIS_WIDTH) :]
    bands = [band(moment.forecast, moment.forecast_sd, len(status.cpus)) for moment in moments]
    # An earlier, larger active set may run off the top, or it would flatten all the rest.
    top = math.ceil(
        max(1, moments[-1].active, *(moment.demand for moment in moments), *(high for _, high in bands))
    )
    rows = height - 1
    columns = [_column(moment, limits, top, rows) for moment, limits in zip(moments, bands, strict=True)]
    caption = Text.assemble(
        (f"CPUs over {max(0, moments[-1].time - moments[0].time):.0f} s", "bold"),
        "   ● demand   ",
        ("░", "cyan"),
        " forecast's 95% band   ",
        ("─", COLOURS["active"]),
        " needed" if status.mode == "observing" else " active",
    )
    labels = {rows - 1: f"{top} ┤", 0: "0 ┤"}
    return [
        caption,
        *(
            Text.assemble(
                (labels.get(row, "│").rjust(_AXIS_WIDTH), "dim"), *(column[row] for column in columns)
            )
            for row in reversed(range(rows))
        ),
    ]


def _column(moment: Moment, limits: tuple[float, float], top: int, rows: int) -> list[tuple[str, str]]:
    """One tick's column of the chart: characters with their styles, from the bottom up."""
    low, high, active, demand = (
        round(cpus / top * (rows - 1)) for cpus in (*limits, moment.active, moment.demand)
    )
    marks = dict.fromkeys(range(low, high + 1), ("░", "cyan"))
    marks[active] = "─", COLOURS["active"]
    marks[demand] = "●", ""
    return [marks.get(row, (" ", "")) for row in range(rows)]


def _decisions(decisions: Sequence[Decision], height: int) -> list[Text]:
    if height < 2 or not decisions:
        return []
    return [
        Text("decided  active parked offline  why", "bold"),
        *(
            Text(
                f"{time.strftime('%H:%M:%S', time.localtime(decision.time))} {decision.active:6} "
                f"{decision.parked:6} {decision.offline:7}  {printable(decision.reason)}"
            )
            for decision in reversed(decisions[-(height - 1) :])
        ),
    ]
