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
from gpenergyd.daemon.client import fetch_status
from gpenergyd.model.cpus import CpuSet, format_cpus
from gpenergyd.model.errors import UserError
from gpenergyd.model.status import Status
from gpenergyd.store import write_atomically

PROGRAMS = Path(sys.executable).parent
# A faster clock, and no wait to settle. On two CPUs the default limit parks only below a tenth of a CPU.
SETTINGS = ("predictor.tick=0.25", "migrator.settle=1", "migrator.max_blocking=0.3")
BAR_WIDTH = 16
REPLAY_CPUS = 32

out = console()


@dataclass(frozen=True)
class Phase:
    title: str
    share: float
    """Of each CPU."""
    parks: bool
    """Whether it should end with cores parked, or with all of them active."""
    longest_seconds: float


PHASES = (
    Phase("Light load", 0.02, parks=True, longest_seconds=18),
    Phase("The load rises", 1.0, parks=False, longest_seconds=6),
    Phase("The load falls", 0.02, parks=True, longest_seconds=32),
)


class Run:
    """The daemon and its load, and a line on them each second."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.share_file = folder / "share"
        self.cpus = frozenset(os.sched_getaffinity(0))
        self.worker = 0
        self._start = time.monotonic()

    def set_share(self, share: float) -> None:
        write_atomically(self.share_file, str(share).encode(), durable=False)

    @contextmanager
    def started(self) -> Iterator[None]:
        self.set_share(PHASES[0].share)
        daemon = [PROGRAMS / "gpenergyd", "--runtime-dir", self.folder, "--config", os.devnull]
        load = [sys.executable, "-m", "tools.demo.load", self.share_file, str(os.getpid())]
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

    def show(self, phase: Phase) -> bool:
        """Whether the kernel showed the masks that the phase should bring."""
        out.print(f"\n{phase.title}", style="bold")
        self.set_share(phase.share)
        deadline, seconds_seen = time.monotonic() + phase.longest_seconds, 0
        while seconds_seen < 3 and time.monotonic() < deadline:
            time.sleep(1)
            status, mask = fetch_status(self.folder), frozenset(os.sched_getaffinity(self.worker))
            out.print(self._line(status, mask), no_wrap=True)
            seconds_seen += (mask < self.cpus) == phase.parks
        out.print(f"  {status.reason}", style="italic")
        return seconds_seen > 0

    def _line(self, status: Status, mask: CpuSet) -> Text:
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
        "demand, the CPUs (● active, ○ parked), and the affinity mask that the kernel reports for a worker."
    )
    out.print(f"To keep it short: --set {' --set '.join(SETTINGS)}", style="dim")
    with run.started():
        shown = all(run.show(phase) for phase in PHASES)
    if shown:
        out.print("\nCores were parked, given back for the load, and parked again.", style="bold green")
    else:
        out.print(
            "\nNo core could be spared for some of that time. Is the machine busy?", style="bold yellow"
        )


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
    subprocess.run(command, cwd=folder, check=True)
    gpenergyctl = os.path.relpath(PROGRAMS / "gpenergyctl")
    out.print("\nNext, on your own load:", style="bold")
    out.print(f"  {gpenergyctl} doctor\n  {gpenergyctl} record load.csv\n  {gpenergyctl} replay load.csv")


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
