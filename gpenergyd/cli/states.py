"""The wording and colours that `status` and `top` share. It avoids rich, which is slow to import."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter

from gpenergyd.model.status import CpuState, CpuStatus, Status

COLOURS: dict[CpuState, str] = {"active": "green", "parked": "blue", "offline": "magenta", "spare": "green"}
"""Each state's colour, by a name that click and rich both know. Nothing is told by colour alone."""


def by_core(cpus: Sequence[CpuStatus]) -> list[list[CpuStatus]]:
    """The CPUs of each core, package by package."""
    ordered = sorted(cpus, key=attrgetter("package", "core", "cpu"))
    return [list(siblings) for _, siblings in groupby(ordered, attrgetter("core"))]


def band(forecast: float, sd: float, most: float) -> tuple[float, float]:
    """The 95% band of a forecast, within what is possible."""
    return min(most, max(0.0, forecast - 1.96 * sd)), max(0.0, min(most, forecast + 1.96 * sd))


def core_sleep(core: Sequence[CpuStatus]) -> tuple[float, float | None]:
    """A core's wake-ups a second, and a bound on its deep sleep: it sleeps only while all its CPUs do."""
    known = [cpu.deep_sleep for cpu in core if cpu.deep_sleep is not None]
    return sum(cpu.wakeups for cpu in core), min(known, default=None)


def sleep_columns(wakeups: float, deep: float | None) -> str:
    """Figures such as `    12  98%`, to go under the headings `wake/s deep`."""
    return f"{wakeups:6.0f} {'-' if deep is None else f'{deep:.0%}':>4}"


def sleep_line(status: Status) -> str:
    """A line such as `parked cores: 3 wake-ups a second each, 99% deep sleep; active: 410, 35%`"""
    parts: list[str] = []
    for state in ("parked", "spare", "active"):
        if cores := [core_sleep(core) for core in by_core(status.actual_cpus) if core[0].state == state]:
            wakeups = f"{sum(each for each, _ in cores) / len(cores):.0f}"
            known = [each for _, each in cores if each is not None]
            deep = f", {sum(known) / len(known):.0%}{'' if parts else ' deep sleep'}" if known else ""
            opening = f"{state}: {wakeups}" if parts else f"{state} cores: {wakeups} wake-ups a second each"
            parts.append(opening + deep)
    return "; ".join(parts)


def headline(status: Status) -> str:
    """A line such as `managing 8 CPUs: 2 active, 6 parked, 0 offline; 14.2 W`"""
    counts = Counter(cpu.state for cpu in status.actual_cpus)
    states = ", ".join(f"{counts[state]} {state}" for state in ("active", "parked", "offline"))
    if status.mode == "observing":
        states = f"all active, {counts['spare']} of them spare"
    size = f"{len(status.cpus)} CPU{'s' * (len(status.cpus) != 1)}"
    opening = f"{status.mode}{',' * (status.mode in ('paused', 'held'))} {size}"
    watts = "" if status.watts is None else f"; {status.watts:.1f} W"
    return f"{opening}: {states}{watts}"


def demand_line(status: Status) -> str:
    """A line such as `demand 0.8 CPUs, forecast 0.9 (0.2 to 1.6); blocking 3.1%, limit 10%`"""
    low, high = band(status.forecast, status.forecast_sd, len(status.cpus))
    blocking = "blocking would be" if status.mode == "observing" else "blocking"
    return (
        f"demand {status.demand:.1f} CPUs, forecast {status.forecast:.1f} ({low:.1f} to {high:.1f}); "
        f"{blocking} {status.blocking:.1%}, limit {status.max_blocking * 100:g}%"
    )
