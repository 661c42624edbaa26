"""`make demo`: the real daemon on a load of its own, then a replay of a larger machine.

The daemon runs as `gpenergyd -- COMMAND`, so it needs no root and touches only the demo's own processes.
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from rich.text import Text

from gpenergyd.cli.conventions import console
from gpenergyd.daemon.client import ask, fetch_status
from gpenergyd.daemon.protocol import Request
from gpenergyd.host.sensors.sleep import SleepSensor
from gpenergyd.model.cpus import MAX_CPUS, CpuSet, format_cpus
from gpenergyd.model.errors import UserError
from gpenergyd.model.status import Status
from gpenergyd.store import write_atomically
from tools.demo.wakeups import Wakeups, compare, count_wakeups

PROGRAMS = Path(sys.executable).parent
# A faster clock, and no wait to settle. On two CPUs the default limit parks only below a tenth of a CPU.
SETTINGS = ("predictor.tick=0.25", "migrator.settle=1", "migrator.max_blocking=0.3")
BAR_WIDTH = 16
SHOWN_SECONDS = 3
REPLAY_CPUS = 32

out = console()


@dataclass(frozen=True)
class Phase:
    title: str
    share: float
    """Of each CPU."""
    parks: bool
    """Whether it should end with cores parked, or with all of them active."""
    deadline: float
    """In seconds from the start. The last leaves time for the replay within a minute."""


@dataclass(frozen=True)
class Second:
    parked: CpuSet
    """The CPUs that were outside a worker's mask both at its start and at its end."""
    wakeups: Wakeups


BEFORE = Phase("Light load, with the daemon paused", 0.01, parks=False, deadline=5)
PARKING = Phase("The daemon resumes", 0.01, parks=True, deadline=17)
RISING = Phase("The load rises", 1.0, parks=False, deadline=23)
FALLING = Phase("The load falls", 0.01, parks=True, deadline=48)


class Run:
    """The daemon and its load, and a line on them each second."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.share_file = folder / "share"
        self.counts_file = folder / "counts"
        self.cpus = frozenset(os.sched_getaffinity(0))
        self._sensor = SleepSensor(Path("/"))
        self.worker = 0
        self._start = time.monotonic()

    def set_share(self, share: float) -> None:
        write_atomically(self.share_file, str(share).encode(), durable=False)

    @contextmanager
    def started(self) -> Iterator[None]:
        self.set_share(BEFORE.share)
        np.zeros(MAX_CPUS, np.int64).tofile(self.counts_file)
        daemon = [PROGRAMS / "gpenergyd", "--runtime-dir", self.folder, "--config", os.devnull]
        load = [sys.executable, "-m", "tools.demo.load", self.share_file, self.counts_file, str(os.getpid())]
        command = [*daemon, *(f"--set={setting}" for setting in SETTINGS), "--", *load]
        log = self.folder / "log"
        with (
            log.open("w") as errors,
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors) as child,
        ):
            try:
                if not (workers := child.stdout.readline().split()):
                    raise UserError(f"the daemon did not start: {log.read_text()}")
                self.worker, self._start = int(workers[0]), time.monotonic()
                yield
            finally:
                self.share_file.unlink()

    def _look(self) -> tuple[CpuSet, Wakeups]:
        mask = frozenset(os.sched_getaffinity(self.worker))
        return mask, count_wakeups(self._sensor, self.counts_file, self.cpus)

    def show(self, phase: Phase) -> list[Second]:
        """The seconds in which the kernel showed the masks that the phase should bring."""
        out.print(f"\n{phase.title}", style="bold")
        self.set_share(phase.share)
        seconds: list[Second] = []
        mask, counts = self._look()
        while True:
            time.sleep(1)
            (earlier_mask, earlier), (mask, counts) = (mask, counts), self._look()
            second, status = (
                Second(self.cpus - mask - earlier_mask, counts.since(earlier)),
                fetch_status(self.folder),
            )
            out.print(self._line(status, mask, second.wakeups), no_wrap=True)
            if bool(second.parked) == phase.parks:
                seconds.append(second)
            if len(seconds) == SHOWN_SECONDS or time.monotonic() > self._start + phase.deadline:
                break
        if phase is not BEFORE:
            out.print(f"  {status.reason}", style="italic")
        return seconds

    def _line(self, status: Status, mask: CpuSet, wakeups: Wakeups) -> Text:
        busy = round(BAR_WIDTH * min(status.demand / len(self.cpus), 1))
        states = [cpu.state == "active" for cpu in status.cpus if cpu.cpu in self.cpus]
        lamps = [("●", "green") if active else ("○", "blue") for active in states]
        return Text.assemble(
            (f"{time.monotonic() - self._start:4.0f} s  ", "dim"),
            ("█" * busy, "yellow"),
            ("·" * (BAR_WIDTH - busy), "dim"),
            f" {status.demand:5.2f} CPUs  ",
            *(lamps if len(lamps) <= BAR_WIDTH else []),
            f" {sum(states)} of {len(states)} active  ",
            f"woke {sum(map(bool, wakeups.ours.values()))}  ",
            (f"mask {format_cpus(mask)}", "cyan"),
        )


def live(folder: Path) -> None:
    run = Run(folder)
    out.rule("1. The daemon, on this machine", align="left")
    if len(run.cpus) < 2:
        out.print("There is only one CPU here, so none can be parked.")
        return
    out.print(
        f"gpenergyd manages {len(run.cpus)} workers of its own, and nothing else. Each line shows the "
        "machine's demand, its CPUs (● active, ○ parked), how many of them the workers woke, and the "
        "affinity mask that the kernel reports for a worker."
    )
    out.print(f"To keep it short: --set {' --set '.join(SETTINGS)}", style="dim")
    with run.started():
        ask(folder, Request("pause"), Status)
        before = [second.wakeups for second in run.show(BEFORE)]
        ask(folder, Request("resume"), Status)
        if not (parked := run.show(PARKING)):
            out.print(
                "\nNo core could be spared, so no wake-ups fell. Try it on a quieter machine.", style="yellow"
            )
            return
        cpus = parked[-1].parked
        after = [second.wakeups for second in parked if second.parked >= cpus]
        out.print("", *compare(before, after, cpus), sep="\n")
        shown = run.show(RISING) and run.show(FALLING)
    if shown:
        out.print("\nCores were parked, given back for the load, and parked again.", style="bold")
    else:
        out.print("\nThe cores did not follow the load in time. Is the machine busy?", style="yellow")


def write_day(path: Path) -> None:
    """A made-up server's day, in percent of the machine: office hours, a nightly job, and noise."""
    random = np.random.default_rng(1)
    seconds = np.arange(0, 86400, 15)
    hour = seconds / 3600
    usual = 6 + 42 * np.exp(-(((hour - 14) / 4) ** 2)) + 30 * ((hour > 2) & (hour < 3))
    drift = np.convolve(random.normal(size=len(hour)), 0.9 ** np.arange(60), mode="same")
    percent = np.clip(usual * np.exp(0.05 * drift + 0.05 * random.normal(size=len(hour))), 0, 100)
    np.savetxt(
        path, np.c_[seconds, percent], fmt=("%d", "%.2f"), delimiter=",", header="time,cpu", comments=""
    )


def replay(folder: Path) -> None:
    out.print()
    out.rule(f"2. A made-up day on a server with {REPLAY_CPUS} CPUs", align="left")
    out.print(f"$ gpenergyctl replay day.csv --cpus {REPLAY_CPUS}\n", style="bold")
    write_day(folder / "day.csv")
    command = [PROGRAMS / "gpenergyctl", "replay", "day.csv", "--cpus", str(REPLAY_CPUS)]
    if status := subprocess.run(command, cwd=folder).returncode:
        sys.exit(status)
    gpenergyctl = os.path.relpath(PROGRAMS / "gpenergyctl")
    out.print("\nTry it on your own load:", style="bold")
    out.print(
        f"  {gpenergyctl} doctor\n  {gpenergyctl} record load.csv --for 1h\n  {gpenergyctl} replay load.csv"
    )


def main() -> None:
    # A socket's path must be short, which one under TMPDIR need not be.
    with TemporaryDirectory(prefix="gpenergyd-demo-", dir="/tmp") as folder:
        try:
            live(Path(folder))
            replay(Path(folder))
        except UserError as error:
            sys.exit(f"demo: {error}")
        except KeyboardInterrupt:
            sys.exit(130)


if __name__ == "__main__":
    main()
