"""The JSON of `aws cloudwatch get-metric-statistics` and `get-metric-data`."""

import numpy as np
from msgspec import Struct

from gpenergyd.formats.damage import Damage
from gpenergyd.formats.dates import parse_times
from gpenergyd.formats.files import FormatError
from gpenergyd.formats.json_text import decode
from gpenergyd.formats.readings import pivot
from gpenergyd.model.trace import Trace


class _Result(Struct, rename="pascal"):
    id: str
    timestamps: list[str | float]
    values: list[object]
    label: str = ""


class _Reply(Struct, rename="pascal"):
    label: str = "value"
    datapoints: list[dict[str, object]] = []
    metric_data_results: list[_Result] = []
    next_token: str | None = None


def _points(reply: _Reply) -> list[tuple[str, object, object]]:
    """The series, time and value of each point. A series is named by its label, if that tells it apart."""
    results, points = reply.metric_data_results, list[tuple[str, object, object]]()
    labelled = len({one.label for one in results if one.label}) == len({one.id for one in results})
    for one in results:
        name = one.label if labelled else one.id
        points += [(name, *point) for point in zip(one.timestamps, one.values, strict=False)]
    for point in reply.datapoints:
        time, _, extended = (
            point.pop("Timestamp", ""),
            point.pop("Unit", ""),
            point.pop("ExtendedStatistics", 0),
        )
        point |= extended if isinstance(extended, dict) else {}
        points += [(name if len(point) > 1 else reply.label, time, value) for name, value in point.items()]
    return points


def parse_cloudwatch(content: memoryview) -> Trace:
    reply, damage = decode(content, _Reply), Damage("point")
    if not (points := _points(reply)):
        raise FormatError("the CloudWatch query matched nothing")
    labels, stamps, cells = zip(*points, strict=True)
    names, columns = np.unique(labels, return_inverse=True)
    seconds = parse_times(list(map(str, stamps))).seconds
    values = np.array([cell if isinstance(cell, int | float) else np.nan for cell in cells], float)
    sound = ~np.isnan(seconds + values)
    damage.add(1 + np.flatnonzero(~sound), "not a time and a number")
    notes = damage.notes(sound.sum()) + ("the reply is one page of several",) * bool(reply.next_token)
    times, table = pivot(seconds[sound], columns[sound], values[sound], len(names))
    return Trace(times, tuple(names.tolist()), table, dates=True, notes=notes)
