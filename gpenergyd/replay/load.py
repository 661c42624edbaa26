"""From a trace of any kind to the load on one machine's CPUs."""

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpenergyd.formats.files import FormatError, quoted
from gpenergyd.model.trace import Trace, cpu_number

_OVERSHOOT = 10.0
"""Monitors overshoot the range of 0 to 100% a little. Values further out are in some other unit."""
_COUNT_NAME = re.compile(
    r"request|count\b|hits|queries|tweets|arrivals|jobs|\b(?:req|rps|qps|tps)\b", re.IGNORECASE
)
_SCALING = "Give --peak 70 to make its largest value 70% of the machine, or --scale FACTOR"


@dataclass(frozen=True)
class TraceOptions:
    """The command-line options that say how to read a trace: which series, its unit and the CPU count."""

    cpus: int | None = None
    series: str | None = None
    scale: float | None = None
    peak: float | None = None


@dataclass(frozen=True)
class Load:
    times: NDArray[np.float64]
    utilization: NDArray[np.float64]
    """A row a time and a column a CPU, from 0 to 1 or NaN."""
    notes: tuple[str, ...]


def _listed(names: list[str] | tuple[str, ...]) -> str:
    return ", ".join(map(quoted, names[:6])) + (f" and {len(names) - 6} more" if len(names) > 6 else "")


def _named(trace: Trace, series: str) -> int:
    for spelling in (str, str.casefold):
        names = list(map(spelling, trace.names))
        if spelling(series) in names:
            return names.index(spelling(series))
    raise FormatError(f"no series is named {quoted(series)}; there are {_listed(trace.names)}")


def _columns(trace: Trace, options: TraceOptions) -> tuple[list[int], int]:
    """The columns to replay, which are one machine's CPUs or a single series, and the number of CPUs."""
    every = list(range(len(trace.names)))
    per_cpu = [i for i in every if cpu_number(trace.names[i]) is not None]
    if options.series is not None or len(every) == 1:
        column = 0 if options.series is None else _named(trace, options.series)
        cpus = options.cpus or (1 if column in per_cpu else trace.cpus)
        if not cpus:
            name = quoted(trace.names[column])
            raise FormatError(f"{name} is a whole machine's load; say how many CPUs it has with --cpus N")
        return [column], cpus
    if not per_cpu:
        if options.cpus != len(every):
            raise FormatError(
                f"holds {len(every)} series that are not named cpu0, cpu1 and so on: {_listed(trace.names)}. "
                f"Replay one with --series NAME --cpus N or, if they are one machine's CPUs, "
                f"give --cpus {len(every)}"
            )
        return every, len(every)
    # A CPU that was offline throughout is not ours to park.
    online = [i for i in per_cpu if not np.isnan(trace.values[:, i]).all()] or per_cpu
    if options.cpus not in (None, len(online), len(per_cpu)):
        raise FormatError(
            f"has a column for each of {len(online)} CPUs, so --cpus {options.cpus} does not fit it"
        )
    return online, len(online)


def _scaled(values: NDArray[np.float64], name: str, options: TraceOptions) -> NDArray[np.float64]:
    if options.peak is not None:
        largest = np.nanmax(values)
        return values * (options.peak / largest) if largest > 0 else values
    if options.scale is not None:
        return values * options.scale
    if values.shape[1] == 1 and _COUNT_NAME.search(name.replace("_", " ")) and not (values % 1 > 0).any():
        raise FormatError(f"{quoted(name)} seems to hold counts, not percent. {_SCALING}")
    return values


def _check_range(trace: Trace, columns: list[int], percent: NDArray[np.float64]) -> None:
    outside = (percent < -_OVERSHOOT / 10) | (percent > 100 + _OVERSHOOT)
    if outside.any():
        row, column = np.unravel_index(outside.argmax(), outside.shape)
        value, name = percent[row, column], quoted(trace.names[columns[column]])
        line = None if trace.lines is None else int(trace.lines[row])
        advice = f". {_SCALING}" if value > 0 else ""
        raise FormatError(f"{name} is {value:g}, which is not a percentage from 0 to 100{advice}", line)


def machine_load(trace: Trace, options: TraceOptions) -> Load:
    """The trace as one machine's utilization. Raises FormatError, naming the option that would help."""
    columns, cpus = _columns(trace, options)
    values = trace.values[:, columns]
    if np.isnan(values).all():
        raise FormatError(f"no values in {_listed([trace.names[i] for i in columns])}")
    percent = _scaled(values, trace.names[columns[0]], options)
    _check_range(trace, columns, percent)
    unused = sorted(set(range(len(trace.names))) - set(columns)) if options.series is None else []
    clipped = np.count_nonzero((percent < 0) | (percent > 100))
    notes = list(trace.notes)
    if unused:
        notes.append(f"left out, as empty or not a CPU: {_listed([trace.names[i] for i in unused])}")
    if clipped:
        notes.append(f"values a little outside 0 to 100% are clipped: {clipped:,}")
    if 0 < np.nanmax(percent) <= 1 and not trace.cpus:
        notes.append("no value is above 1%; if these are shares from 0 to 1, give --scale 100")
    return Load(trace.times, np.broadcast_to(percent.clip(0, 100) / 100, (len(percent), cpus)), tuple(notes))
