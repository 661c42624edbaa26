"""What it costs the daemon to watch a small and a large machine, and to be watched.

The machines are built in a temporary folder, so the kernel's own time to answer is not included.
"""

import tempfile
import time
from functools import partial
from itertools import count
from pathlib import Path

from gpenergyd.cli.top.screen import draw
from gpenergyd.config import ProtectConfig
from gpenergyd.daemon.exposition import exposition
from gpenergyd.host.irq.interrupts import Interrupts
from gpenergyd.host.kernel.constraints import read_constraints
from gpenergyd.host.kernel.topology import read_topology
from gpenergyd.host.ledger import Ledger
from gpenergyd.host.sensors.meters import find_meter
from gpenergyd.model.history import Counters
from tests.cli.statuses import make_status
from tests.host.sysroot import build_machine
from tools.markdown import print_head, print_row

MACHINES = [(8, 32), (256, 1024)]
"""CPUs and interrupts."""
PACKAGES = 2


def milliseconds(call, repeats=1):
    start = time.process_time()
    for _ in range(repeats):
        call()
    return (time.process_time() - start) / repeats * 1e3


def steering(root, cpus):
    interrupts = Interrupts(root, Ledger(root / "ledger", "boot"))
    clock, active, every = count(), frozenset(range(cpus // 4)), frozenset(range(cpus))

    def tick():
        interrupts.steer(active, every, ProtectConfig(), next(clock))

    yield "Steering, the worst tick after a change of plan", max(milliseconds(tick) for _ in range(30))
    yield "Steering, the mean tick under one plan", milliseconds(tick, 600)
    yield (
        "Finding the CPUs that interrupts need online",
        milliseconds(partial(interrupts.needs_online, active)),
    )
    yield "Giving every interrupt back", milliseconds(interrupts.release)


def measure(root, cpus, irqs):
    machine = build_machine(root, cores=cpus // 2 // PACKAGES, packages=PACKAGES).fire(irqs - 1, 1)
    for irq in range(irqs):
        machine.add_irq(irq, f"0-{cpus - 1}")
    for package in range(PACKAGES):
        machine.write_all(f"sys/class/powercap/intel-rapl:{package}", name=f"package-{package}", energy_uj=1)
    programs, meter, clock = {f"program{n}" for n in range(300)}, find_meter(root), count()
    status = make_status(cpus, packages=PACKAGES)
    yield "Reading the topology", milliseconds(partial(read_topology, root), 3)
    yield "Reading the constraints", milliseconds(partial(read_constraints, root, programs), 200)
    yield "Reading RAPL", milliseconds(lambda: meter.watts(next(clock)), 200)
    yield from steering(root, cpus)
    yield "One scrape or textfile", milliseconds(partial(exposition, status, Counters(), 0), 20)
    yield "Laying out one frame of `top`", milliseconds(partial(draw, status, 80, 24), 20)


def main():
    columns = []
    for cpus, irqs in MACHINES:
        with tempfile.TemporaryDirectory(dir="/dev/shm") as root:
            columns.append(dict(measure(Path(root), cpus, irqs)))
    print_head("CPU time in ms", *(f"{cpus} CPUs, {irqs} interrupts" for cpus, irqs in MACHINES))
    for name in columns[0]:
        print_row(name, *(f"{column[name]:.2f}" for column in columns))


if __name__ == "__main__":
    main()
