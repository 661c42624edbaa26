"""What /proc says of processes and threads. Readers raise one of `GONE` when the task has exited."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from gpenergyd.model.cpus import CpuSet, parse_cpus

GONE = (FileNotFoundError, ProcessLookupError, PermissionError)
"""A task that hidepid hides from us is as good as gone."""
CLOCK_TICKS = os.sysconf("SC_CLK_TCK")
REAL_TIME_POLICIES = (os.SCHED_FIFO, os.SCHED_RR, 6)  # The last is SCHED_DEADLINE.

_PF_FORKNOEXEC, _PF_KTHREAD = 0x40, 0x00200000
_INTERRUPTS = 1 << signal.SIGINT - 1 | 1 << signal.SIGQUIT - 1


class Stat(NamedTuple):
    """A thread's stat file. Times are in clock ticks."""

    name: str
    parent: int
    session: int
    kernel: bool
    forked: bool
    """It has executed nothing since it was forked."""
    reaped: int
    """Grows whenever it reaps a child, and survives `exec`."""
    ignored_interrupts: int
    """Which of SIGINT and SIGQUIT it ignores, as bits."""
    cpu_time: int
    start: int
    cpu: int
    """Where it last ran."""
    real_time: bool


class Schedstat(NamedTuple):
    """A thread's totals since it started."""

    running: float
    """Seconds on a CPU."""
    waiting: float
    """Seconds in a run queue."""
    turns: int
    """How often it was given a CPU: once a wake-up, and once more whenever it was preempted."""


def read_file(path: str) -> bytes:
    """As `Path.read_bytes` at a third of the cost, which matters over thousands of threads."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        chunks = []
        while chunk := os.read(descriptor, 1 << 16):
            chunks.append(chunk)
        return b"".join(chunks)
    finally:
        os.close(descriptor)


@contextmanager
def psutil_at(root: Path) -> Iterator[None]:
    """Have psutil read the /proc below `root`."""
    before, psutil.PROCFS_PATH = psutil.PROCFS_PATH, f"{root}/proc"
    try:
        yield
    finally:
        psutil.PROCFS_PATH = before


def uptime() -> float:
    """Seconds since boot."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def boot_ticks() -> int:
    """Now, on the clock of `Stat.start`."""
    return int(uptime() * CLOCK_TICKS)


def cpu_seconds(pid: int) -> float | None:
    """All the CPU time of a process, from its CPU clock: 25 times cheaper than its stat file."""
    try:
        return time.clock_gettime(~pid << 3 | 2)
    except OSError:
        return None


class Procfs:
    def __init__(self, root: Path = Path("/")) -> None:
        self._proc = str(root / "proc")

    def boot_id(self) -> str:
        return read_file(f"{self._proc}/sys/kernel/random/boot_id").decode().strip()

    def pids(self) -> set[int]:
        return set(map(int, filter(str.isdigit, os.listdir(self._proc))))

    def tids(self, pid: int) -> list[int]:
        folder = f"{self._proc}/{pid}/task"
        # It has two links and one a thread. Most processes have one thread, and listing costs far more.
        return [pid] if os.stat(folder).st_nlink == 3 else list(map(int, os.listdir(folder)))

    def stat(self, pid: int, tid: int | None = None) -> Stat:
        # A name may hold spaces, brackets and half a character.
        head, _, tail = read_file(f"{self._proc}/{pid}/task/{tid or pid}/stat").rpartition(b") ")
        fields = tail.split()
        if not fields:
            raise ProcessLookupError(pid)
        return Stat(
            name=head.partition(b"(")[2].decode(errors="replace"),
            parent=int(fields[1]),
            session=int(fields[3]),
            kernel=bool(int(fields[6]) & _PF_KTHREAD),
            forked=bool(int(fields[6]) & _PF_FORKNOEXEC),
            reaped=int(fields[8]),
            ignored_interrupts=int(fields[30]) & _INTERRUPTS,
            cpu_time=int(fields[11]) + int(fields[12]),
            start=int(fields[19]),
            cpu=int(fields[36]),
            real_time=int(fields[38]) in REAL_TIME_POLICIES,
        )

    def stored_mask(self, pid: int, tid: int) -> CpuSet:
        """A thread's affinity with its offline CPUs, which `sched_getaffinity` hides."""
        status = read_file(f"{self._proc}/{pid}/task/{tid}/status")
        return parse_cpus(status.rpartition(b"\nCpus_allowed_list:")[2].partition(b"\n")[0].decode())

    def schedstat(self, pid: int, tid: int) -> Schedstat:
        running, waiting, turns = read_file(f"{self._proc}/{pid}/task/{tid}/schedstat").split()
        return Schedstat(int(running) / 1e9, int(waiting) / 1e9, int(turns))

    def command_line(self, pid: int) -> str:
        """Empty for a zombie."""
        with suppress(psutil.Error):
            return " ".join(psutil.Process(pid).cmdline())
        return ""

    def environment(self, pid: int) -> dict[str, str]:
        """Empty if it is closed to us, as another user's is even to the service."""
        with suppress(psutil.Error):
            return psutil.Process(pid).environ()
        return {}

    def cgroups(self, pid: int) -> bytes:
        return read_file(f"{self._proc}/{pid}/cgroup")


def program_names(root: Path) -> frozenset[str]:
    """The name of every process. A copy of another machine's /proc may hold few, or only a part of one."""
    procfs, names = Procfs(root), set()
    for pid in procfs.pids() if (root / "proc").is_dir() else ():
        with suppress(OSError, IndexError, ValueError):
            names.add(procfs.stat(pid).name)
    return frozenset(names)
