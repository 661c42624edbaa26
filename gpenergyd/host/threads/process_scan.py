"""When the processes are scanned, and what the latest scan says of them and of the software around us."""

import math
from collections.abc import Iterator
from pathlib import Path

from gpenergyd.host.kernel.constraints import read_constraints, rival_scheduler
from gpenergyd.host.kernel.procfs import uptime
from gpenergyd.host.kernel.topology import read_cpus
from gpenergyd.host.threads.tasks import Tasks
from gpenergyd.host.threads.workload import summarize
from gpenergyd.model.cpus import CpuSet
from gpenergyd.model.sample import Constraints, Workload

_IN_FLUX_SECONDS = 1.5
_AFTER_FORKS_SECONDS = 5.5
_AT_REST_SECONDS = 11.5
_LOAD_SHIFT_CPUS = 0.4


class ProcessScan:
    def __init__(self, root: Path, tasks: Tasks, tree_only: bool) -> None:
        self._root = root
        self._tasks = tasks
        self._tree_only = tree_only
        self._set_aside = read_cpus(root, "isolated") | read_cpus(root, "nohz_full")
        self._started = -math.inf
        self._forks, self._load = 0, 0.0
        self.workload = Workload()
        self.constraints = Constraints()

    def is_due(self, now: float, forks: int, load: float) -> bool:
        """A scan costs more than a tick, so it waits for a sign that something has changed."""
        if uptime() >= self._tasks.next_verdict or abs(load - self._load) > _LOAD_SHIFT_CPUS + 0.1 * load:
            pause = _IN_FLUX_SECONDS
        else:
            pause = _AFTER_FORKS_SECONDS if forks != self._forks else _AT_REST_SECONDS
        if now < self._started + pause:
            return False
        self._started, self._forks, self._load = now, forks, load
        return True

    def run(self, cpus: CpuSet, thorough: bool) -> Iterator[None]:
        yield from self._tasks.scan(thorough)
        processes = self._tasks.table.in_scope.values()
        found = summarize(processes, cpus, self._set_aside)
        self.workload = found if found != self.workload else self.workload
        yield
        if self._tree_only:
            self.constraints = Constraints(rival_scheduler(self._root, set()), "only one command is managed")
        else:
            programs = set[str]().union(*(process.scan.programs for process in processes if process.scan))
            self.constraints = read_constraints(self._root, programs)
