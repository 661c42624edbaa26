"""The status as Prometheus metrics. Labels hold only numbers and fixed words, never anyone's text."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import generate_latest

from gpenergyd.model.history import Counters
from gpenergyd.model.status import CpuState, Mode, Status

_STATES: tuple[CpuState, ...] = "active", "parked", "offline"
_ESTIMATES = "mean", "low", "high"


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
        yield from _sums(self.counters)


def _machine(status: Status, tick_time: float) -> Iterator[Metric]:
    spare = sum(cpu.state == "spare" for cpu in status.actual_cpus)
    gauges = [
        ("spare_cpus", "Active CPUs that would be parked if the daemon did more than observe.", spare),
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
    states = ["active" if cpu.state == "spare" else cpu.state for cpu in status.actual_cpus]
    counts = Counter[str](states)
    totals = GaugeMetricFamily("gpenergyd_cpus", "CPUs in each state.", labels=["state"])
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
    for cpu, name in zip(status.cpus, states, strict=True):
        place = [str(cpu.cpu), str(cpu.core), str(cpu.package)]
        state.add_metric(place, _STATES.index(name))
        load.add_metric(place, cpu.utilization)
        forecast.add_metric(place, cpu.forecast)
        wakeups.add_metric(place, cpu.wakeups)
        if cpu.deep_sleep is not None:
            deep.add_metric(place, cpu.deep_sleep)
    yield from (totals, state, load, forecast, wakeups, deep)


def _sums(counters: Counters) -> Iterator[Metric]:
    totals = counters.totals
    for name, text, value in (
        ("parked_seconds", "Time with at least one core parked or offline.", totals.parked_seconds),
        ("parked_cpu_seconds", "CPU time spent parked or offline.", totals.parked_cpu_seconds),
        ("cpu_seconds", "All CPU time, in any state.", totals.cpu_seconds),
    ):
        yield CounterMetricFamily(f"gpenergyd_{name}", text, value)
    measured, deep = (
        (totals.active_measured, totals.parked_measured),
        (totals.active_deep, totals.parked_deep),
    )
    saved, lost = counters.saved, counters.lost
    # A counter cannot fall, so energy that parking cost is counted apart.
    for name, text, label, words, values in (
        ("sleep_measured_cpu_seconds", "CPU time for which sleep was measured.", "state", _STATES, measured),
        ("deep_sleep_cpu_seconds", "The part of it spent in deep idle states.", "state", _STATES, deep),
        ("saved_joules", "Energy saved, as measured by experiment.", "estimate", _ESTIMATES, saved),
        ("lost_joules", "Energy lost: subtract it from that saved.", "estimate", _ESTIMATES, lost),
    ):
        family = CounterMetricFamily(f"gpenergyd_{name}", text, labels=[label])
        for word, value in zip(words, values, strict=False):
            family.add_metric([word], value)
        yield family
