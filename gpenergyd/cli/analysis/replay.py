"""gpenergyctl replay: what the daemon, and its peers' rules, would do with recorded load."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpenergyd.cli.analysis.progress import progress
from gpenergyd.cli.analysis.traces import load_trace, note, own_rows, unclear, values_option
from gpenergyd.cli.conventions import console, json_option, print_json, set_option
from gpenergyd.config import Config, config_files, load_config
from gpenergyd.model.cpus import MAX_CPUS
from gpenergyd.model.errors import InputError
from gpenergyd.model.trace import cpu_number

if TYPE_CHECKING:
    from gpenergyd.model.power import EnergyEstimate
    from gpenergyd.replay.load import Load, TraceOptions
    from gpenergyd.replay.offline import RhythmEffect
    from gpenergyd.replay.result import Replay

_FILE = click.Path(path_type=Path)


@dataclass(frozen=True)
class _Findings:
    replay: Replay
    energy: EnergyEstimate | None
    rhythm: RhythmEffect | None

    def extras(self) -> Mapping[str, Sequence[str]]:
        """The sections that --power and --rhythm add: each title, and its sentences."""
        from gpenergyd.cli.analysis.power_map import describe_energy
        from gpenergyd.replay.offline import describe_rhythm

        extras = {"Energy, estimated": describe_energy(self.energy)} if self.energy else {}
        return extras | ({"The daily rhythm": describe_rhythm(self.rhythm)} if self.rhythm else {})


def _read_load(path: Path, options: TraceOptions, values: str | None) -> Load:
    import numpy as np

    from gpenergyd.formats.files import FormatError
    from gpenergyd.replay.load import machine_load

    trace = load_trace(path, values, 100 / (options.scale or 1))
    try:
        load = machine_load(trace, options)
    except FormatError as error:
        raise error.in_file(path) from None
    per_cpu = [name for name in trace.names if cpu_number(name) is not None]
    for name in [options.series] if options.series else per_cpu or trace.names:
        if "idle" in name.lower() and not (values or trace.meaning):
            raise unclear(path, f"column {name!r}")
    for text in load.notes:
        note(text)
    if any(own_rows(load.times, ~np.isnan(column)).all() for column in load.utilization.T):
        return load
    known = ~np.isnan(load.utilization)
    rows = known.any(axis=1)
    if not known[rows].all(axis=0).any():
        raise InputError(f"{path}: its CPUs were sampled at different times; give each sample one time")
    return replace(load, times=load.times[rows], utilization=load.utilization[rows])


def _run(load: Load, config: Config, power: Path | None, rhythm: bool, threads: int) -> _Findings:
    """Run the replay and its extras. Those that may refuse their input come first, to fail early."""
    from gpenergyd.cli.analysis.power_map import load_power_map
    from gpenergyd.replay import offline, run

    rows, cpus = load.utilization.shape
    if cpus % threads:
        raise InputError(f"{cpus} CPUs do not make whole cores of --threads {threads}")
    power_map = load_power_map(power, cpus) if power else None
    effect = energy = None
    if rhythm:
        demand = run.total_demand(load.utilization)
        with progress("Comparing rhythms", "rows") as show:
            effect = offline.compare_rhythm(
                demand, cpus, load.times, config, lambda done: show(done, 2 * rows)
            )
    with progress("Replaying", "rows") as show:
        result = run.replay(load.utilization, load.times, config, lambda done: show(done, rows), threads)
    if power_map:
        energy = power_map.estimate(result.times, result.demand, result.active.astype(float))
    return _Findings(result, energy, effect)


def _write_steps(path: Path, result: Replay) -> None:
    from gpenergyd.formats.table import write_table

    in_cpus = (result.demand, result.forecast, result.forecast_sd, result.active)
    names = ("time", "demand", "forecast", "forecast_sd", "active")
    write_table(path, names, (result.times, *(column.round(6) for column in in_cpus)))


def _as_json(findings: _Findings, notes: Sequence[str]) -> dict[str, object]:
    from gpenergyd.replay.result import CAVEAT

    result = findings.replay
    return {
        "rows": len(result.times),
        "cpus": result.cpus,
        "max_blocking": result.max_blocking,
        "warm_up": result.warm_up,
        "rules": {outcome.name: outcome.scores for outcome in result.outcomes},
        "forecast": result.accuracy,
        "energy": findings.energy,
        "rhythm": findings.rhythm,
        "notes": notes,
        "caveat": CAVEAT,
    }


def _print_scores(result: Replay, extras: Mapping[str, Sequence[str]]) -> None:
    from gpenergyd.replay.report import MEANINGS, describe_forecast, describe_scoring, describe_trace
    from gpenergyd.replay.result import OURS

    terminal = console()
    terminal.print(f"{describe_trace(result)}.\n\n{'rule':12}" + "".join(f"{name:>10}" for name in MEANINGS))
    for outcome in result.outcomes:
        scores = "".join(f"{getattr(outcome.scores, name):z10.1%}" for name in MEANINGS)
        terminal.print(f"{outcome.name:12}{scores}", style="bold" if outcome.name == OURS else None, end="")
        over = f"  over the limit of {100 * result.max_blocking:g}%"
        terminal.print(over if outcome.scores.blocking > result.max_blocking else "", style="red")
    for lines in ([describe_forecast(result)], *extras.values()):
        terminal.print("", *lines, sep="\n")
    meanings = " ".join(f"{name.capitalize()} is {meaning}." for name, meaning in MEANINGS.items())
    terminal.print(f"\n{meanings} {describe_scoring(result)}", style="dim")


def _positive(context: click.Context, option: click.Parameter, value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise click.BadParameter("must be a number above 0")
    return value


@click.command()
@click.argument("path", metavar="TRACE", type=_FILE)
@click.option(
    "--cpus",
    type=click.IntRange(1, MAX_CPUS),
    metavar="N",
    help="The machine's CPUs, for a one-column trace.",
)
@click.option(
    "--threads",
    type=click.IntRange(1, 8),
    default=1,
    metavar="N",
    help="Threads a core: 2 with hyper-threading.",
)
@click.option("--series", metavar="NAME", help="Replay this series of a file that holds many machines.")
@values_option
@click.option(
    "--scale", type=float, callback=_positive, metavar="FACTOR", help="Multiply values to get percent."
)
@click.option(
    "--peak",
    type=click.FloatRange(max=100),
    callback=_positive,
    metavar="PERCENT",
    help="Scale values, such as request counts, so that the largest is this percentage.",
)
@click.option(
    "--config", "config_file", type=_FILE, metavar="FILE", help="Use these settings, not the defaults."
)
@set_option
@click.option(
    "--steps", type=_FILE, metavar="FILE", help="Write each row's demand, forecast and active CPUs."
)
@click.option("--report", type=_FILE, metavar="FILE.html", help="Write one self-contained page.")
@click.option(
    "--power", type=_FILE, metavar="FILE", help="Estimate kWh from a turbostat log or meter samples."
)
@click.option(
    "--rhythm", is_flag=True, help="Also show what the daily rhythm does for offlining. Needs 2 days."
)
@json_option
def replay(
    path: Path,
    cpus: int | None,
    threads: int,
    series: str | None,
    values: str | None,
    scale: float | None,
    peak: float | None,
    config_file: Path | None,
    assignments: tuple[str, ...],
    steps: Path | None,
    report: Path | None,
    power: Path | None,
    rhythm: bool,
    as_json: bool,
) -> None:
    """Show what the daemon would do with recorded load.

    TRACE is a CSV file, a binary sa file, the output of sar, mpstat, sadf, vmstat, nmon or turbostat, or
    the JSON of Prometheus or CloudWatch, of at most 512 MiB. Nothing on this machine is changed.
    """
    from gpenergyd.formats.output import check_outputs, write_output
    from gpenergyd.replay.load import TraceOptions
    from gpenergyd.replay.report import render_report

    if peak and (scale or values == "idle"):
        raise InputError(f"give {'--scale' if scale else '--values idle'} or --peak, not both")
    check_outputs([steps, report], [path, power, config_file])
    config = load_config(config_files(config_file) if config_file else (), assignments)
    load = _read_load(path, TraceOptions(cpus, series, scale, peak), values)
    findings = _run(load, config, power, rhythm, threads)
    if steps:
        _write_steps(steps, findings.replay)
    if report:
        options = {
            "--config": config_file,
            "--values": values,
            "--scale": scale,
            "--peak": peak,
            "--threads": threads > 1 and threads,
        }
        given = [f"{name} {value}" for name, value in options.items() if value]
        notes = [*load.notes, *(f"run with {text}" for text in (*given, *assignments))]
        title = f"{path.name}: {series}" if series else path.name
        write_output(report, render_report(findings.replay, title, notes, findings.extras()).encode())
    if as_json:
        print_json(_as_json(findings, load.notes))
    else:
        _print_scores(findings.replay, findings.extras())
