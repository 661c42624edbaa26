"""gpenergyctl replay: what the daemon, and its peers' rules, would do with recorded load."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpenergyd.cli.analysis.progress import progress
from gpenergyd.cli.analysis.traces import note, values_option
from gpenergyd.cli.conventions import json_option, print_json, set_option
from gpenergyd.config import Config, config_files, load_config
from gpenergyd.formats.output import check_outputs, write_output
from gpenergyd.model.cpus import MAX_CPUS
from gpenergyd.model.errors import InputError
from gpenergyd.model.text import printable

if TYPE_CHECKING:
    from gpenergyd.cli.analysis.replay_input import Loaded, Options
    from gpenergyd.replay.fleet import Failure, Source
    from gpenergyd.replay.result import Replay

_FILE = click.Path(path_type=Path, readable=False)  # click would refuse all files for one that is unreadable


@dataclass(frozen=True)
class _Run:
    options: Options
    config: Config
    given: list[str]
    """The options that change the result, for a page's notes."""
    report: Path | None
    as_json: bool


def _write_steps(path: Path, result: Replay) -> None:
    from gpenergyd.formats.table import write_table

    in_cpus = (result.demand, result.forecast, result.forecast_sd, result.active)
    names = ("time", "demand", "forecast", "forecast_sd", "active")
    write_table(path, names, (result.times, *(column.round(6) for column in in_cpus)))


def _unused_sizes(sources: Sequence[Source], options: Options) -> list[str]:
    from gpenergyd.cli.analysis.replay_input import patterns_of

    used = {pattern for source in sources for pattern in patterns_of(source, options)}
    return [f"no host fits --cpus {name}={cpus}" for name, cpus in options.sizes.items() if name not in used]


def _replay_one(host: Loaded, run: _Run, steps: Path | None, power: Path | None, rhythm: bool) -> None:
    """The extras that may refuse their input come first, to fail early."""
    from gpenergyd.cli.analysis.power_map import describe_energy, load_power_map
    from gpenergyd.cli.analysis.replay_views import host_json, print_host
    from gpenergyd.replay.advice import recommend
    from gpenergyd.replay.offline import compare_rhythm, describe_rhythm
    from gpenergyd.replay.run import replay_demand

    load, rows = host.load, len(host.load.times)
    inputs = load.demand, load.cpus, load.times, run.config
    notes = [*load.notes, *_unused_sizes([host.source], run.options)]
    for text in notes:
        note(text)
    power_map = load_power_map(power, load.cpus) if power else None
    effect = energy = None
    if rhythm:
        with progress("Comparing rhythms", "rows") as show:
            effect = compare_rhythm(*inputs, lambda done: show(done, 2 * rows))
    with progress("Replaying", "rows") as show:
        result = replay_demand(*inputs, lambda done: show(done, rows), run.options.threads)
    if power_map:
        energy = power_map.estimate(result.times, result.demand, result.active.astype(float))
    advice = recommend(result, energy)
    extras = {"Energy, estimated": describe_energy(energy)} if energy else {}
    extras |= {"The daily rhythm": describe_rhythm(effect)} if effect else {}
    if steps:
        _write_steps(steps, result)
    if run.report:
        from gpenergyd.replay.report import render_report

        title = host.source.label + f": {host.source.series}" * bool(run.options.series)
        write_output(run.report, render_report(result, title, [*notes, *run.given], extras, advice).encode())
    if run.as_json:
        print_json(host_json(result, advice, notes) | {"energy": energy, "rhythm": effect})
    else:
        print_host(result, advice, extras)


def _rank(jobs: Sequence[Source | Loaded], failures: Sequence[Failure], run: _Run, title: str) -> None:
    """Hosts that cannot be replayed are named last, where they are seen, and set the exit status."""
    from gpenergyd.cli.analysis.replay_pool import replay_all
    from gpenergyd.cli.analysis.replay_views import fleet_json, print_fleet
    from gpenergyd.replay.fleet import Replayed, rank
    from gpenergyd.replay.report import render_fleet

    outcomes: list[Replayed | Failure] = [*failures, *replay_all(jobs, run.options, run.config)]
    fleet = rank(outcomes)
    notes = [*fleet.notes, *_unused_sizes([each.source for each in outcomes], run.options)]
    for text in notes:
        note(text)
    if fleet.hosts:
        if run.report:
            write_output(run.report, render_fleet(fleet, title, [*notes, *run.given]).encode())
        if run.as_json:
            print_json(fleet_json(fleet, run.config.migrator.max_blocking))
        else:
            print_fleet(fleet)
    for error in fleet.errors:
        click.echo(f"left out: {printable(error)}", err=True)
    if fleet.failures:
        raise InputError(f"{len(fleet.failures):,} of {len(outcomes):,} hosts could not be replayed")


def _size(value: object) -> tuple[str, int]:
    """`N` or `PATTERN=N`, as the pattern and the number."""
    pattern, _, number = str(value).rpartition("=")
    if not (number.strip().isdecimal() and 0 < int(number) <= MAX_CPUS):
        raise click.BadParameter(f"{number!r} is not a number of CPUs from 1 to {MAX_CPUS}")
    return pattern, int(number)


def _positive(context: click.Context, option: click.Parameter, value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise click.BadParameter("must be a number above 0")
    return value


@click.command()
@click.argument("paths", metavar="TRACE...", type=_FILE, nargs=-1, required=True)
@click.option(
    "--cpus",
    type=click.types.FuncParamType(_size),
    multiple=True,
    metavar="[HOST=]N",
    help="A host's CPUs, where its file does not tell. Repeat it for other sizes: 'db*=64'.",
)
@click.option(
    "--threads",
    type=click.IntRange(1, 8),
    default=1,
    metavar="N",
    help="Threads a core: 2 with hyper-threading.",
)
@click.option(
    "--series", metavar="NAME", help="Replay only this series, or those that fit a pattern: 'web*'."
)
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
    paths: tuple[Path, ...],
    cpus: tuple[tuple[str, int], ...],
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
    """Show what the daemon would do with recorded load, and on which hosts it is worth a trial.

    TRACE is a CSV file, a binary sa file, the output of sar, mpstat, sadf, vmstat, nmon or turbostat, or
    the JSON of Prometheus or CloudWatch, of at most 512 MiB. Several files, or the series of one, are ranked
    as hosts. Nothing on this machine is changed.
    """
    from gpenergyd.cli.analysis.replay_input import Loaded, Options, read_hosts, sources
    from gpenergyd.replay.fleet import Failure

    if peak and (scale or values == "idle"):
        raise InputError(f"give {'--scale' if scale else '--values idle'} or --peak, not both")
    check_outputs([steps, report], [*paths, power, config_file])
    config = load_config(config_files(config_file) if config_file else (), assignments)
    sizes, files = dict(cpus), sources(paths)
    options = Options(sizes.pop("", None), sizes, threads, series, values, scale, peak)
    shown = {"config": config_file, "values": values, "scale": scale, "peak": peak}
    given = [f"--{name} {value}" for name, value in shown.items() if value]
    given += [f"--threads {threads}"] * (threads > 1)
    run = _Run(options, config, [f"run with {text}" for text in (*given, *assignments)], report, as_json)
    found = read_hosts(files[0], options, only_file=True) if len(files) == 1 else []
    hosts = [each for each in found if isinstance(each, Loaded)]
    failures = [each for each in found if isinstance(each, Failure)]
    if failures and not hosts and len({each.error for each in failures}) == 1:
        raise InputError(failures[0].error)
    if len(found) == 1:
        _replay_one(hosts[0], run, steps, power, rhythm)
    elif steps or power or rhythm:
        option = "--steps" if steps else "--power" if power else "--rhythm"
        raise InputError(f"{option} is for one host; give one file, and --series NAME if it holds several")
    else:
        _rank(hosts if found else files, failures, run, files[0].label if found else f"{len(files):,} files")
