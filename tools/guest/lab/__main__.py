"""The lab's command line."""

import json
import os
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from tools.guest import parts
from tools.guest.lab import runner
from tools.guest.lab.lab import Lab
from tools.guest.lab.latency import LatencyTuned
from tools.guest.lab.mix import Mix
from tools.guest.lab.nproc import Nproc
from tools.guest.lab.picture import picture
from tools.guest.lab.recorded import Recorded
from tools.guest.lab.savings import Savings
from tools.guest.lab.scenario import ALONE, CEILING, DAEMON, Options, Scenario
from tools.guest.lab.services import OTHER_MIX, SERVER_MIX, with_fixed_jvm
from tools.guest.lab.step import Step
from tools.guest.lab.timed import Timed
from tools.guest.qemu import Guest, Hardware

NAMES = ("mix", "containers", "other", "latency", "server", "pool", "step", "nproc", "trace")
SLOW_NAMES = ("savings", "costs", "trial")
"""Each takes a quarter to half an hour of the guest's time, so these run only if named."""
FILE = click.Path(path_type=Path, resolve_path=True)


def scenarios(names: tuple[str, ...], jvm_cpus: int | None, trace: Path | None) -> list[Scenario]:
    servers = with_fixed_jvm(SERVER_MIX, jvm_cpus) if jvm_cpus else SERVER_MIX
    every = [
        Mix("mix", servers),
        Mix("containers", servers, in_containers=True),
        Mix("other", OTHER_MIX),
        LatencyTuned("latency", servers, in_containers=True),  # Debian's units can serve only one mix.
        Timed("server", work_ms=1, fans_out=False),
        Timed("pool", work_ms=50, fans_out=True),
        Step(),
        Nproc(),
        Savings("savings"),
        Savings("costs", parking_costs=True),
        Savings("trial", as_trial=True),
        *([Recorded(trace)] if trace else []),
    ]
    return [scenario for scenario in every if scenario.name in (names or NAMES)]


def prepare(guest: Guest, hardware: Hardware, again: bool, chosen: list[Scenario]) -> Lab:
    """A lab with the checkout installed, the daemon stopped and the scenarios' programs started."""
    if not again:
        guest.halt()
        guest.boot(hardware)
    elif not guest.agent.answers(timeout=10):
        raise click.ClickException("No lab is up. Run it with --keep first.")
    lab = Lab(guest)
    if not again:
        lab.equip()
    # The programs age during the installation.
    runner.start(lab, chosen)
    guest.sync() if again else guest.install()
    lab.service.stop()
    return lab


def foreign_cpu_seconds(guest: Guest) -> float:
    """The host's CPU time that did not go to this guest. Whatever competes with it shows as latency there."""
    user, nice, system, _, _, irq, softirq, steal = map(int, Path("/proc/stat").read_text().split()[1:9])
    pid = int((guest.folder / "qemu.pid").read_text())
    own = sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]))
    return (user + nice + system + irq + softirq + steal - own) / os.sysconf("SC_CLK_TCK")


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice(NAMES + SLOW_NAMES))
@click.option("--seconds", default=Options.seconds, type=float, help="Of each measurement.")
@click.option("--settle", default=Options.settle, type=float, help="Seconds that the daemon gets first.")
@click.option("--load", "loads", multiple=True, default=Options.loads, help="Percent, for server and pool.")
@click.option("--rounds", default=3, type=click.IntRange(1), help="Of the mixes, server and pool.")
@click.option("--trials", default=Options.trials, type=click.IntRange(1), help="Of each kind of step.")
@click.option("--jvm-cpus", type=int, help="Start the mix's JVM with this -XX:ActiveProcessorCount.")
@click.option("--trace", type=FILE, help="A recording whose first series the scenario `trace` plays.")
@click.option("--cores", default=8, type=click.IntRange(3, 16), help="Of two threads each.")
@click.option(
    "--dilation", default=4, type=click.IntRange(1), help="Real seconds that a guest's second takes."
)
@click.option("--picture", "picture_file", type=FILE, help="Draw the first mix's wake-ups in this SVG file.")
@click.option("--json", "json_file", type=FILE, help="Write every figure to this file.")
@click.option("--keep", is_flag=True, help="Leave the guest up.")
@click.option("--again", is_flag=True, help="Use a kept guest, and copy the checkout in.")
@click.option("--folder", type=FILE, default=parts.CACHE / "lab", help="For the guest and the daemon's logs.")
def main(
    names: tuple[str, ...],
    rounds: int,
    jvm_cpus: int | None,
    trace: Path | None,
    cores: int,
    dilation: int,
    picture_file: Path | None,
    json_file: Path | None,
    keep: bool,
    again: bool,
    folder: Path,
    **options: Any,
) -> None:
    """Run scenarios, by default the quick ones, without the daemon and with it. Seconds are the guest's."""
    guest, chosen, started = Guest(folder), scenarios(names, jvm_cpus, trace), time.monotonic()
    if "trace" in names and not trace:
        raise click.UsageError("The scenario trace needs --trace FILE.")
    if picture_file and type(chosen[0]) is not Mix:
        raise click.UsageError("--picture needs one of mix, containers and other.")

    def progress(text: str) -> None:
        click.echo(f"[{(time.monotonic() - started) / 60:.1f} min] {text}", err=True)

    figures = {}
    try:
        lab = prepare(guest, Hardware(cores=cores, dilation=dilation), again, chosen)
        click.echo(
            f"Linux {lab.run('uname -r')}, {lab.cpus} CPUs, clock slowed {guest.hardware.dilation} times."
        )
        for scenario in chosen:
            progress(f"running {scenario.name}; the daemon's account goes to {folder / scenario.name}.txt")
            lab.account = folder / f"{scenario.name}.txt"
            lab.account.write_text("")
            began, foreign = time.monotonic(), foreign_cpu_seconds(guest)
            turns = rounds if isinstance(scenario, Mix | Timed) else 1
            results = figures[scenario.name] = runner.run(lab, scenario, Options(**options), turns)
            click.echo(f"\n## {scenario.name}\n\n{scenario.report(results)}")
            foreign = (foreign_cpu_seconds(guest) - foreign) / (time.monotonic() - began)
            click.echo(f"\nMeanwhile, all else on the host used {foreign:.2f} CPUs.")
            if json_file:
                json_file.write_text(json.dumps(figures, default=asdict))
            if picture_file and scenario is chosen[0]:
                picture_file.write_text(picture({arm: results[arm] for arm in (ALONE, DAEMON, CEILING)}))
        progress("done")
    finally:
        if not (keep or again):
            guest.halt()


if __name__ == "__main__":
    main()
