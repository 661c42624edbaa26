"""When the tasks are surveyed, and what the latest survey says of them and of the software around us."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from gpenergyd.host.surroundings import read_surroundings, rival_scheduler
from gpenergyd.host.tasks import Tasks
from gpenergyd.host.topology import read_cpus
from gpenergyd.host.workload import summarize
from gpenergyd.model.cpus import NO_CPUS, CpuSet
from gpenergyd.model.sample import Surroundings, Workload

_IN_FLUX_SECONDS = 1.5
_AFTER_FORKS_SECONDS = 5.5
_AT_REST_SECONDS = 11.5
_LOAD_SHIFT_CPUS = 0.4


class Survey:
    def __init__(self, root: Path, tasks: Tasks, tree_only: bool) -> None:
        self._root = root
        self._tasks = tasks
        self._tree_only = tree_only
        self._set_aside = read_cpus(root, "isolated") | read_cpus(root, "nohz_full")
        self._started = -math.inf
        self._forks, self._load = 0, 0.0
        self._found = self._workload = Workload()
        self._also_online = NO_CPUS
        self.surroundings = Surroundings()

    def is_due(self, now: float, forks: int, load: float) -> bool:
        """A survey costs more than a tick, so it waits for a sign that something has changed."""
        if self._tasks.in_flux or abs(load - self._load) > _LOAD_SHIFT_CPUS + 0.1 * load:
            pause = _IN_FLUX_SECONDS
        else:
            pause = _AFTER_FORKS_SECONDS if forks != self._forks else _AT_REST_SECONDS
        if now < self._started + pause:
            return False
        self._started, self._forks, self._load = now, forks, load
        return True

    def run(self, cpus: CpuSet, thorough: bool) -> Iterator[None]:
        yield from self._tasks.survey(thorough)
        processes = self._tasks.table.in_scope.values()
        found = summarize(processes, cpus, self._set_aside)
        if found != self._found:
            self._found, self._workload = (
                found,
                replace(found, keep_online=found.keep_online | self._also_online),
            )
        yield
        if self._tree_only:
            self.surroundings = Surroundings(
                rival_scheduler(self._root, set()), "only one command is managed"
            )
        else:
            programs = set[str]().union(*(process.audit.programs for process in processes if process.audit))
            self.surroundings = read_surroundings(self._root, programs)

    def workload(self, also_online: CpuSet) -> Workload:
        """What the tasks need, with more CPUs to keep online."""
        if also_online != self._also_online:
            self._also_online = also_online
            self._workload = replace(self._found, keep_online=self._found.keep_online | also_online)
        return self._workload
