"""gpenergyctl replay: what the daemon, and its peers' rules, would do with recorded load."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from gpenergyd.cli.conventions import console, json_option, print_json, set_option
from gpenergyd.config import config_files, load_config
from gpenergyd.model.cpus import MAX_CPUS
from gpenergyd.model.errors import InputError
from gpenergyd.model.text import printable

if TYPE_CHECKING:
    from gpenergyd.model.power import EnergyEstimate
    from gpenergyd.replay.result import Replay

_FILE = click.Path(path_type=Path)
_QUIET_SECONDS = 1.0
_LOG_SECONDS = 3.0


@contextmanager
def _progress(rows: int) -> Iterator[Callable[[int], None]]:
    """A bar on a terminal, or a line now and then in a log. A short run shows neither."""
    from rich.progress import Progress

    terminal, due = console(stderr=True), time.monotonic() + _QUIET_SECONDS
    bar = Progress(console=terminal, transient=True, disable=not terminal.is_interactive)
    task = bar.add_task("Replaying", total=rows)

    def show(done: int) -> None:
        nonlocal due
        bar.update(task, completed=done)
        if time.monotonic() >= due and done < rows:
            due = time.monotonic() + _LOG_SECONDS
            if bar.disable:
                click.echo(f"replayed {done:,} of {rows:,} rows ({done / rows:.0%})", err=True)
            else:
                bar.start()

    try:
        yield show
    finally:
        if not bar.disable:
            bar.stop()


def _write_steps(path: Path, result: Replay) -> None:
    from gpenergyd.formats.table import write_table

    in_cpus = (result.demand, result.forecast, result.forecast_sd, result.active)
    names = ("time", "demand", "forecast", "forecast_sd", "active")
    write_table(path, names, (result.times, *(column.round(6) for column in in_cpus)))


def _as_json(result: Replay, notes: Sequence[str], energy: EnergyEstimate | None) -> dict[str, object]:
    from gpenergyd.replay.result import CAVEAT

    return {
        "rows": len(result.times),
        "cpus": result.cpus,
        "max_blocking": result.max_blocking,
        "warm_up": result.warm_up,
        "rules": {outcome.name: msgspec.to_builtins(outcome.scores) for outcome in result.outcomes},
        "forecast": result.accuracy,
        "energy": energy,
        "notes": notes,
        "caveat": CAVEAT,
    }


def _print_scores(result: Replay, energy: Sequence[str]) -> None:
    from gpenergyd.replay.report import MEANINGS, describe_forecast, describe_scoring, describe_trace
    from gpenergyd.replay.result import OURS

    terminal = console()
    terminal.print(f"{describe_trace(result)}.\n\n{'rule':12}" + "".join(f"{name:>10}" for name in MEANINGS))
    for outcome in result.outcomes:
        scores = "".join(f"{getattr(outcome.scores, name):z10.1%}" for name in MEANINGS)
        terminal.print(f"{outcome.name:12}{scores}", style="bold" if outcome.name == OURS else None, end="")
        over = f"  over the limit of {100 * result.max_blocking:g}%"
        terminal.print(over if outcome.scores.blocking > result.max_blocking else "", style="red")
    terminal.print("", describe_forecast(result), *([""] if energy else []), *energy, sep="\n")
    meanings = "; ".join(f"{name}: {meaning}" for name, meaning in MEANINGS.items())
    terminal.print(f"\n{meanings[0].upper()}{meanings[1:]}. {describe_scoring(result)}", style="dim")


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
@click.option("--series", metavar="NAME", help="Replay this series of a file that holds many machines.")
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
@json_option
def replay(
    path: Path,
    cpus: int | None,
    series: str | None,
    scale: float | None,
    peak: float | None,
    config_file: Path | None,
    assignments: tuple[str, ...],
    steps: Path | None,
    report: Path | None,
    power: Path | None,
    as_json: bool,
) -> None:
    """Show what the daemon would do with recorded load.

    TRACE is a CSV file, the output of sar, mpstat, sadf or turbostat, a binary sa file, or the JSON of a
    Prometheus range query, of at most 512 MiB. Nothing on this machine is changed.
    """
    from gpenergyd.cli.power_map import describe_energy, load_power_map
    from gpenergyd.formats.files import FormatError
    from gpenergyd.formats.output import check_outputs, write_output
    from gpenergyd.formats.trace import read_trace
    from gpenergyd.replay import run
    from gpenergyd.replay.load import Choice, machine_load
    from gpenergyd.replay.report import render_report

    if scale and peak:
        raise InputError("give --scale or --peak, not both")
    check_outputs([steps, report], [path, power, config_file])
    config = load_config(config_files(config_file) if config_file else (), assignments)
    trace = read_trace(path)
    try:
        load = machine_load(trace, Choice(cpus, series, scale, peak))
    except FormatError as error:
        raise error.in_file(path) from None
    for note in load.notes:
        click.echo(f"note: {printable(note)}", err=True)
    power_map = load_power_map(power, load.utilization.shape[1]) if power else None
    with _progress(len(trace.times)) as progress:
        result = run.replay(load.utilization, trace.times, config, progress)
    energy = (
        power_map.estimate(result.times, result.demand, result.active.astype(float)) if power_map else None
    )
    energy_lines = describe_energy(energy) if energy else []
    if steps:
        _write_steps(steps, result)
    if report:
        title = f"{path.name}: {series}" if series else path.name
        settings = [f"settings from {config_file}"] * bool(config_file) + [
            f"with {text}" for text in assignments
        ]
        write_output(report, render_report(result, title, [*load.notes, *settings], energy_lines).encode())
    if as_json:
        print_json(_as_json(result, load.notes, energy))
    else:
        _print_scores(result, energy_lines)
