"""The status as Prometheus metrics. Labels hold only numbers and fixed words, never anyone's text."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import generate_latest

from gpenergyd.model.history import Counters
from gpenergyd.model.status import CpuState, Mode, Status

_STATES: tuple[CpuState, ...] = get_args(CpuState)


def exposition(status: Status, counters: Counters, tick_time: float) -> bytes:
    """The text format. `tick_time` is when the status was made, in Unix seconds."""
    return generate_latest(_Snapshot(status, counters, tick_time))


@dataclass(frozen=True)
class _Snapshot:
    status: Status
    counters: Counters
    tick_time: float

    def collect(self) -> Iterator[Metric]:
        yield from _machine(self.status, self.tick_time)
        yield from _cpus(self.status)


def _machine(status: Status, tick_time: float) -> Iterator[Metric]:
    gauges = [
        ("demand_cpus", "Work offered, in CPUs.", status.demand),
        ("forecast_cpus", "Demand forecast for the next tick, in CPUs.", status.forecast),
        ("forecast_sd_cpus", "Standard deviation of that forecast.", status.forecast_sd),
        ("blocking_ratio", "Share of work expected to find every active CPU busy.", status.blocking),
        ("max_blocking_ratio", "The setting migrator.max_blocking.", status.max_blocking),
        ("power_watts", "Measured power. Absent without a meter.", status.watts),
        ("repinned_threads", "Threads confined to the active CPUs.", status.repinned_threads),
        ("awake_parked_cpus", "CPUs of parked cores that do not sleep.", len(status.awake)),
        ("notes", "Things that hold the daemon back, which gpenergyctl status names.", len(status.notes)),
        ("last_tick_timestamp_seconds", "When the daemon last reported.", tick_time),
    ]
    counters = [
        ("ticks", "Samples taken.", status.ticks),
        ("bursts", "Times that cores came back between ticks.", status.bursts),
        ("changes", "Changes of plan.", status.changes),
    ]
    for kind, rows in ((GaugeMetricFamily, gauges), (CounterMetricFamily, counters)):
        yield from (kind(f"gpenergyd_{name}", text, value) for name, text, value in rows if value is not None)
    modes = GaugeMetricFamily("gpenergyd_mode", "1 for the daemon's present mode.", labels=["mode"])
    for mode in get_args(Mode):
        modes.add_metric([mode], mode == status.mode)
    yield modes


def _cpus(status: Status) -> Iterator[Metric]:
    counts = Counter(cpu.state for cpu in status.cpus)
    totals = GaugeMetricFamily(
        "gpenergyd_cpus", "CPUs in each state; hypothetical while observing.", labels=["state"]
    )
    for name in _STATES:
        totals.add_metric([name], counts[name])
    labels = ["cpu", "core", "package"]
    state = GaugeMetricFamily("gpenergyd_cpu_state", "0 active, 1 parked, 2 offline.", labels=labels)
    load = GaugeMetricFamily(
        "gpenergyd_cpu_utilization_ratio", "Share of the last tick spent busy.", labels=labels
    )
    forecast = GaugeMetricFamily(
        "gpenergyd_cpu_forecast_ratio", "The same, forecast for the next.", labels=labels
    )
    wakeups = GaugeMetricFamily("gpenergyd_cpu_wakeups_per_second", "Measured wake-ups.", labels=labels)
    deep = GaugeMetricFamily(
        "gpenergyd_cpu_deep_sleep_ratio",
        "Share of the time in deep idle states, if any exist.",
        labels=labels,
    )
    for cpu in status.cpus:
        place = [str(cpu.cpu), str(cpu.core), str(cpu.package)]
        state.add_metric(place, _STATES.index(cpu.state))
        load.add_metric(place, cpu.utilization)
        forecast.add_metric(place, cpu.forecast)
        wakeups.add_metric(place, cpu.wakeups)
        if cpu.deep_sleep is not None:
            deep.add_metric(place, cpu.deep_sleep)
    yield from (totals, state, load, forecast, wakeups, deep)
