"""Request latency with and without the daemon, at its default settings."""

import os
import select
import subprocess
from contextlib import suppress
from statistics import fmean, quantiles

import click

from gpenergyd.model.errors import UserError
from tools.bench.managed import compiled, managed

CPUS = len(os.sched_getaffinity(0))
SERVICES = {"server": (1, 1.0), "pool": (CPUS, 50.0)}
"""The tasks in a request, and the milliseconds in a task."""


def p99(latencies: str) -> float:
    return quantiles(map(float, latencies.split()), n=100, method="inclusive")[-1]


def under_daemon(command: list[str]) -> tuple[float, float]:
    """The p99 of the whole run, the daemon's learning included, and the mean share of CPUs parked."""
    parked = []
    with managed(command) as daemon:
        assert daemon.process.stdout
        while not select.select([daemon.process.stdout], [], [], 2)[0]:
            with suppress(UserError):
                parked.append(fmean(cpu.state != "active" for cpu in daemon.status().cpus))
        return p99(daemon.process.stdout.read()), fmean(parked)


@click.command()
@click.option("--seconds", default=60, show_default=True, help="Of each run; there are two a row.")
@click.option(
    "--load", "loads", multiple=True, type=float, default=(5, 20, 50), help="Percent of the machine."
)
@click.option(
    "--service", "services", multiple=True, type=click.Choice(list(SERVICES)), default=list(SERVICES)
)
def main(seconds: int, loads: tuple[float, ...], services: tuple[str, ...]) -> None:
    """An open-loop server with 1 ms requests, and a pool that fans out over every CPU for 50 ms."""
    print(
        "| service | load | p99 alone, ms | with gpenergyd | rise | CPUs parked |\n|---|---|---|---|---|---|"
    )
    with compiled("bench/requests.c") as program:
        for service in services:
            fan_out, work_ms = SERVICES[service]
            for load in loads:
                rate = load / 100 * CPUS * 1e3 / (fan_out * work_ms)
                threads = fan_out if fan_out > 1 else 4 * CPUS
                command = [program, *map(str, (threads, seconds, rate, fan_out, work_ms))]
                alone = p99(subprocess.check_output(command, text=True))
                beside, parked = under_daemon(command)
                rise = f"{beside - alone:+.2f} ms, {beside / alone - 1:+.0%}"
                print(
                    f"| {service} | {load:g}% | {alone:.2f} | {beside:.2f} | {rise} | {parked:.0%} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
