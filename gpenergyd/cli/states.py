"""How the daemon's state reads and looks, in `status` and `top` alike. rich is too slow to load here."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter

from gpenergyd.model.status import CpuState, CpuStatus, Status

COLOURS: dict[CpuState, str] = {"active": "green", "parked": "blue", "offline": "magenta"}
"""Names that click and rich both know. Nothing is told by colour alone."""


def by_core(cpus: Sequence[CpuStatus]) -> list[list[CpuStatus]]:
    """Siblings together, package by package."""
    ordered = sorted(cpus, key=attrgetter("package", "core", "cpu"))
    return [list(siblings) for _, siblings in groupby(ordered, attrgetter("core"))]


def band(forecast: float, sd: float, most: float) -> tuple[float, float]:
    """The 95% band of a forecast, within what is possible."""
    return min(most, max(0.0, forecast - 1.96 * sd)), max(0.0, min(most, forecast + 1.96 * sd))


def headline(status: Status) -> str:
    """`managing 8 CPUs: 2 active, 6 parked, 0 offline; 14.2 W`"""
    counts = Counter(cpu.state for cpu in status.cpus)
    states = ", ".join(f"{counts[state]} {state}" for state in COLOURS)
    size = f"{len(status.cpus)} CPU{'s' * (len(status.cpus) != 1)}"
    opening = {"managing": f"managing {size}:", "observing": f"observing {size}, would have"}
    watts = "" if status.watts is None else f"; {status.watts:.1f} W"
    return f"{opening.get(status.mode, f'{status.mode}, {size}:')} {states}{watts}"


def demand_line(status: Status) -> str:
    """`demand 0.8 CPUs, forecast 0.9 (0.2 to 1.6); blocking 3.1%, limit 10%`"""
    low, high = band(status.forecast, status.forecast_sd, len(status.cpus))
    return (
        f"demand {status.demand:.1f} CPUs, forecast {status.forecast:.1f} ({low:.1f} to {high:.1f}); "
        f"blocking {status.blocking:.1%}, limit {status.max_blocking * 100:g}%"
    )
