"""What forks cost the service, and the paper's experiments, in the emulated guest."""

import os
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from statistics import median

import click

from tools.guest.qemu import KERNELS, MODULE, Guest, Hardware, booted
from tools.guest.service import Service

Row = tuple[str, str]


def spread(milliseconds: list[float]) -> str:
    low, high = min(milliseconds), max(milliseconds)
    return f"median {median(milliseconds):.0f} ms, {low:.0f} to {high:.0f} (n = {len(milliseconds)})"


def forks(service: Service, repeats: int) -> Iterator[Row]:
    service.configure({"migrator.settle": 2})
    service.start()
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


@click.command()
@click.option("--kernel", type=click.Choice(KERNELS), default=KERNELS[-1], show_default=True)
@click.option("--repeats", type=click.IntRange(1), default=7, show_default=True)
@click.option("--paper", is_flag=True, help="Run the paper's experiments in the guest instead.")
def main(kernel: str, repeats: int, paper: bool) -> None:
    """Boots a guest, unless GPENERGYD_GUEST names one that is up."""
    live = os.environ.get("GPENERGYD_GUEST")
    with nullcontext(Guest(Path(live))) if live else booted(Hardware(kernel)) as guest:
        guest.sync() if live else guest.install()
        service = Service(guest)
        service.stop()
        if paper:
            tool = f"tools.bench.paper_experiments --whole-machine --rounds {repeats}"
            print(guest.run(f"{MODULE} {tool}", timeout=7200))
            return
        print(f"| Linux {guest.run('uname -r')} | measured |\n|---|---|")
        for title, figure in forks(service, repeats):
            print(f"| {title} | {figure} |", flush=True)
        service.end_loads()


if __name__ == "__main__":
    main()
