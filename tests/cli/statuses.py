"""Made-up statuses of machines of any size."""

import math
import random
import socketserver
import threading
from contextlib import contextmanager
from dataclasses import replace

import msgspec

from gpenergyd.daemon.protocol import SOCKET_NAME, socket_address
from gpenergyd.model.status import CpuStatus, Decision, Moment, Status


def make_status(cpus=8, *, threads=2, packages=1, ticks=120, **changes):
    """The first quarter of the cores is active, the second parked, and the rest offline."""
    rng = random.Random(ticks)
    cores = cpus // threads

    def cpu_status(cpu):
        core = cpu % cores
        state = "active" if core < cores / 4 else "parked" if core < max(2, cores / 2) else "offline"
        load = rng.uniform(0.1, 0.8) * (state == "active")
        sleep = {"active": (900 * load, 0.8 - load), "parked": (2.0, 0.99), "offline": (0.0, None)}[state]
        place = cpu, core, core * packages // cores
        return CpuStatus(*place, state, load, load * 0.9, 0.08 * bool(load), *sleep)

    def moment(tick):
        level = cpus * (0.12 + 0.07 * math.sin(tick / 9))
        demand = max(0, level + random.Random(tick).gauss(0, cpus / 50))
        return Moment(1.8e9 + tick, demand, level, cpus / 50, max(1, round(2 * level)))

    every = tuple(map(cpu_status, range(cpus)))
    reason = "Demand of 1.1 CPUs is forecast, and 2 active CPUs keep blocking within the limit."
    status = Status(
        mode="managing",
        reason=reason,
        cpus=every,
        demand=sum(cpu.utilization for cpu in every),
        forecast=cpus * 0.12,
        forecast_sd=cpus / 50,
        blocking=0.031,
        max_blocking=0.1,
        watts=14.25,
        notes=('Parked cores stay online: offline = "auto" waits for the meter.',),
        repinned_threads=12,
        pid=4242,
        ticks=ticks,
        bursts=3,
        changes=9,
        decisions=tuple(
            Decision(1.8e9 + 10 * n, 2, cpus - 2, 0, f"Decision {n}. {reason}") for n in range(9)
        ),
        history=tuple(map(moment, range(max(0, ticks - 120), ticks))),
    )
    return replace(status, **changes)


@contextmanager
def serving(runtime_dir, status):
    """Answer on a control socket with whatever `status()` returns."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            self.rfile.readline()
            self.wfile.write(msgspec.json.encode({"result": status()}))

    with socket_address(runtime_dir) as address:
        server = socketserver.UnixStreamServer(address, Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
        (runtime_dir / SOCKET_NAME).unlink()
