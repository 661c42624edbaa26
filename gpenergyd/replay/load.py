"""From a host's series, in whatever unit, to its demand in CPUs."""

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpenergyd.formats.files import FormatError, quoted
from gpenergyd.model.trace import Trace, cpu_number
from gpenergyd.replay.hosts import Host, listed
from gpenergyd.replay.run import total_demand

_PERCENT = (-1, 110)
"""Monitors overshoot 0 to 100% a little. Values further out are damaged, or in some other unit."""
_FEW_ROWS, _FEW_SHARE = 3, 0.01
"""So few rows outside that range are damage. More could be the peaks of a series in another unit."""
_COUNT_NAME = re.compile(
    r"request|count\b|hits|queries|tweets|arrivals|jobs|\b(?:req|rps|qps|tps)\b", re.IGNORECASE
)
_SCALING = "Give --peak 70 to make its largest value 70% of the machine, or --scale FACTOR"


@dataclass(frozen=True)
class Load:
    cpus: int
    times: NDArray[np.float64]
    demand: NDArray[np.float64]
    """In CPUs, or NaN."""
    notes: tuple[str, ...]


def _online(trace: Trace, host: Host) -> list[int]:
    """A CPU that was offline throughout is not ours to park."""
    return [column for column in host.columns if not np.isnan(trace.values[:, column]).all()]


def told_cpus(trace: Trace, host: Host) -> int | None:
    """How many CPUs the host has, where the file tells."""
    if host.per_cpu:
        return len(_online(trace, host))
    if cpu_number(host.name) is not None:
        return 1
    return trace.sizes[host.columns[0]] if trace.sizes else trace.cpus


def _scaled(
    values: NDArray[np.float64], name: str, scale: float | None, peak: float | None
) -> NDArray[np.float64]:
    if peak is not None:
        largest = np.nanmax(values)
        return values * (peak / largest) if largest > 0 else values
    if scale is not None:
        return values * scale
    if values.shape[1] == 1 and _COUNT_NAME.search(name.replace("_", " ")) and not (values % 1 > 0).any():
        raise FormatError(f"{quoted(name)} seems to hold counts, not percent. {_SCALING}")
    return values


def _damage(
    trace: Trace, columns: list[int], percent: NDArray[np.float64], sure_of_unit: bool
) -> tuple[NDArray[np.bool_], list[str]]:
    """The rows with a value that is no percentage, and a note. Refuses so many that the unit is in doubt."""
    outside = (percent < _PERCENT[0]) | (percent > _PERCENT[1])
    damaged = np.asarray(outside.any(axis=1))
    if not (count := int(damaged.sum())):
        return damaged, []
    row, column = np.unravel_index(outside.argmax(), outside.shape)
    cause = f"{quoted(trace.names[columns[column]])} is {percent[row, column]:g}"
    cause += ", which is not a percentage from 0 to 100"
    line = None if trace.lines is None else int(trace.lines[row])
    rows = np.count_nonzero(~np.isnan(percent).all(axis=1))
    if 2 * count >= rows:
        raise FormatError(f"{cause}. {_SCALING}" if percent[row, column] > 0 else cause, line)
    if not sure_of_unit and count > max(_FEW_ROWS, _FEW_SHARE * rows):
        raise FormatError(
            f"{cause}, nor are {count - 1:,} more. {_SCALING}; --scale 1 leaves them out as damaged", line
        )
    place = f"line {line}" if line else f"row {row + 1}"
    return damaged, [f"left out as damaged: {place} ({cause})" + f", and {count - 1:,} more" * (count > 1)]


def host_load(
    trace: Trace, host: Host, cpus: int | None, scale: float | None = None, peak: float | None = None
) -> Load:
    """The load on a host of `cpus` CPUs. Raises FormatError, naming the option that would help."""
    if not (columns := _online(trace, host)):
        raise FormatError(f"no values in {listed([trace.names[i] for i in host.columns])}")
    if not cpus:
        raise FormatError("the load is a whole machine's; say how many CPUs it has with --cpus N")
    if host.per_cpu and cpus not in (len(columns), len(host.columns)):
        raise FormatError(f"has a column for each of {len(columns)} CPUs, so --cpus {cpus} does not fit it")
    percent = _scaled(trace.values[:, columns], trace.names[columns[0]], scale, peak)
    damaged, notes = _damage(trace, columns, percent, sure_of_unit=bool(scale or trace.meaning == "busy"))
    percent[damaged] = np.nan
    if offline := [trace.names[i] for i in host.columns if i not in columns]:
        notes.append(f"left out, as empty: {listed(offline)}")
    if clipped := np.count_nonzero((percent < 0) | (percent > 100)):
        notes.append(f"values a little outside 0 to 100% are clipped: {clipped:,}")
    if 0 < np.nanmax(percent) <= 1 and not (trace.cpus or scale or peak):
        notes.append("no value is above 1%; if these are shares from 0 to 1, give --scale 100")
    cpus = len(columns) if host.per_cpu else cpus
    demand = total_demand(percent / 100) * (cpus / len(columns))
    return Load(cpus, trace.times, demand, (*trace.notes, *host.notes, *notes))
