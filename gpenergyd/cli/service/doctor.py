"""gpenergyctl doctor: the machine as the daemon would see it. It needs no daemon and changes nothing."""

from __future__ import annotations

import shutil
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpenergyd.cli.conventions import json_option, print_json
from gpenergyd.cli.duration import DURATION
from gpenergyd.config import Config
from gpenergyd.daemon.client import ask, fetch_status
from gpenergyd.daemon.protocol import Request
from gpenergyd.model.cpus import format_cpus
from gpenergyd.model.errors import UserError
from gpenergyd.model.savings import SavingsRecord
from gpenergyd.model.text import printable

if TYPE_CHECKING:
    from gpenergyd.cli.service.verdict import Verdict
    from gpenergyd.host.doctor.activity import Activity
    from gpenergyd.host.doctor.finding import Finding
    from gpenergyd.model.topology import Core, Topology

_COLOURS = {"helps": "green", "note": "yellow", "hinders": "red"}
_MAX_WIDTH = 100  # characters: longer lines of prose are hard to read


@click.command()
@click.option(
    "--sysroot",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=Path("/"),
    metavar="DIR",
    help="Read a copy of another machine's sys and proc folders.",
)
@click.option(
    "--for", "seconds", type=DURATION, default="3s", show_default=True, help="How long to sample the load."
)
@json_option
@click.pass_obj
def doctor(runtime_dir: Path, sysroot: Path, seconds: float, as_json: bool) -> None:
    """Tell whether parking is worth trying here, and what helps or hinders."""
    from gpenergyd.cli.service.verdict import conclude
    from gpenergyd.control.migrator.park_order import park_order
    from gpenergyd.host.doctor.activity import watch
    from gpenergyd.host.doctor.diagnosis import diagnose
    from gpenergyd.host.kernel.procfs import program_names
    from gpenergyd.host.kernel.topology import read_topology

    topology, is_live = read_topology(sysroot), sysroot == Path("/")
    order = park_order(topology)
    config, known = _daemon(runtime_dir) if is_live else (Config(), None)
    findings = diagnose(sysroot, topology, program_names(sysroot), config.idle.active_latency_us)
    activity = watch(sysroot, topology, seconds) if is_live else None
    verdict = conclude(findings, topology, activity, config.migrator.max_blocking, known)
    if as_json:
        layout = {"topology": _counts(topology), "park_order": [core.cpus for core in order]}
        found = {"cores": topology.cores, "findings": findings, "activity": activity, "verdict": verdict}
        return print_json(layout | found)
    parts = [_topology_lines(topology), _order_lines(order), _finding_lines(findings)]
    if activity:
        parts.append(_activity_lines(activity, len(topology.cores)))
    if not is_live:
        parts.append(
            iter(_wrap("", "What this copy lacks is reported as missing, though the machine may have it."))
        )
    return click.echo("\n\n".join(map("\n".join, [*parts, _verdict_lines(verdict)])))


def _daemon(runtime_dir: Path) -> tuple[Config, tuple[bool, str] | None]:
    """A running daemon's settings, and whether it knows parking to be worthwhile, with a clause on how."""
    try:
        config, status = ask(runtime_dir, Request("config"), Config), fetch_status(runtime_dir)
        verdict = ask(runtime_dir, Request("savings"), SavingsRecord).evidence.parking.verdict
    except UserError:
        return Config(), None
    if verdict == "costs":
        return config, (False, "this machine's meter shows that parking costs energy")
    parked = sum(cpu.state in ("parked", "offline") for cpu in status.actual_cpus)
    return config, (True, f"gpenergyd has {parked} CPUs parked; see gpenergyctl savings") if parked else None


def _counts(topology: Topology) -> dict[str, int]:
    groups = {"packages": "package", "nodes": "node", "cache_groups": "cache_group"}
    return {"cpus": len(topology.cpus), "cores": len(topology.cores)} | {
        name: len(set(map(attrgetter(field), topology.cores))) for name, field in groups.items()
    }


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _heading(text: str) -> str:
    return click.style(text, bold=True)


def _wrap(label: str, text: str) -> list[str]:
    """`text` beside `label`, with later lines indented to match."""
    width = max(len(label) + 30, min(_MAX_WIDTH, shutil.get_terminal_size().columns))
    indent = " " * len(label)
    return textwrap.wrap(
        printable(text),
        width,
        initial_indent=label,
        subsequent_indent=indent,
        break_on_hyphens=False,
        break_long_words=False,
    )


def _topology_lines(topology: Topology) -> Iterator[str]:
    nouns = ("online CPU", "core", "package", "NUMA node", "cache group")
    yield _heading("Topology")
    yield from _wrap("  ", ", ".join(map(_count, _counts(topology).values(), nouns)))
    if any(core.efficiency for core in topology.cores):
        kind = attrgetter("efficiency", "capacity")
        speeds = Counter(map(kind, topology.cores))
        for efficiency, capacity in sorted(speeds, key=lambda pair: -pair[1]):
            cpus = [
                cpu for core in topology.cores if kind(core) == (efficiency, capacity) for cpu in core.cpus
            ]
            cores = _count(speeds[efficiency, capacity], "efficiency core" if efficiency else "fast core")
            yield from _wrap("  ", f"{cores} at {capacity:.0%} speed: {format_cpus(cpus)}")


def _order_lines(order: Sequence[Core]) -> Iterator[str]:
    yield _heading("Parking order") + ", first to last; each entry is the CPUs of one core"
    runs = groupby(order, attrgetter("package", "node", "cache_group", "efficiency"))
    rows = [
        (
            f"package {package}, node {node}{', efficiency' * efficiency}",
            " ".join(format_cpus(core.cpus) for core in cores),
        )
        for (package, node, _, efficiency), cores in runs
    ]
    width = max(len(label) for label, _ in rows)
    for label, cores in rows:
        yield from _wrap(f"  {label:{width}}  ", cores)


def _finding_lines(findings: Sequence[Finding]) -> Iterator[str]:
    yield _heading("What helps or hinders")
    width = max(len(finding.topic) for finding in findings)
    for finding in sorted(findings, key=lambda finding: list(_COLOURS).index(finding.verdict)):
        label = f"  {finding.verdict:7}  {finding.topic:{width}}  "
        first, *rest = _wrap(label, finding.summary)
        yield first.replace(finding.verdict, click.style(finding.verdict, _COLOURS[finding.verdict]), 1)
        yield from rest
        yield from _wrap(" " * len(label), finding.advice)


def _activity_lines(activity: Activity, cores: int) -> Iterator[str]:
    yield _heading("Just now") + f", over {activity.seconds:g} s"
    figures = [
        f"{activity.demand:.2f} busy CPUs",
        f"{activity.awake_cores} of {_count(cores, 'core')} awake",
        f"{activity.wakeups:,.0f} wake-ups a second a core",
        "" if activity.deep_sleep is None else f"{activity.deep_sleep:.0%} of the time in deep sleep",
        f"{activity.watts:.1f} W" if activity.watts else "",
    ]
    yield from _wrap("  ", ", ".join(filter(None, figures)))


def _verdict_lines(verdict: Verdict) -> Iterator[str]:
    yield _heading("Verdict")
    answer = "Worth trying" if verdict.worth_trying else "Not worth trying as it stands"
    yield from _wrap("  ", f"{answer}: {verdict.reason}.")
    if verdict.best_change:
        yield from _wrap("  ", f"The change likeliest to save most: {verdict.best_change}")
