"""The processes that exist, how they are related, and how much each runs."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from gpenergyd.host.kernel.cpusets import DefaultAffinity
from gpenergyd.host.kernel.procfs import CLOCK_TICKS, GONE, Procfs, Stat
from gpenergyd.model.cpus import NO_CPUS, CpuSet

RUNNING_SHARE = 0.001
"""Below this share of a CPU a process is idle: re-pinning would save nothing, and it may be a launcher."""
MIN_AGE_SECONDS = 3.0
IDLE_AFTER_SECONDS = 15.0


@dataclass(frozen=True, slots=True)
class Audit:
    """What a look at every thread of a process found. Loads are shares of the process's own CPU time."""

    time: float
    process_seconds: float
    thread_ticks: dict[int, int]
    default: DefaultAffinity
    movable: dict[int, tuple[float, int]]
    """The threads that may be re-pinned, each with its load and the CPU on which it last ran."""
    spared: frozenset[int]
    """Real-time threads, and all of a protected process or a virtual machine."""
    pins: dict[CpuSet, float]
    """Masks that someone else chose, with their load."""
    keep_online: CpuSet
    reserved: CpuSet
    programs: frozenset[str]
    """Its name, and those of its vCPU threads."""


@dataclass(slots=True, eq=False)
class Process:
    pid: int
    stat: Stat
    """As first seen."""
    in_scope: bool
    launcher: bool
    movable: bool = False
    """It has lived a few seconds, it runs, and it starts nothing."""
    seconds: float | None = None
    """Its CPU time at `measured_at`."""
    measured_at: float = 0.0
    share: float = 0.0
    surveys: int = 0
    streak: int = 0
    """How many of the latest intervals in a row found it running."""
    runs_until: float = 0.0
    last_mask: CpuSet = NO_CPUS
    """Its main thread's, as a cheap sign that someone pinned or moved it."""
    audit: Audit | None = None
    chosen: set[int] = field(default_factory=set)
    """Threads whose owner took them back by giving them every CPU."""

    @property
    def key(self) -> tuple[int, int]:
        return self.pid, self.stat.start

    @property
    def is_newcomer(self) -> bool:
        """It is new, and the next surveys may well find it movable."""
        return not (self.movable or self.launcher) and (
            self.surveys == 1 or (self.surveys < 5 and self.streak > 0)
        )

    def age(self, now: float) -> float:
        """`now` is in seconds since boot, like every time here."""
        return now - self.stat.start / CLOCK_TICKS

    def measure(self, seconds: float, now: float) -> None:
        if self.seconds is not None and now > self.measured_at:
            self.share = (seconds - self.seconds) / (now - self.measured_at)
            self.streak = self.streak + 1 if self.share >= RUNNING_SHARE else 0
        self.seconds, self.measured_at = seconds, now
        self.surveys += 1
        # One busy interval may be start-up alone.
        if self.streak >= 2 or (self.streak and self.movable):
            self.runs_until = now + IDLE_AFTER_SECONDS
        self.movable = now < self.runs_until and not self.launcher and self.age(now) >= MIN_AGE_SECONDS

    def mark_launcher(self) -> None:
        self.launcher, self.movable = True, False

    def start_over(self) -> None:
        """It runs another program now, which must show for itself that it is movable."""
        self.movable, self.surveys, self.streak, self.runs_until, self.audit = False, 0, 0, 0.0, None


class ProcessTable:
    def __init__(self, procfs: Procfs, own_pid: int, tree_only: bool) -> None:
        """The scope is the descendants of `own_pid` if `tree_only`, or else every other user process."""
        self._procfs = procfs
        self._own_pid = own_pid
        self._tree_only = tree_only
        self._all: dict[int, Process] = {}
        self.in_scope: dict[int, Process] = {}

    def changes(self) -> list[int]:
        """Drop the processes that have ended, and list the ids that are new."""
        pids = self._procfs.pids()
        for pid in self._all.keys() - pids:
            self.drop(pid)
        return sorted(pids - self._all.keys())

    def drop(self, pid: int) -> None:
        self._all.pop(pid, None)
        self.in_scope.pop(pid, None)

    def drop_if_reused(self, pid: int) -> None:
        with suppress(*GONE):
            if pid in self._all and self._all[pid].stat.start != self._procfs.stat(pid).start:
                self.drop(pid)

    def add(self, pid: int) -> Iterator[Process]:
        """Read a process, and yield it if it is new and in scope, after any such ancestors."""
        unseen: dict[int, Stat] = {}
        with suppress(*GONE):
            while pid and pid not in self._all and pid not in unseen:
                unseen[pid] = self._procfs.stat(pid)
                pid = unseen[pid].parent
        for pid, stat in reversed(unseen.items()):
            if parent := self._all.get(stat.parent):
                parent.mark_launcher()
            if self._tree_only:
                in_scope = stat.parent == self._own_pid or stat.parent in self.in_scope
            else:
                in_scope = not stat.kernel and self._own_pid not in (pid, stat.parent)
            process = self._all[pid] = Process(pid, stat, in_scope, launcher=pid == 1 or stat.has_reaped)
            if in_scope:
                self.in_scope[pid] = process
                yield process

    def ancestors(self, process: Process) -> Iterator[Process]:
        """Nearest first."""
        seen = {process.pid}
        while (parent := self._all.get(process.stat.parent)) and parent.pid not in seen:
            yield parent
            seen.add(parent.pid)
            process = parent
