"""When the processes are scanned, and what the latest scan says of them and of the software around us."""

import math
from collections.abc import Generator, Iterator
from dataclasses import replace
from pathlib import Path

from gpenergyd.host.kernel.constraints import read_constraints, rival_scheduler
from gpenergyd.host.kernel.cpusets import read_set_aside
from gpenergyd.host.kernel.idle import sleep_obstacle
from gpenergyd.host.kernel.procfs import uptime
from gpenergyd.host.latency import LatencyLimits
from gpenergyd.host.threads.tasks import Tasks
from gpenergyd.host.threads.workload import summarize
from gpenergyd.model.cpus import CpuSet
from gpenergyd.model.sample import Constraints, Workload

_SOONEST_SECONDS = 1.5
_USUAL_SECONDS = 19.5
"""A scan of 500 processes takes some 3 ms, so at this pace scans cost a tenth of the daemon's CPU time."""
_CPUSET_SECONDS = 2.5
"""The kernel does not announce a change to a cpuset. With a scan and a tick, it is followed within 5 s."""
_LOAD_SHIFT_CPUS, _LOAD_SHIFT_SHARE = 0.4, 0.1
"""A change in load that may be a new CPU-bound thread or a new busy service, and not noise."""


class ProcessScan:
    def __init__(self, root: Path, tasks: Tasks, limits: LatencyLimits, tree_only: bool) -> None:
        self._root = root
        self._tasks, self._limits = tasks, limits
        self._tree_only = tree_only
        self._started = self._cpusets_read = -math.inf
        self._load = 0.0
        self.workload = Workload()
        self.constraints = Constraints()

    def is_due(self, now: float, load: float) -> bool:
        """A scan costs more than a tick, so it waits for a sign that something has changed."""
        shifted = abs(load - self._load) > _LOAD_SHIFT_CPUS + _LOAD_SHIFT_SHARE * load
        # A program is met, and watched for a while, before it has settled.
        usual = min(_USUAL_SECONDS, self._tasks.scanner.config.migrator.settle / 3)
        pause = 0.0 if shifted or uptime() >= self._tasks.next_verdict else usual
        due = now >= self._started + max(pause, _SOONEST_SECONDS)
        if now >= self._cpusets_read + _CPUSET_SECONDS:
            self._cpusets_read = now
            due |= self._tasks.cpusets_changed()
        if due:
            self._started, self._load = now, load
        return due

    def run(self, cpus: CpuSet, thorough: bool) -> Iterator[None]:
        set_aside = self._tasks.cpusets.set_aside = read_set_aside(self._root)
        yield from self._tasks.scan(thorough)
        processes = self._tasks.table.in_scope.values()
        self.workload = summarize(processes, cpus, set_aside)
        yield
        if self._tree_only:
            self.constraints = Constraints(rival_scheduler(self._root, set()), "only one command is managed")
        else:
            programs = set[str]().union(*(process.scan.programs for process in processes if process.scan))
            shallow = yield from self._no_deep_sleep(cpus - set_aside)
            self.constraints = replace(read_constraints(self._root, programs), no_deep_sleep=shallow)

    def _no_deep_sleep(self, cpus: CpuSet) -> Generator[None, None, str]:
        obstacle = None
        for cpu in sorted(cpus, reverse=True):
            if not (obstacle := sleep_obstacle(self._root, cpu, self._limits.of_others(cpu))):
                break
            yield
        return obstacle.cause if obstacle else ""
