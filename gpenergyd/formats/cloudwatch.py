"""The JSON of `aws cloudwatch get-metric-statistics` and `get-metric-data`."""

from itertools import zip_longest
from typing import Any

from msgspec import Struct

from gpenergyd.formats.arrays import coded
from gpenergyd.formats.dates import parse_times
from gpenergyd.formats.files import FormatError
from gpenergyd.formats.json_text import decode, tabulate
from gpenergyd.model.trace import Trace


class _Result(Struct, rename="pascal"):
    id: str
    timestamps: list[object]
    values: list[object]
    label: str = ""
    status_code: str = "Complete"


class _Reply(Struct, rename="pascal"):
    label: str = "Average"
    datapoints: list[dict[str, object]] = []
    metric_data_results: list[_Result] = []


def parse_cloudwatch(content: memoryview) -> Trace:
    reply: _Reply = decode(content, _Reply)
    results, points = reply.metric_data_results, list[tuple[str, Any, Any]]()
    labelled = len({one.label for one in results if one.label}) == len({one.id for one in results})
    for one in results:
        name = one.label if labelled else one.id
        points += [(name, *point) for point in zip_longest(one.timestamps, one.values)]
    for point in reply.datapoints:
        point |= more if isinstance(more := point.pop("ExtendedStatistics", None), dict) else {}
        statistics = sorted(point.keys() - {"Timestamp", "Unit"})
        points += [(name, point.get("Timestamp"), point[name]) for name in statistics]
    if not points:
        raise FormatError("the CloudWatch query matched nothing")
    labels, stamps, cells = zip(*points, strict=True)
    names, series = coded(labels)
    times, table, notes = tabulate(parse_times(map(str, stamps)).seconds, series, cells)
    # A series may come in several pages, of which only the last is complete.
    if {one.id for one in results} != {one.id for one in results if one.status_code == "Complete"}:
        notes += ("CloudWatch says that the reply is not complete",)
    names = [reply.label] if names == ["Average"] else names
    return Trace(times, tuple(names), table, dates=True, measures=(reply.label,), notes=notes)
