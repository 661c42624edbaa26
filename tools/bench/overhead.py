"""What the daemon costs, and how fast it reacts, on this machine's own kernel."""

import math
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median

import click
import numpy as np

from gpenergyd.config import Config, load_config
from gpenergyd.control.controller import Controller
from gpenergyd.control.migrator.rhythm import Rhythm
from gpenergyd.daemon.client import ask
from gpenergyd.daemon.protocol import Request
from gpenergyd.daemon.report import Report
from gpenergyd.host.kernel.procfs import Procfs, cpu_seconds
from gpenergyd.host.ledger import Ledger
from gpenergyd.host.sensors.sampler import Sampler
from gpenergyd.host.threads.tasks import Tasks
from gpenergyd.model.cpus import NO_CPUS
from gpenergyd.model.sample import Sample
from gpenergyd.model.status import Status
from gpenergyd.model.topology import Topology
from tools.bench.inputs import GPENERGYCTL
from tools.bench.managed import Managed, compiled, managed
from tools.markdown import print_head, print_row

Rows = Iterator[tuple[str, str]]
NO_WAIT = "settle=1"
"""For the reaction times, which do not depend on it."""


def resident_mb(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def cpu_shares(pids: list[int], seconds: float, first: Callable[[], object]) -> list[float]:
    before = [cpu_seconds(pid) or 0 for pid in pids]
    first()
    time.sleep(seconds)
    return [((cpu_seconds(pid) or 0) - start) / seconds for pid, start in zip(pids, before, strict=True)]


def many(copies: dict[str, int]) -> list[str]:
    """Prints each copy's id."""
    loops = (f"for i in $(seq {count}); do {command} & echo $!; done; " for command, count in copies.items())
    return ["sh", "-c", f"{''.join(loops)}wait"]


def numbers(daemon: Managed) -> list[float]:
    assert daemon.process.stdout
    return [float(word) for word in daemon.process.stdout.readline().split() if word[0].isdigit()]


def cost(workload: str, seconds: int) -> Rows:
    """Default settings. Of 500 processes, 50 wake ten times a second and the others every two seconds."""
    load = many({f"{workload} 1 2000 20": 450, f"{workload} 1 100 20": 50})
    with managed(load) as daemon:
        daemon.wait_for(lambda status: status.repinned_threads >= 500, seconds=240)
        for title, commands in (
            ("a steady plan", []),
            ("the plan changing twice a minute", ["pause", "resume"]),
        ):
            with subprocess.Popen(["top", "-b", "-d", "1"], stdout=subprocess.DEVNULL) as top:
                time.sleep(5)
                first, shares = daemon.status(), []
                for half_minute in range(2 * math.ceil(seconds / 60)):
                    request = commands and Request(commands[half_minute % 2])
                    change = partial(ask, daemon.runtime_dir, request, Status) if request else lambda: None
                    shares.append(cpu_shares([daemon.pid, top.pid], 30, change))
                top.kill()
            ours, tops = np.mean(shares, axis=0)
            changes = daemon.status().changes - first.changes
            yield (
                f"CPU with 500 processes and {title}",
                f"{ours:.3%} of one CPU, {ours / tops:.2f} of `top`'s; {changes} changes",
            )
        yield "resident memory", f"{resident_mb(daemon.pid):.1f} MB"


def status(*_: object) -> Rows:
    with managed(["sleep", "60"]) as daemon:
        daemon.wait_for(lambda status: status.ticks)
        command = [GPENERGYCTL, "--runtime-dir", daemon.runtime_dir, "status"]
        times = []
        for _ in range(11):
            start = time.perf_counter()
            subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
            times.append(time.perf_counter() - start)
        yield "`gpenergyctl status`", f"median {median(times) * 1e3:.0f} ms"


def forks(workload: str, _: int) -> Rows:
    with managed(many({f"{workload} 1 100 50": 21}), NO_WAIT) as daemon:
        stormer, *parents = (int(numbers(daemon)[0]) for _ in range(21))
        daemon.wait_for(lambda status: status.repinned_threads == 21)
        times = []
        for parent in parents:
            os.kill(parent, signal.SIGHUP)
            times.append(max(numbers(daemon)[1] for _ in range(2)))
            time.sleep(0.2)
        yield (
            "a first fork's child and grandchild are widened",
            f"median {median(times):.1f} ms, worst {max(times):.1f}",
        )
        start, used, count = time.monotonic(), cpu_seconds(daemon.pid) or 0, 0.0
        for _ in range(10):
            os.kill(stormer, signal.SIGQUIT)
            count += numbers(daemon)[0]
        seconds = time.monotonic() - start
        share = ((cpu_seconds(daemon.pid) or 0) - used) / seconds
        yield (
            f"a storm of {count / seconds:.0f} forks a second",
            f"{share:.2%} of one CPU",
        )


def launches(*_: object) -> Rows:
    """The race that remains: a re-pinned process starts its very first program, which counts the CPUs."""
    agent = (
        "import os, signal, sys, time; "
        "signal.signal(signal.SIGUSR1, lambda *_: os.spawnlp(os.P_WAIT, sys.argv[1], *sys.argv[1:-1]))\n"
        "while True: time.sleep(1)"
    )
    # Each has a command line of its own, or the first would give all the others away as launchers.
    ways = "nproc", "sh -c nproc"
    agents = {f"{sys.executable} -c '{agent}' {how} {n}": 1 for how in ways for n in range(20)}
    with managed(many(agents), NO_WAIT) as daemon:
        pids = iter([int(numbers(daemon)[0]) for _ in agents])
        daemon.wait_for(lambda status: status.repinned_threads == len(agents))
        for how in ways:
            right = 0
            for pid in islice(pids, 20):
                while os.sched_getaffinity(pid) == os.sched_getaffinity(0):
                    time.sleep(0.5)
                os.kill(pid, signal.SIGUSR1)
                right += numbers(daemon)[0] == len(os.sched_getaffinity(0))
                time.sleep(0.3)
            yield f"`{how}` as a re-pinned process's first launch", f"counted every CPU in {right} of 20"


def bursts(workload: str, _: int) -> Rows:
    times, count = [], 2 * len(os.sched_getaffinity(0))
    # After a burst the daemon is wary for a long time, so each gets a daemon of its own.
    for _ in range(5):
        with managed(many({f"{workload} {count} 100 1000": 1}), NO_WAIT) as daemon:
            pid = int(numbers(daemon)[0])
            daemon.wait_for(lambda status: status.repinned_threads == count)
            time.sleep(1 + random.random())
            os.kill(pid, signal.SIGUSR1)
            times.append(numbers(daemon)[0])
    yield "from a burst to a wider mask", f"median {median(times):.0f} ms, worst {max(times):.0f}"


def threads(workload: str, _: int) -> Rows:
    for count in (1_000, 10_000):
        with tempfile.TemporaryDirectory() as folder:
            tasks = Tasks(
                Path("/"),
                Procfs(),
                Ledger(Path(folder, "ledger"), ""),
                load_config([], [NO_WAIT]),
                tree_only=True,
            )
            load = [subprocess.Popen([workload, "100", "1000", "20"]) for _ in range(count // 100)]
            try:
                yield f"CPU time with {count:,} threads", thread_costs(tasks, len(load))
            finally:
                for process in load:
                    process.kill()
                    process.wait()


def thread_costs(tasks: Tasks, processes: int) -> str:
    def milliseconds(avoid: frozenset[int], thorough: bool | None = None) -> float:
        start = time.process_time()
        tasks.avoid(avoid)
        list(tasks.scan(thorough) if thorough is not None else ())
        tasks.repin()
        return (time.process_time() - start) * 1e3

    last = frozenset({max(os.sched_getaffinity(0))})
    table = tasks.table.in_scope.values()
    while sum(each.movable for each in table) < processes:
        time.sleep(2)
        milliseconds(NO_CPUS, thorough=True)
    costs = {"process scan": milliseconds(NO_CPUS, False), "thread scan": milliseconds(NO_CPUS, True)}
    costs |= {"narrowing": milliseconds(last), "widening": milliseconds(NO_CPUS)}
    return ", ".join(f"{name} {cost:.1f} ms" for name, cost in costs.items())


def demand_at(tick: int, cpus: int, noise: np.random.Generator) -> float:
    return cpus * (0.25 + 0.15 * np.sin(tick / 86400 * 2 * np.pi)) * noise.lognormal(0, 0.1)


def large(*_: object) -> Rows:
    cpus, noise, config = 512, np.random.default_rng(0), Config()
    topology, totals, times = Topology.uniform(cpus), np.zeros(cpus, int), []
    controller = Controller(topology, config)
    with tempfile.TemporaryDirectory() as folder:
        stat = Path(folder, "proc/stat")
        stat.parent.mkdir()
        sampler = None
        for tick in range(400):
            active = list(controller.plan.active)
            totals[active] += noise.binomial(
                100, min(1, demand_at(tick, cpus, noise) / len(active)), len(active)
            )
            rows = (
                f"cpu{n} {10**8 + busy} 0 0 {10**9 + 100 * tick - busy} 0 0 0 0 0 0\n"
                for n, busy in enumerate(totals)
            )
            stat.write_text(f"cpu  0\n{''.join(rows)}intr {' 0' * 4000}\nctxt 1\nprocesses 1\n")
            sampler = sampler or Sampler(Path(folder), None)
            time.sleep(0.05)  # Caches go cold between real ticks too.
            start = time.process_time()
            if sample := sampler.sample(topology.cpus):
                controller.step(sample)
            times.append((time.process_time() - start) * 1e3)
    yield (
        "a tick of 512 CPUs, from a built /proc/stat",
        f"mean {np.mean(times):.2f} ms, worst {max(times):.1f}",
    )


def week(*_: object) -> Rows:
    cpus, noise = 32, np.random.default_rng(0)
    controller = Controller(Topology.uniform(cpus), Config(), rhythm=Rhythm({}, refits_itself=False))
    report, days = Report(controller.plan, "managing"), []
    for tick in range(1, 7 * 86400 + 1):
        utilization, active = np.zeros(cpus), list(controller.plan.active)
        utilization[active] = min(1, demand_at(tick, cpus, noise) / len(active))
        sample = Sample(tick, 1.8e9 + tick, 1.0, utilization)
        report.sampled(sample, controller.step(sample))
        report.planned(controller.plan, "managing")
        if tick % 86400 == 0:
            days.append(resident_mb(os.getpid()))
    yield "memory growth from day 1 to day 7 of a simulated week", f"{days[-1] - days[0]:+.2f} MB"


PARTS = {part.__name__: part for part in (cost, status, forks, launches, bursts, threads, large, week)}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--seconds", default=120, show_default=True, help="How long steady use of the CPU is measured.")
def main(parts: tuple[str, ...], seconds: int) -> None:
    """It touches only processes of its own, and needs a quiet machine with two CPUs or more."""
    print_head("what", "measured")
    with compiled("guest/programs/workload.c") as workload:
        for name in parts or PARTS:
            for title, figure in PARTS[name](workload, seconds):
                print_row(title, figure)


if __name__ == "__main__":
    main()
