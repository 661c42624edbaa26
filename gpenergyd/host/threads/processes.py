"""The processes that exist, how they are related, and what each has done since it started its program."""

from collections.abc import Iterator, Set
from contextlib import suppress
from dataclasses import dataclass, field

from gpenergyd.host.kernel.cpusets import DefaultAffinity
from gpenergyd.host.kernel.procfs import CLOCK_TICKS, GONE, Procfs, Stat, uptime
from gpenergyd.host.threads.policy import Verdict, judge
from gpenergyd.model.cpus import NO_CPUS, CpuSet

_SCRIPT_TICKS = 10 * CLOCK_TICKS
"""A start script has begun its background jobs by this age."""


@dataclass(frozen=True, slots=True)
class ThreadScan:
    """What a look at every thread of a process found. Loads are shares of the process's own CPU time."""

    time: float
    process_seconds: float
    thread_ticks: dict[int, int]
    default: DefaultAffinity
    unit: str
    """Empty outside any."""
    by_nature: Verdict
    """What it is judged to be, before anything that it has done is taken into account."""
    settled: bool
    movable: dict[int, tuple[float, int]]
    """The threads that nobody pinned, each with its load and the CPU on which it last ran."""
    pins: dict[CpuSet, float]
    """Masks that someone else chose, with their load."""
    keep_online: CpuSet
    reserved: CpuSet
    programs: frozenset[str]
    """Its name, and those of its vCPU threads."""


@dataclass(slots=True, eq=False)
class Workers:
    """A program and its forks that executed nothing. They take turns, so an idle one may wake next."""

    woke: bool = False
    """One of them has run since they settled."""


@dataclass(slots=True, eq=False)
class Program:
    """One process, from one `exec` to the next. So what its start script did is no part of it."""

    pid: int
    started: float
    """Seconds after boot. A fork that executes nothing is as old as its parent."""
    forked_by: "Program | None" = None
    launcher: bool = False
    """A child of it has executed a program."""
    proven: bool = False
    """It is a launcher beyond doubt, and so may be remembered as one."""
    heard: bool = False
    """Its fork was heard of, so it is known whose mask it was born with."""
    workers: Workers = field(default_factory=Workers)
    forks: int = 0

    def fork(self, child: int) -> "Program":
        self.forks += 1
        return Program(child, self.started, self, workers=self.workers)


@dataclass(slots=True, eq=False)
class Process:
    pid: int
    stat: Stat
    """As of the latest thread scan."""
    program: Program
    seconds: float | None = None
    """Its CPU time at `measured_at`, in seconds after boot."""
    measured_at: float = 0.0
    share: float = 0.0
    """Of one CPU, between the latest two process scans."""
    last_mask: CpuSet = NO_CPUS
    """Its main thread's, as a cheap sign that someone pinned or moved it."""
    scan: ThreadScan | None = None
    chosen: set[int] = field(default_factory=set)
    """Threads whose owner took them back by giving them every CPU."""

    @property
    def key(self) -> tuple[int, int]:
        return self.pid, self.stat.start

    @property
    def service(self) -> str:
        """Its systemd unit or, outside any, its own name."""
        return (self.scan and self.scan.unit) or self.stat.name

    @property
    def verdict(self) -> Verdict:
        scan, launcher, woke = self.scan, self.program.launcher, self.program.workers.woke
        if scan is None:
            return Verdict.YOUNG
        return judge(scan.by_nature, settled=scan.settled, launcher=launcher, woke=woke)

    @property
    def movable(self) -> bool:
        return self.verdict.packed

    def measure(self, seconds: float, now: float, settles: float) -> None:
        """Take in its CPU time."""
        if self.seconds is not None and now > self.measured_at:
            self.share = (seconds - self.seconds) / (now - self.measured_at)
            if self.share and self.measured_at >= settles:
                self.program.workers.woke = True
        self.seconds, self.measured_at = seconds, now


class ProcessTable:
    def __init__(self, procfs: Procfs, own_pid: int, tree_only: bool) -> None:
        """The scope is the descendants of `own_pid` if `tree_only`, or else every other user process."""
        self._procfs = procfs
        self._own_pid = own_pid
        self._tree_only = tree_only
        self._all: dict[int, Process] = {}
        self._programs: dict[int, Program] = {}
        """Also of processes that were only heard of, most of which end before a scan meets them."""
        self.in_scope: dict[int, Process] = {}

    def known(self) -> set[int]:
        """The ids of the processes met or heard of."""
        return set(self._programs)

    def unmet(self, pids: Set[int]) -> list[int]:
        return sorted(pids - self._all.keys())

    def drop(self, pid: int) -> None:
        self._all.pop(pid, None)
        self._programs.pop(pid, None)
        self.in_scope.pop(pid, None)

    def forked(self, parent: int, child: int) -> None:
        if met := self._all.get(child):
            with suppress(*GONE):
                if self._procfs.stat(child).start == met.stat.start:
                    return
            self.drop(child)
        program = self._programs.get(parent)
        self._programs[child] = program.fork(child) if program else Program(child, uptime())
        self._programs[child].heard = True

    def executed(self, pid: int) -> list[Process]:
        """Take note that a process runs another program. Returns those whose verdict that changes."""
        before = self._programs.get(pid)
        self._programs[pid] = Program(pid, uptime(), heard=bool(before and before.heard))
        changed = []
        if process := self._all.get(pid):
            process.program, process.scan = self._programs[pid], None
            changed.append(process)
        # Through a double fork, too, up to the process that lasts.
        while (before := before and before.forked_by) and not before.proven:
            before.launcher = before.proven = True
            if parent := self._all.get(before.pid):
                return [*changed, parent]
        return changed

    def look_for_missed_events(self, process: Process, launches: bool) -> None:
        """Take a new name for an exec and, if asked, a reaped child for a launch."""
        with suppress(*GONE):
            before, stat = process.stat, self._procfs.stat(process.pid)
            if stat.start == before.start:
                process.stat = stat
                if (stat.name, stat.forked) != (before.name, before.forked):
                    self.executed(process.pid)
                elif launches and stat.reaped != before.reaped:
                    process.program.launcher = True

    def add(self, pid: int) -> Iterator[Process]:
        """Read a process, and yield it if it is new and in scope, after any such ancestors."""
        unseen: dict[int, Stat] = {}
        with suppress(*GONE):
            while pid and pid not in self._all and pid not in unseen:
                unseen[pid] = self._procfs.stat(pid)
                pid = unseen[pid].parent
        for pid, stat in reversed(unseen.items()):
            if pid not in self._programs:
                self._programs[pid] = self._infer_program(pid, stat)
            elif self._programs[pid].forked_by and not stat.forked:
                self.executed(pid)
            process = self._all[pid] = Process(pid, stat, self._programs[pid])
            if self._tree_only:
                in_scope = stat.parent == self._own_pid or stat.parent in self.in_scope
            else:
                in_scope = not stat.kernel and self._own_pid not in (pid, stat.parent)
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

    def _infer_program(self, pid: int, stat: Stat) -> Program:
        """For a process whose start we did not hear of. The kernel does not record when it called `exec`."""
        if parent := self._all.get(stat.parent):
            # A launcher's children include the daemons that it has adopted, as init's do.
            if stat.forked and not parent.program.launcher:
                return parent.program.fork(pid)
            # An early child may be the first half of `helper & exec server`. A script's jobs ignore Ctrl-C.
            early = stat.start - parent.stat.start < _SCRIPT_TICKS
            if not (early and stat.ignored_interrupts & ~parent.stat.ignored_interrupts):
                parent.program.launcher = True
                parent.program.proven |= not early and not stat.forked
        return Program(pid, stat.start / CLOCK_TICKS, launcher=pid == 1)
