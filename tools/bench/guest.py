"""How fast the service gives cores back, and how quiet parked ones are, in the emulated guest."""

import os
import random
import time
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from statistics import fmean, median

import click

from tools.guest.qemu import CPUS, KERNELS, MODULE, Guest, booted
from tools.guest.service import Service

Row = tuple[str, str]


def spread(milliseconds: list[float]) -> str:
    low, high = min(milliseconds), max(milliseconds)
    return f"median {median(milliseconds):.0f} ms, {low:.0f} to {high:.0f} (n = {len(milliseconds)})"


def interrupts(service: Service) -> Iterator[Row]:
    # Emulation's own delays would otherwise change the plan while interrupts are counted.
    service.configure({"migrator.min_active": 2, "migrator.max_blocking": 0.5})
    workers = service.load("workload 12 20 100")
    before = service.interrupt_rates(8)
    service.start()
    parked = CPUS - service.wait_parked(workers)
    time.sleep(5)
    parked -= service.wait_parked(workers)
    after = service.interrupt_rates(8)
    was, now = (fmean(rates[cpu] for cpu in parked) for rates in (before, after))
    yield (
        f"interrupts a second on each of {len(parked)} parked CPUs",
        f"{was:.0f} to {now:.1f}: {now / was - 1:.0%}",
    )


def forks(service: Service, repeats: int) -> Iterator[Row]:
    parents = [service.load("workload 1 200") for _ in range(repeats + 1)]
    times = []
    for parent in parents[1:]:
        service.wait_parked(parent)
        times.append(max(ms for _, ms in service.tell(parent, "HUP", "widened", lines=2)))
    yield "a first fork's child and grandchild are widened", spread(times)

    service.wait_parked(parents[0])
    before = int(service.show("CPUUsageNSec"))
    [(count, ms)] = service.tell(parents[0], "QUIT", "stormed")
    used = (int(service.show("CPUUsageNSec")) - before) / 1e6
    yield f"the daemon's CPU in a storm of {count / ms * 1e3:.0f} forks a second", f"{used / ms:.1%}"


def bursts(service: Service, repeats: int) -> Iterator[Row]:
    # The emulated daemon's own load would keep two cores active, and more spinning threads than four would
    # measure the emulator's queue.
    service.configure({"migrator.max_blocking": 0.5})
    service.ask("reload")
    workers = service.load("workload 4")
    times = []
    for _ in range(repeats):
        service.wait_parked(workers, at_most=2)
        # Bursts come at any moment of a tick, and of the pressure trigger's window.
        time.sleep(1 + random.random())
        service.wait_parked(workers, at_most=2)
        times.append(service.tell(workers, "USR1", "released")[0][0])
        service.run(f"kill -USR2 {workers.pid}")
    yield "from 4 threads spinning on 2 CPUs to a wider mask", spread(times)


@click.command()
@click.option("--kernel", type=click.Choice(KERNELS), default=KERNELS[-1], show_default=True)
@click.option("--repeats", type=click.IntRange(1), default=7, show_default=True)
@click.option("--paper", is_flag=True, help="Run the paper's experiments in the guest instead.")
def main(kernel: str, repeats: int, paper: bool) -> None:
    """Boots a guest, unless GPENERGYD_GUEST names one that is up."""
    live = os.environ.get("GPENERGYD_GUEST")
    with nullcontext(Guest(Path(live))) if live else booted(kernel) as guest:
        guest.sync() if live else guest.install()
        service = Service(guest)
        service.stop()
        if paper:
            tool = f"tools.bench.paper_experiments --whole-machine --rounds {repeats}"
            print(guest.run(f"{MODULE} {tool}", timeout=7200))
            return
        print(f"| Linux {guest.run('uname -r')} | measured |\n|---|---|")
        for rows in (interrupts(service), forks(service, repeats), bursts(service, repeats)):
            for title, figure in rows:
                print(f"| {title} | {figure} |", flush=True)
            service.end_loads()


if __name__ == "__main__":
    main()
