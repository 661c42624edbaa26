"""Measurements as Markdown tables."""

from collections.abc import Mapping

from tools.guest.lab.measurement import QUIET_WAKEUPS, Latency, Measurement
from tools.guest.lab.scenario import ALONE, DAEMON
from tools.markdown import table

ASLEEP = f"cores under {QUIET_WAKEUPS} wake-ups a second"


def watts(measurement: Measurement) -> str:
    """The mean, then each round."""
    rounds = ", ".join(f"{each:.2f}" for each in measurement.watts_by_round)
    return f"{measurement.modelled_watts:.2f} ({rounds})"


def cores(arms: Mapping[str, Measurement]) -> str:
    rows = [
        [arm, *(f"{core.wakeups:.0f}, {core.deep_sleep:.0%}" for core in each.cores)]
        for arm, each in arms.items()
    ]
    return table(["wake-ups a second, deep sleep", *(f"core {i}" for i in range(len(rows[0]) - 1))], rows)


def latencies(services: Mapping[str, Mapping[str, Latency]]) -> str:
    """A row a service, and a column an arm."""
    rows = []
    for service, arms in services.items():
        alone, beside = arms[ALONE].percentile(99), arms[DAEMON].percentile(99)
        rise = f"{beside - alone:+.2f} ms, {beside / alone - 1:+.0%}"
        rows.append([service, *map(_latency, arms.values()), rise])
    return table(["p50, p99 in ms (requests)", *next(iter(services.values())), "rise in p99"], rows)


def _latency(latency: Latency) -> str:
    failed = f", {latency.failures} failed" if latency.failures else ""
    return f"{latency.percentile(50):.2f}, {latency.percentile(99):.2f} ({len(latency.answered_ms)}{failed})"
