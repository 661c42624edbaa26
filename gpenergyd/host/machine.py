"""The machine as the daemon sees it: it gives samples, and is brought into line with plans."""

import logging
import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from gpenergyd.config import Config
from gpenergyd.host.hotplug import Hotplug
from gpenergyd.host.interrupts import Interrupts
from gpenergyd.host.ledger import Ledger, LedgerError
from gpenergyd.host.meters import find_meter
from gpenergyd.host.procfs import Procfs
from gpenergyd.host.restore import give_back
from gpenergyd.host.sampler import Sampler
from gpenergyd.host.survey import Survey
from gpenergyd.host.tasks import Tasks
from gpenergyd.host.topology import read_topology
from gpenergyd.model.cpus import NO_CPUS, CpuSet
from gpenergyd.model.plan import Plan
from gpenergyd.model.sample import Sample
from gpenergyd.model.topology import Topology

_SLICE_SECONDS = 0.005
_LEDGER_RETRY_SECONDS = 30.0
_SWEEPS_AFTER_FORK_SECONDS = (0.1, 0.008)
"""A fork that was under way while its parent was widened still yields a narrow child."""
_FORK_BATCH_SECONDS = 0.01
"""With too many processes for the kernel's filter, every fork is reported, and a storm is read in batches."""

log = logging.getLogger(__name__)


class Host:
    """No call blocks: each does a slice, and `due` says when `work` should be called again."""

    def __init__(self, root: Path, procfs: Procfs, ledger: Ledger, config: Config, tree_only: bool) -> None:
        """With `tree_only`, only our own descendants are managed, and no CPU or interrupt is touched."""
        self._root, self._ledger, self._config, self._tree_only = root, ledger, config, tree_only
        self._own_mask = frozenset(os.sched_getaffinity(0))
        self.meter = find_meter(root)
        self.tasks = Tasks(root, procfs, ledger, config.protect, tree_only)
        self.tasks.listen()
        self._hotplug = Hotplug(root, ledger)
        self._interrupts = Interrupts(root, ledger)
        self._sampler = Sampler(root, self.meter)
        self._survey = Survey(root, self.tasks, tree_only)
        self._resting = self._offline = self._cleared = self._serving_irqs = NO_CPUS
        self._steer_due = self._steering = self._cpus_changed = self._resumed = False
        self._sweeps: list[float] = []
        self._ledger_failure = 0.0, ""
        self._surveying: Iterator[None] | None = None
        self._discover()
        self.due = 0.0

    def handlers(self) -> dict[int, Callable[[], float | None]]:
        """Descriptors to watch, and what to call when each is readable. It may return seconds to rest."""
        handlers: dict[int, Callable[[], float | None]] = {self._hotplug.fileno(): self._on_hotplug}
        if self.tasks.forks:
            handlers[self.tasks.forks.fileno()] = self._on_fork
        return handlers

    @property
    def obstacle(self) -> str:
        """Why the whole machine must be given back for now, as a clause; or empty."""
        return "someone else changed the online CPUs" if self._cpus_changed else self._ledger_failure[1]

    @property
    def is_whole(self) -> bool:
        """Every mask is wide, and every CPU online but for those that `troubles` names."""
        on_their_way = self._hotplug.offlined - self._hotplug.troubles.keys()
        return not (
            self._resting or on_their_way or self.tasks.pending or (self._steering and self._steer_due)
        )

    @property
    def offline(self) -> CpuSet:
        """The CPUs that are offline on our account."""
        return self._hotplug.offlined - self._hotplug.switching

    @property
    def troubles(self) -> list[str]:
        return list(self._hotplug.troubles.values())

    def configure(self, config: Config) -> None:
        if config.protect != self._config.protect:
            self.tasks.auditor.protect = config.protect
            self._start_survey(thorough=True)
        self._config, self._steer_due = config, True

    def sample(self) -> Sample | None:
        """The interval since the last call, or None if it cannot be trusted. It may renew `topology`."""
        workload = self._survey.workload(self._serving_irqs.union(self._hotplug.troubles))
        dropping = not self._tree_only and self._interrupts.dropping_packets()
        before, topology = self._sampler.reading, self.topology
        sample = self._sampler.sample(topology.cpus, workload, self._survey.surroundings, dropping)
        now, reading = time.monotonic(), self._sampler.reading
        self._follow_cpus(now)
        if now > self._ledger_failure[0]:
            self._ledger_failure = 0.0, ""
        if not self.tasks.forks and reading.forks != before.forks:
            self.tasks.sweep()
        load = float(np.fmax(sample.utilization, 0).sum()) if sample else 0.0
        if not self._surveying and self._survey.is_due(now, reading.forks, load):
            self._start_survey(thorough=False)
        self._steer_due = not self._tree_only
        if self._steering or self._offline or self._hotplug.offlined or (self._resting and self._steer_due):
            self.due = 0.0
        return sample if self.topology == topology else None

    def reconcile(self, plan: Plan) -> None:
        resting, offline = (plan.parked | plan.offline, plan.offline) if plan.enforce else (NO_CPUS, NO_CPUS)
        if (resting, offline) == (self._resting, self._offline):
            return
        self._resting, self._offline, self._cleared = (
            resting,
            NO_CPUS if self._tree_only else offline,
            NO_CPUS,
        )
        if not self._tree_only:
            with suppress(OSError):  # Our own wake-ups would disturb a parked core as much as anyone's.
                os.sched_setaffinity(0, self._own_mask - resting or self._own_mask)
        self.tasks.avoid(resting)
        self._steer_due, self.due = not self._tree_only, 0.0

    def work(self) -> None:
        """Do the most urgent slice of what is left to do."""
        now = time.monotonic()
        if self._sweeps and now >= self._sweeps[-1]:
            self._sweeps.pop()
            self.tasks.sweep()
        try:
            more = self._advance(now, now + _SLICE_SECONDS)
        except LedgerError as error:
            log.error("%s; giving the machine back", error)
            self._ledger_failure, more = (now + _LEDGER_RETRY_SECONDS, str(error)), True
            self.reconcile(Plan(self._cpus, NO_CPUS, NO_CPUS, ""))
        self.due = 0.0 if more else min(self._sweeps, default=math.inf)

    def release(self) -> list[str]:
        """Give everything back for good, blocking until it is done. Lists what could not be undone."""
        os.sched_setaffinity(0, self._own_mask)
        problems = give_back(self._ledger, self._hotplug, self.tasks, self._interrupts)
        if self.tasks.forks:
            self.tasks.forks.close()
        return problems

    def _advance(self, now: float, deadline: float) -> bool:
        """Masks first, since they take milliseconds; going offline last. Tells whether more is left."""
        self.tasks.repin(deadline)
        if self.tasks.pending:
            return True
        if not self._hotplug.switching:
            self._hotplug.start_online(self._cpus - self._offline)
        # Writing the workqueues' mask would wait for the hotplug under way.
        if self._steer_due and not self._hotplug.switching:
            self._steer(now)
        if self._surveying:
            if not any(time.monotonic() > deadline for _ in self._surveying):
                self._surveying = None
            return True
        wanted = self._hotplug.offlinable(self._offline)
        if wanted and not self._hotplug.switching:
            return self._take_offline(wanted)
        return False

    def _steer(self, now: float) -> None:
        self._steer_due = False
        away = self._resting | self._hotplug.offlined
        if away and self._config.migrator.steer_irqs:
            self._steering = True
            self._interrupts.steer(self._cpus - away, self._cpus, self._config.protect, now)
        elif self._steering:
            self._steering = bool(self._interrupts.release())

    def _take_offline(self, wanted: CpuSet) -> bool:
        """Offlining destroys a pin for good, so every thread is audited just beforehand."""
        if (
            self._survey.surroundings.no_hotplug
            or wanted & self._survey.workload(self._serving_irqs).keep_online
        ):
            return False  # The next plan will have heard of it.
        if not wanted <= self._cleared:
            self._start_survey(thorough=True)
            return True
        self._cleared -= {max(wanted)}
        self._hotplug.start_offline(max(wanted))
        self.tasks.cpus_changed(self._hotplug.offlined)
        return False

    def _start_survey(self, thorough: bool) -> None:
        def steps(offline: CpuSet) -> Iterator[None]:
            yield from self._survey.run(self._cpus, thorough)
            if self._serving_irqs or self._offline:
                self._serving_irqs = (
                    self._interrupts.needs_online(self._cpus - self._resting) - self._hotplug.offlined
                )
            self._cleared = offline if thorough else self._cleared

        self._surveying, self.due = steps(self._offline), 0.0

    def _follow_cpus(self, now: float) -> None:
        """Accept what others did to the CPUs. The topology of ours can only be read once they are online."""
        online, offlined = frozenset(self._sampler.reading.cpus), self._hotplug.offlined
        self._hotplug.accept(online, now)
        changed = online - offlined != self._online - offlined
        if changed or offlined != self._hotplug.offlined:
            self.tasks.cpus_changed(self._hotplug.offlined)
            self.due = 0.0
        self._cpus_changed |= changed
        self._resumed |= self._sampler.jumped
        if (self._cpus_changed or self._resumed) and not self._hotplug.offlined:
            self._cpus_changed = self._resumed = False
            self._discover()

    def _discover(self) -> None:
        topology = read_topology(self._root)
        self._online = frozenset(topology.cpus)
        self.topology: Topology = topology.within(self._own_mask) if self._tree_only else topology
        self._cpus = frozenset(self.topology.cpus)
        self._start_survey(thorough=True)

    def _on_hotplug(self) -> None:
        self._hotplug.collect(time.monotonic())
        self.tasks.cpus_changed(self._hotplug.offlined)
        self._steer_due, self.due = True, 0.0

    def _on_fork(self) -> float:
        if not self.tasks.hear_forks():
            return _FORK_BATCH_SECONDS
        now = time.monotonic()
        self._sweeps = [now + delay for delay in _SWEEPS_AFTER_FORK_SECONDS]
        self.due = min(self.due, self._sweeps[-1])
        return 0.0
