"""Answers to Prometheus range queries: node_cpu_seconds_total, its rates, or a utilization."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np
from msgspec import Raw, Struct
from numpy.typing import NDArray

from gpenergyd.formats.files import FormatError, quoted
from gpenergyd.formats.json_text import decode
from gpenergyd.formats.readings import busy_percent, pivot
from gpenergyd.model.trace import Trace

Floats = NDArray[np.float64]
Labels = tuple[tuple[str, str], ...]

_COUNTERS = ("node_cpu_seconds_total", "node_cpu")
_RESTING = ("idle", "iowait")
# The kernel counts these in user and nice as well.
_COUNTED_TWICE = ("guest", "guest_nice")
_ADVICE = "query every mode instead: rate(node_cpu_seconds_total[1m])"
_FULL_SHARE = 1.1
"""Scrapes jitter, so the rate of one CPU can be a little over 1."""
_JITTERED = 0.02
"""The share of rates that may be further over, after a scrape that came late."""


class _Series(Struct):
    metric: dict[str, str]
    values: list[tuple[float, float]]


class _Data(Struct, rename="camel"):
    result_type: str
    result: Raw


class _Answer(Struct):
    data: _Data | None = None
    error: str = "no data"


def _series(content: memoryview) -> list[_Series]:
    # promtool prints the result alone.
    if not bytes(content[:1000]).lstrip().startswith(b"["):
        answer = decode(content, _Answer)
        if answer.data is None:
            raise FormatError(f"the Prometheus query failed: {quoted(answer.error)}")
        if answer.data.result_type != "matrix":
            raise FormatError("the answer to an instant query; ask /api/v1/query_range instead")
        content = memoryview(answer.data.result)
    series = [one for one in decode(content, list[_Series]) if one.values]
    if not series:
        raise FormatError("the Prometheus query matched nothing")
    return series


def _on_one_grid(series: Sequence[_Series]) -> tuple[Floats, Floats]:
    points = np.fromiter(chain.from_iterable(chain.from_iterable(one.values for one in series)), float)
    if not np.isfinite(points[::2]).all():
        raise FormatError("a sample's time is not a number")
    columns = np.repeat(np.arange(len(series)), [len(one.values) for one in series])
    return pivot(points[::2], columns, np.where(np.isinf(points[1::2]), np.nan, points[1::2]), len(series))


def _counts_seconds(series: Sequence[_Series], values: Floats) -> bool:
    """Whether the values are counters. Where a query dropped the name, those are large and seldom fall."""
    name, *others = sorted({one.metric.get("__name__", "") for one in series})
    if others:
        raise FormatError(f"holds both {quoted(name)} and {quoted(others[0])}; query one metric")
    if name.endswith("_total") and name not in _COUNTERS:
        raise FormatError(f"{quoted(name)} is a counter; query its rate()")
    by_cpu = not name and bool({"cpu", "mode"} & series[0].metric.keys())
    falls = (np.diff(values, axis=0) < 0).mean() if len(values) > 1 else 1
    return name in _COUNTERS or bool(by_cpu and (values > 110).any() and falls < 0.02)


def _rates(series: Sequence[_Series], times: Floats, counters: Floats) -> Floats:
    """What each counter gains a second, between the scrapes of its own instance."""
    rates, instances = (
        np.full_like(counters, np.nan),
        np.array([one.metric.get("instance", "") for one in series]),
    )
    for instance in set(instances):
        own = counters[:, instances == instance]
        rows = np.flatnonzero(~np.isnan(own).all(axis=1))
        # A query whose step is shorter than the scrapes' repeats each, so counters never move twice running.
        moves = 1 + np.flatnonzero((np.abs(np.diff(own[rows], axis=0)) > 0).any(axis=1))
        rows = rows[moves] if len(moves) > 2 and np.diff(moves).min() > 1 else rows
        rates[np.ix_(rows[1:], instances == instance)] = (
            np.diff(own[rows], axis=0) / np.diff(times[rows])[:, None]
        )
    # A counter starts again after a reboot. iowait may also step back a little, as proc(5) warns.
    return np.where(rates < -0.05, np.nan, rates.clip(0))


def _busy_percent(modes: Mapping[str, Floats]) -> Floats:
    """The utilization of one CPU or machine, from the rates of the modes that the query kept."""
    zero = np.zeros(len(next(iter(modes.values()))))
    resting = sum((modes[mode] for mode in _RESTING if mode in modes), zero)
    total = sum((rate for mode, rate in modes.items() if mode not in _COUNTED_TWICE), zero)
    stolen = modes.get("steal", zero)
    if {"idle", "user", "system"} <= modes.keys():
        total = np.where(total > 0, total, np.nan)
        return busy_percent(100 * resting / total, 100 * stolen / total)
    if "idle" not in modes and not {"user", "system"} <= modes.keys():
        raise FormatError(f"mode {', '.join(modes)} alone does not tell how busy a CPU is; {_ADVICE}")
    share = resting if "idle" in modes else total - resting
    if (share > _FULL_SHARE).mean() > _JITTERED:
        raise FormatError(
            "these modes gain more than a second a second, so their meaning is unclear: the query may sum "
            f"CPUs, make percentages, or step out of time with the scrapes; {_ADVICE}"
        )
    return busy_percent(100 * (share if "idle" in modes else 1 - share), 100 * stolen).clip(0, 100)


def _utilization(series: Sequence[_Series], rates: Floats) -> dict[Labels, Floats]:
    """The modes of each CPU or machine, combined."""
    groups: dict[Labels, dict[str, Floats]] = defaultdict(dict)
    for one, column in zip(series, rates.T, strict=True):
        labels = tuple(sorted(pair for pair in one.metric.items() if pair[0] != "mode"))
        groups[labels][one.metric["mode"]] = column
    return {labels: _busy_percent(modes) for labels, modes in groups.items()}


def _as_given(series: Sequence[_Series], values: Floats) -> tuple[dict[Labels, Floats], tuple[str, ...]]:
    rates = "mode" in series[0].metric
    name = "cpu" if rates else series[0].metric.get("__name__", "cpu")
    shares = "cpu" in name and not (values > (2 if rates else _FULL_SHARE)).any()
    labels = (tuple(sorted(one.metric.items())) for one in series)
    unit = "shares from 0 to 1" if shares else "percent"
    notes = (f"the query does not tell its unit, so values are taken as {unit}",) if "cpu" in name else ()
    return dict(zip(labels, values.T * (100 if shares else 1), strict=True)), notes


def _names(keys: Sequence[Labels]) -> list[str]:
    """A name for each series, made of the labels that tell it from the others."""
    shared = set(keys[0]).intersection(*keys)
    lone = dict(keys[0]).get("instance") or dict(keys[0]).get("__name__") or "all"
    return [",".join(value for name, value in key if (name, value) not in shared) or lone for key in keys]


def _by_machine(columns: Mapping[Labels, Floats]) -> tuple[dict[str, Floats], int | None]:
    """One machine's CPUs, or the mean of each of several machines; and the CPUs that a machine has."""
    machines: dict[Labels, dict[int, Floats]] = defaultdict(dict)
    for labels, column in columns.items():
        cpu = dict(labels).get("cpu", "").removeprefix("cpu")
        if not cpu.isdecimal():
            return dict(zip(_names(list(columns)), columns.values(), strict=True)), None
        machines[tuple(pair for pair in labels if pair[0] != "cpu")][int(cpu)] = column
    counts = {len(cpus) for cpus in machines.values()}
    if len(machines) == 1:
        (cpus,) = machines.values()
        return {f"cpu{cpu}": cpus[cpu] for cpu in sorted(cpus)}, len(cpus)
    means = (
        np.ma.masked_invalid(list(cpus.values())).mean(axis=0).filled(np.nan) for cpus in machines.values()
    )
    return dict(zip(_names(list(machines)), means, strict=True)), counts.pop() if len(counts) == 1 else None


def parse_prometheus(content: memoryview) -> Trace:
    series = _series(content)
    times, values = _on_one_grid(series)
    counters = _counts_seconds(series, values)
    modes, name = {one.metric.get("mode") for one in series}, series[0].metric.get("__name__", "")
    # 1 - rate(...) and 100 - 100 * rate(...) keep the label "idle" on what are busy values.
    unclear = not counters and (modes == {"idle"} or ("cpu" in name and "idle" in name))
    summed = "cpu" not in series[0].metric and (values > _FULL_SHARE).mean() > _JITTERED
    if as_given := None in modes or (unclear and not summed):
        if counters:
            raise FormatError("counters of CPU seconds without a mode label; keep it in the query")
        columns, notes = _as_given(series, values)
    else:
        columns, notes = _utilization(series, _rates(series, times, values) if counters else values), ()
    named, cpus = _by_machine(columns)
    percent = np.column_stack(list(named.values()))
    known = ~np.isnan(percent).all(axis=1)
    if not known.any():
        raise FormatError("too few samples to work out a utilization")
    return Trace(
        times[known],
        tuple(named),
        percent[known],
        dates=True,
        cpus=cpus,
        notes=notes,
        meaning="idle or busy" if unclear else None if as_given else "busy",
    )
