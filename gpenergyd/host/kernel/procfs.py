"""What /proc says of processes and threads. Readers raise one of `GONE` when the task has exited."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpenergyd.model.cpus import CpuSet, parse_cpus

GONE = (FileNotFoundError, ProcessLookupError, PermissionError)
"""A task that hidepid hides from us is as good as gone."""
CLOCK_TICKS = os.sysconf("SC_CLK_TCK")
REAL_TIME_POLICIES = (os.SCHED_FIFO, os.SCHED_RR, 6)  # The last is SCHED_DEADLINE.

_PF_KTHREAD = 0x00200000


class Stat(NamedTuple):
    """A thread's stat file. Times are in clock ticks."""

    name: str
    parent: int
    session: int
    kernel: bool
    has_reaped: bool
    cpu_time: int
    start: int
    cpu: int
    """Where it last ran."""
    real_time: bool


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


def boot_ticks() -> int:
    """Now, on the clock of `Stat.start`."""
    return int(time.clock_gettime(time.CLOCK_BOOTTIME) * CLOCK_TICKS)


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
        return list(map(int, os.listdir(f"{self._proc}/{pid}/task")))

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
            has_reaped=fields[8] != b"0" or fields[13] != b"0",
            cpu_time=int(fields[11]) + int(fields[12]),
            start=int(fields[19]),
            cpu=int(fields[36]),
            real_time=int(fields[38]) in REAL_TIME_POLICIES,
        )

    def stored_mask(self, pid: int, tid: int) -> CpuSet:
        """A thread's affinity with its offline CPUs, which `sched_getaffinity` hides."""
        status = read_file(f"{self._proc}/{pid}/task/{tid}/status")
        return parse_cpus(status.rpartition(b"\nCpus_allowed_list:")[2].partition(b"\n")[0].decode())

    def cgroups(self, pid: int) -> bytes:
        return read_file(f"{self._proc}/{pid}/cgroup")


def program_names(root: Path) -> frozenset[str]:
    """The name of every process. A copy of another machine's /proc may hold few, or only a part of one."""
    procfs, names = Procfs(root), set()
    for pid in procfs.pids() if (root / "proc").is_dir() else ():
        with suppress(OSError, IndexError, ValueError):
            names.add(procfs.stat(pid).name)
    return frozenset(names)
