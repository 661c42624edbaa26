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
from gpenergyd.model.cpus import format_cpus
from gpenergyd.model.text import printable

if TYPE_CHECKING:
    from gpenergyd.host.doctor.diagnosis import Finding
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
@json_option
def doctor(sysroot: Path, as_json: bool) -> None:
    """Show the topology, the parking order, and what helps or hinders here."""
    from gpenergyd.control.migrator.park_order import park_order
    from gpenergyd.host.doctor.diagnosis import diagnose
    from gpenergyd.host.kernel.procfs import program_names
    from gpenergyd.host.kernel.topology import read_topology

    topology = read_topology(sysroot)
    order = park_order(topology)
    findings = diagnose(sysroot, topology, program_names(sysroot))
    if as_json:
        cpu_lists = [core.cpus for core in order]
        print_json(
            {
                "topology": _counts(topology),
                "park_order": cpu_lists,
                "cores": topology.cores,
                "findings": findings,
            }
        )
        return
    lines = [*_topology_lines(topology), "", *_order_lines(order), "", *_finding_lines(findings)]
    if sysroot != Path("/"):
        lines += [
            "",
            *_wrap("", "What this copy lacks is reported as missing, though the machine may have it."),
        ]
    click.echo("\n".join(lines))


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
        printable(text), width, initial_indent=label, subsequent_indent=indent, break_on_hyphens=False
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
