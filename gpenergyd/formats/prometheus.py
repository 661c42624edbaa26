"""Answers to Prometheus range queries: node_cpu_seconds_total, its rates, or a utilization."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
from msgspec import Struct

from gpenergyd.formats.arrays import Floats, aligned
from gpenergyd.formats.files import FormatError, quoted
from gpenergyd.formats.json_text import decode, tabulate
from gpenergyd.formats.readings import busy_percent
from gpenergyd.model.trace import Trace

_Labels = dict[str, str]
_Column = tuple[_Labels, Floats]
_COUNTERS = ("node_cpu_seconds_total", "node_cpu")
_ADVICE = "query every mode instead: rate(node_cpu_seconds_total[1m])"
_FULL_SHARE = 1.1  # scrapes jitter, so the rate of one CPU can be a little over 1
_JITTERED = 0.02  # the share of rates that may be further over, after a scrape that came late


class _Series(Struct):
    metric: _Labels
    values: list[tuple[float, object]] = []


class _Data(Struct):
    result: list[_Series]


class _Answer(Struct):
    data: _Data | None = None
    error: str = "no data"
    warnings: list[str] = []


def _read(content: memoryview) -> tuple[list[_Labels], Floats, Floats, tuple[str, ...]]:
    """Each series' labels, the times, a column of values for each series, and notes."""
    decoded = decode(content, _Answer | list[_Series])  # promtool prints the result alone
    answer = decoded if isinstance(decoded, _Answer) else _Answer(_Data(decoded))
    if answer.data is None:
        raise FormatError(f"the Prometheus query failed: {quoted(answer.error)}")
    if not (series := [one for one in answer.data.result if one.values]):
        raise FormatError("the Prometheus query matched nothing, or was not asked of /api/v1/query_range")
    seconds, moved = aligned([np.array([time for time, _ in one.values]) for one in series])
    columns = np.arange(len(series)).repeat([len(one.values) for one in series])
    times, table, notes = tabulate(seconds, columns, [value for one in series for _, value in one.values])
    notes += (*moved, *(f"Prometheus warns: {quoted(warning)}" for warning in answer.warnings))
    return [one.metric for one in series], times, table, notes


def _rates(times: Floats, counters: Floats) -> Floats:
    """What the counters of one instance gain a second, between its scrapes."""
    rates, rows = np.full_like(counters, np.nan), np.flatnonzero(~np.isnan(counters).all(axis=1))
    # A query whose step is shorter than the scrapes' repeats each, so counters never move twice running.
    moves = 1 + np.flatnonzero((np.abs(np.diff(counters[rows], axis=0)) > 0).any(axis=1))
    rows = rows[moves] if len(moves) > 2 and np.diff(moves).min() > 1 else rows
    rates[rows[1:]] = np.diff(counters[rows], axis=0) / np.diff(times[rows])[:, None]
    # A counter starts again after a reboot. iowait may also step back a little, as proc(5) warns.
    return np.where(rates < -0.05, np.nan, rates.clip(0))


def _busy_percent(modes: dict[str, Floats]) -> Floats:
    """The utilization of one CPU or machine, from the rates of the modes that the query kept."""
    resting, stolen = modes.get("idle", 0.0) + modes.get("iowait", 0.0), modes.get("steal", 0.0)
    # The kernel counts a guest's time in user and nice as well.
    total = np.sum([rate for mode, rate in modes.items() if not mode.startswith("guest")], axis=0)
    if {"idle", "user", "system"} <= modes.keys():
        total = np.where(total > 0, total, np.nan)
        return busy_percent(100 * resting / total, 100 * stolen / total)
    if "idle" not in modes and not {"user", "system"} <= modes.keys():
        raise FormatError(f"mode {', '.join(modes)} alone does not tell how busy a CPU is; {_ADVICE}")
    share = resting if "idle" in modes else total - resting
    if np.mean(share > _FULL_SHARE) > _JITTERED:
        causes = "the query may sum CPUs, make percentages, or step out of time with the scrapes"
        raise FormatError(f"these modes gain more than a second a second: {causes}; {_ADVICE}")
    return busy_percent(100 * (share if "idle" in modes else 1 - share), 100 * stolen).clip(0, 100)


def _grouped(columns: list[_Column], label: str) -> list[tuple[_Labels, dict[str, Floats]]]:
    """The columns that differ only in this label, by its value."""
    groups = defaultdict[tuple[tuple[str, str], ...], dict[str, Floats]](dict)
    for labels, column in columns:
        groups[tuple(sorted(pair for pair in labels.items() if pair[0] != label))][labels[label]] = column
    return [(dict(key), group) for key, group in groups.items()]


def _named(columns: list[_Column]) -> tuple[dict[str, Floats], tuple[int, ...]]:
    """One machine's CPUs, or else series by the labels that tell them apart; and each machine's CPUs."""
    counts: tuple[int, ...] = ()
    if all(labels.get("cpu", "").removeprefix("cpu").isdecimal() for labels, _ in columns):
        if len(machines := _grouped(columns, "cpu")) == 1:
            cpus = {int(cpu.removeprefix("cpu")): column for cpu, column in machines[0][1].items()}
            return {f"cpu{cpu}": cpus[cpu] for cpu in sorted(cpus)}, (len(cpus),)
        counts = tuple(len(group) for _, group in machines)
        columns = [(key, np.ma.masked_invalid([*of.values()]).mean(0).filled(np.nan)) for key, of in machines]
    shared = set((first := columns[0][0]).items()).intersection(*(labels.items() for labels, _ in columns))
    lone = first.get("instance") or first.get("__name__") or "all"
    named = {",".join(value for _, value in sorted(key.items() - shared)) or lone: of for key, of in columns}
    return named, counts


def parse_prometheus(content: memoryview) -> Trace:
    series, times, values, notes = _read(content)
    name, *others = sorted({labels.get("__name__", "") for labels in series})
    if others:
        raise FormatError(f"holds both {quoted(name)} and {quoted(others[0])}; query one metric")
    modes = {labels.get("mode") for labels in series}
    # Under another name or none, counters are known by being large and seldom falling.
    rising = (np.fmin.reduce(values) > 110).any() and (values[1:] < values[:-1]).sum() < values[1:].size / 50
    counters = name in _COUNTERS or (rising and (None not in modes or (not name and "cpu" in series[0])))
    if (counters and None in modes) or (name.endswith("_total") and not counters):
        raise FormatError("holds a counter, and not of CPU seconds by mode; query its rate()")
    instances = np.array([labels.get("instance", "") for labels in series])
    for instance in set(instances) if counters else ():
        values[:, instances == instance] = _rates(times, values[:, instances == instance])
    # 1 - rate(...) and 100 - 100 * rate(...) keep the label "idle" on what are busy values.
    unclear = not counters and (modes == {"idle"} or ("cpu" in name and "idle" in name))
    over = values > (_FULL_SHARE if None in modes or "cpu" not in series[0] else 2)
    as_given = None in modes or (unclear and ("cpu" in series[0] or over.mean() <= _JITTERED))
    if as_given and ("cpu" in name or not name or None not in modes):
        # A lone value that is no percentage either is a mistake, and tells nothing of the unit.
        shares = over.mean() <= _JITTERED and not (values[over] <= 110).any()
        values *= 100 if shares else 1
        unit = "shares from 0 to 1" if shares else "percent"
        notes += (f"the query does not tell its unit, so values are taken as {unit}",)
    columns = list(zip(series, values.T, strict=True))
    columns = columns if as_given else [(key, _busy_percent(of)) for key, of in _grouped(columns, "mode")]
    named, sizes = _named(columns)
    percent, cpus = np.column_stack(list(named.values())), sizes[0] if len(set(sizes)) == 1 else None
    if not (known := ~np.isnan(percent).all(axis=1)).any():
        raise FormatError("too few samples to work out a utilization")
    trace = Trace(times[known], tuple(named), percent[known], True, cpus, sizes, (name,), notes=notes)
    return replace(trace, meaning="idle or busy" if unclear else None if as_given else "busy")
