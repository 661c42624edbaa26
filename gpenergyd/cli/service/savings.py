"""gpenergyctl savings: what this machine's own meter has shown."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import click

from gpenergyd.cli.analysis.plots import check_plot, plot_option
from gpenergyd.cli.conventions import json_option, print_json
from gpenergyd.config import Config
from gpenergyd.daemon.client import ask, fetch_status
from gpenergyd.daemon.protocol import Request
from gpenergyd.model.errors import InputError, NotRunningError
from gpenergyd.model.savings import Comparison, Evidence, Interval, SavingsRecord, Verdict
from gpenergyd.model.text import printable, roughly
from gpenergyd.store import RUNTIME_DIR, STATE_DIR


@dataclass(frozen=True)
class Finding:
    """One comparison. Positive watts are saved; the figures are None until there are enough pairs."""

    verdict: Verdict
    pairs: int
    watts: Interval | None
    control_watts: float
    hours: float
    """How long parking, or offlining, has been in force."""
    kwh: Interval | None
    added_waiting: Interval | None
    """The time that tasks wait for a CPU beyond the control's, in seconds for each second."""


@dataclass(frozen=True)
class Savings:
    state: Literal["no meter", "not enough data yet", "measured"]
    meter: str | None
    parking: Finding | None = None
    offlining: Finding | None = None
    seconds_to_go: float | None = None
    """About how long the running daemon needs for an answer on parking, given cores to park."""


@click.command()
@click.option(
    "--state-dir",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help=f"Read the results stored there.  [default: ask the daemon, or else {STATE_DIR}]",
)
@plot_option
@json_option
@click.pass_obj
def savings(runtime_dir: Path, state_dir: Path | None, plot: Path | None, as_json: bool) -> None:
    """Show the energy saved, as measured on this machine."""
    check_plot(plot)
    if state_dir and not state_dir.is_dir():
        raise InputError(f"--state-dir {state_dir}: there is no such folder")
    record, config = (_read(state_dir), None) if state_dir else _ask(runtime_dir)
    evidence = record.evidence
    result = _summary(record.meter, evidence, config)
    if as_json:
        print_json(result)
    else:
        click.echo("\n".join(_describe(result)))
    if plot:
        _plot(plot, result, evidence)


def _ask(runtime_dir: Path) -> tuple[SavingsRecord, Config | None]:
    """The results, and the settings if a daemon is managing the machine."""
    try:
        record = ask(runtime_dir, Request("savings"), SavingsRecord)
    except NotRunningError:
        return _read(STATE_DIR if runtime_dir == RUNTIME_DIR else runtime_dir), None
    managing = fetch_status(runtime_dir).mode == "managing"
    return record, ask(runtime_dir, Request("config"), Config) if managing else None


def _read(state_dir: Path) -> SavingsRecord:
    from gpenergyd.daemon.savings import savings_file
    from gpenergyd.host.sensors.meters import find_meter

    if record := savings_file(state_dir).read():
        return record
    found = find_meter(Path("/"))
    return SavingsRecord(found.name if found else None)


def _summary(meter: str | None, evidence: Evidence, config: Config | None) -> Savings:
    from gpenergyd.control.savings.experiment import seconds_to_go

    if meter is None:
        return Savings("no meter", None)
    parking, offlining = _finding(evidence.parking), _finding(evidence.offlining)
    known = parking.verdict != "unknown" or offlining.verdict != "unknown"
    to_go = seconds_to_go(evidence, config) if config else None
    return Savings("measured" if known else "not enough data yet", meter, parking, offlining, to_go)


def _finding(comparison: Comparison) -> Finding:
    from gpenergyd.control.savings.interval import interval

    watts, hours = interval(comparison.saving), comparison.seconds_in_force / 3600
    kwh, waiting = watts and watts.times(hours / 1000), interval(comparison.added_waiting)
    return Finding(comparison.verdict, comparison.pairs, watts, comparison.control_watts, hours, kwh, waiting)


def _describe(result: Savings) -> list[str]:
    if not (result.meter and result.parking and result.offlining):
        return [
            "Savings: no meter. There is no RAPL counter, hwmon power sensor or battery to read.",
            "`gpenergyctl doctor` tells what this machine lacks.",
        ]
    wait = result.seconds_to_go
    return [
        f"Savings: {result.state} (meter: {printable(result.meter)}). Ranges are 95% intervals.",
        *_describe_finding("Parking, against every core active", "parked", result.parking),
        *([f"  An answer is likely in about {roughly(wait)} with cores to park."] if wait else []),
        *_describe_finding("Offlining, against parking", "offline", result.offlining),
    ]


def _describe_finding(title: str, state: str, finding: Finding) -> list[str]:
    headline = {
        "unknown": "not enough data yet",
        "saves": "saves energy",
        "costs": "costs energy",
        "no difference": "no difference worth having",
    }[finding.verdict]
    lines = ["", f"{title}: {headline} ({finding.pairs:,} pairs of blocks)"]
    if finding.verdict == "unknown" or not (finding.watts and finding.kwh):
        return lines
    lines.append(f"  power saved    {finding.watts.show('W')}, of {finding.control_watts:.1f} W")
    lines.append(
        f"  energy saved   {finding.kwh.show('kWh')}: those watts over {finding.hours:,.1f} h {state}"
    )
    if finding.added_waiting:
        lines.append(f"  waiting added  {finding.added_waiting.show('run-queue seconds a second')}")
    return lines


def _plot(path: Path, result: Savings, evidence: Evidence) -> None:
    from gpenergyd.cli.analysis.power_map import plot_power_map

    if not evidence.readings:
        raise InputError(f"--plot {path}: nothing to draw: {result.state}")
    demand, awake, watts = zip(*evidence.readings, strict=True)
    plot_power_map(path, demand, awake, watts, evidence.cpus)
