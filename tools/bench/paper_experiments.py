"""Reruns the two experiments of Bui et al. on this machine: python -m tools.bench.paper_experiments --help"""

import json
import math
import os
import random
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from statistics import fmean, stdev
from tempfile import TemporaryDirectory
from typing import Any

import click
from scipy.special import stdtrit

from gpenergyd.cli.conventions import run
from gpenergyd.daemon.client import fetch_status
from gpenergyd.model.errors import NotPermittedError, NotRunningError, UserError
from gpenergyd.store import RUNTIME_DIR
from tools import markdown

DAEMON = [str(Path(sys.executable).with_name("gpenergyd")), "--config", os.devnull]
ARMS = {
    "none": [],
    "parked": ["migrator.offline=never"],
    "offline": ["migrator.offline=always", "migrator.offline_after=2", "migrator.offline_interval=0"],
}
FIGURES = {
    "gzip_ms": "a batch of ten gzips, ms",
    "compressor_ms": "a long-lived compressor's job, ms",
    "compressor_joules": "joules a compressor's job",
    "stress_cpus": "CPUs that `stress` got",
    "stress_joules": "joules a CPU-second of `stress`",
}
Result = dict[str, Any]


def run_trial(arm: str, seconds: int, batches: int, whole_machine: bool) -> Result:
    trial = [sys.executable, "-m", "tools.bench.paper_trial", arm, str(seconds), str(batches)]
    daemon = [
        *DAEMON,
        *(f"--set={setting}" for setting in [*ARMS[arm], "savings.experiments=false", "settle=3"]),
    ]
    if arm == "none":
        return json.loads(subprocess.check_output(trial))
    if not whole_machine:
        with TemporaryDirectory() as folder:
            return json.loads(subprocess.check_output([*daemon, "--runtime-dir", folder, "--", *trial]))
    with subprocess.Popen(daemon) as process:
        try:
            return json.loads(subprocess.check_output(trial))
        finally:
            process.terminate()


def change(values: list[float], baseline: list[float]) -> str:
    """The mean change within rounds, with its 95% interval."""
    logs = [math.log(value / base) for value, base in zip(values, baseline, strict=True)]
    margin = stdtrit(len(logs) - 1, 0.975) * stdev(logs) / math.sqrt(len(logs))
    mean, low, high = (math.expm1(fmean(logs) + side * margin) for side in (0, -1, 1))
    return f"{mean:+.1%} ({low:+.1%} to {high:+.1%})"


def table(results: dict[str, list[Result]]) -> str:
    rows = []
    for key, title in FIGURES.items():
        baseline, *others = columns = [[trial["figures"][key] for trial in arm] for arm in results.values()]
        if all(map(all, columns)):
            cells = [f"{fmean(values):.3g}: {change(values, baseline)}" for values in others]
            rows.append([title, f"{fmean(baseline):.3g}", *cells])
        else:
            rows.append([title, *["no meter"] * len(results)])
    began = ([ready for trial in arm for ready in trial["ready"]] for arm in results.values())
    rows.append(["measurements that began in that state", *(f"{sum(arm)} of {len(arm)}" for arm in began)])
    return markdown.table(["", "no daemon", *(f"cores {arm}" for arm in list(results)[1:])], rows)


@click.command("paper_experiments")
@click.option("--rounds", type=click.IntRange(2), default=3, show_default=True, help="Trials of each arm.")
@click.option("--seconds", type=click.IntRange(1, 180), default=4, show_default=True, help="Of each load.")
@click.option("--batches", type=click.IntRange(1), default=4, show_default=True, help="Of gzips, a trial.")
@click.option(
    "--whole-machine",
    is_flag=True,
    help="Let the daemon re-pin every process, steer IRQs and take cores offline. Needs root.",
)
def main(rounds: int, seconds: int, batches: int, whole_machine: bool) -> None:
    """Compare `stress`, batches of gzips and long-lived compressors with and without the daemon.

    By default the daemon manages this tool's own processes and nothing else.
    """
    if missing := [program for program in ("stress", "gzip") if not shutil.which(program)]:
        raise UserError(f"install {' and '.join(missing)} first")
    if whole_machine and os.geteuid():
        raise NotPermittedError("--whole-machine needs root")
    with suppress(NotRunningError):
        fetch_status(RUNTIME_DIR)
        raise UserError("gpenergyd is running, so there is nothing to compare with: systemctl stop gpenergyd")

    results: dict[str, list[Result]] = {arm: [] for arm in ARMS if whole_machine or arm != "offline"}
    order = random.Random(1)
    for number in range(1, rounds + 1):
        for arm in order.sample(list(results), len(results)):
            click.echo(f"round {number} of {rounds}: {arm}", err=True)
            results[arm].append(run_trial(arm, seconds, batches, whole_machine))
    click.echo(table(results))


if __name__ == "__main__":
    run(main)
