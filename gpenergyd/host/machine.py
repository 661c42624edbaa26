"""The machine as the daemon sees it: it gives samples, and is brought into line with plans."""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gpenergyd.config import Config
from gpenergyd.host.hotplug import Hotplug
from gpenergyd.host.irq.interrupts import Interrupts
from gpenergyd.host.kernel.netlink import Uevents, subscribe_to_processes
from gpenergyd.host.kernel.procfs import Procfs
from gpenergyd.host.kernel.topology import read_topology
from gpenergyd.host.ledger import Ledger, LedgerError
from gpenergyd.host.restore import give_back
from gpenergyd.host.sensors.meters import find_meter
from gpenergyd.host.sensors.packets import PacketDrops
from gpenergyd.host.sensors.sampler import Sampler
from gpenergyd.host.sensors.services import Services
from gpenergyd.host.threads.process_scan import ProcessScan
from gpenergyd.host.threads.tasks import Tasks
from gpenergyd.model.cpus import NO_CPUS, CpuSet
from gpenergyd.model.plan import Plan
from gpenergyd.model.sample import Sample, Workload
from gpenergyd.model.topology import Topology

_SLICE_SECONDS = 0.005
_LEDGER_RETRY_SECONDS = 30.0
_SCAN_LASTS_SECONDS = 1.0
_FORK_BATCH_SECONDS = 0.01
_FORK_FLOOD_SECONDS = 1.0
"""Forks are answered one by one until they have come closer than a batch apart for about this long."""

log = logging.getLogger(__name__)


class Host:
    """No call blocks: each does a slice, and `due` says when `work` should be called again."""

    def __init__(self, root: Path, procfs: Procfs, ledger: Ledger, config: Config, tree_only: bool) -> None:
        """With `tree_only`, only our own descendants are managed, and no CPU or interrupt is touched."""
        self._root, self._ledger, self._config, self._tree_only = root, ledger, config, tree_only
        self._own_mask = frozenset(os.sched_getaffinity(0))
        self.meter = find_meter(root)
        self.tasks = Tasks(root, procfs, ledger, config, tree_only)
        self.tasks.inheritance.listen(subscribe_to_processes)
        self._hotplug = Hotplug(root, ledger)
        self._interrupts = Interrupts(root, ledger)
        self._sampler = Sampler(root, self.meter)
        self._drops, self._services = PacketDrops(root), Services(procfs)
        self._uevents = None if tree_only else Uevents()
        self._forks_paid_until = 0.0
        self._scan = ProcessScan(root, self.tasks, tree_only)
        self._resting = self._offline = self._serving_irqs = NO_CPUS
        self._steer_due = self._steering = self._cpus_changed = self._resumed = self._disturbed = False
        self._has_work = True
        self._cleared = NO_CPUS, 0.0
        """CPUs that a scan found fit to go offline, and until when that counts."""
        self._ledger_failure = 0.0, ""
        self._scanning: Iterator[None] | None = None
        self._discover()

    @property
    def due(self) -> float:
        return 0.0 if self._has_work else min(self.tasks.inheritance.sweep_due, self._services.due)

    def handlers(self) -> dict[int, Callable[[], float | None]]:
        """Descriptors to watch, and what to call when each is readable. It may return seconds to rest."""
        handlers: dict[int, Callable[[], float | None]] = {self._hotplug.fileno(): self._on_hotplug}
        if self.tasks.inheritance.forks:
            handlers[self.tasks.inheritance.forks.fileno()] = self._on_fork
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
    def hotplug_threads(self) -> int:
        """While a CPU is switched, the kernel runs a thread on every CPU, beside our own worker."""
        return len(self._online - self.offline) + 1 if self._hotplug.switching else 0

    @property
    def troubles(self) -> list[str]:
        return list(self._hotplug.troubles.values())

    def configure(self, config: Config) -> None:
        if config != self._config:
            self.tasks.scanner.config = config
            self._start_scan(thorough=True)
        self._config, self._steer_due = config, True

    def sample(self) -> Sample | None:
        """The interval since the last call, or None if it cannot be trusted. It may renew `topology`."""
        now, dropping = time.monotonic(), False
        if self._uevents:
            if self._uevents.changed("net"):
                self._drops.find_cards()
            dropping = self._drops.rose(now)
        before, topology = self._sampler.reading, self.topology
        sample = self._sampler.sample(
            topology.cpus,
            dropping_packets=dropping,
            workload=self._workload(),
            constraints=self._scan.constraints,
            services=self._services.sample(now),
        )
        if sample and (self._disturbed or self._hotplug.switching):
            # Hotplug stops every CPU for a moment, and threads wait while they are being moved.
            sample = replace(sample, waiting=None, services={})
        self._disturbed = False
        self._follow_cpus(now)
        self._has_work |= self.tasks.add_returned_cpus()
        if now > self._ledger_failure[0]:
            self._ledger_failure = 0.0, ""
        if not self.tasks.inheritance.forks and self._sampler.reading.forks != before.forks:
            self.tasks.inheritance.sweep_due = now
        load = sum([share for share in sample.utilization.tolist() if share > 0]) if sample else 0.0
        if not self._scanning and self._scan.is_due(now, load):
            self._start_scan(thorough=False)
        self._steer_due = True
        self._has_work |= bool(self._steering or self._resting or self._hotplug.offlined)
        return sample if self.topology == topology else None

    def reconcile(self, plan: Plan) -> None:
        resting = plan.resting
        offline = plan.offline if plan.enforce and not self._tree_only else NO_CPUS
        if (resting, offline) == (self._resting, self._offline):
            return
        self._resting, self._offline = resting, offline
        if not self._tree_only:
            with suppress(OSError):  # Our own wake-ups would disturb a parked core as much as anyone's.
                os.sched_setaffinity(0, self._own_mask - resting or self._own_mask)
        self.tasks.avoid(resting)
        self._steer_due = self._has_work = self._disturbed = True

    def work(self) -> None:
        """Do the most urgent slice of what is left to do."""
        now = time.monotonic()
        if now >= self.tasks.inheritance.sweep_due:
            self.tasks.inheritance.sweep()
        if now >= self._services.due:
            self._services.look(now)
        if not self._has_work:
            return
        try:
            self._has_work = self._advance(now, now + _SLICE_SECONDS)
        except LedgerError as error:
            log.error("%s; giving the machine back", error)
            self._ledger_failure = now + _LEDGER_RETRY_SECONDS, str(error)
            self.reconcile(Plan(self._cpus, NO_CPUS, NO_CPUS, ""))

    def release(self) -> list[str]:
        """Give everything back for good, blocking until it is done. Lists what could not be undone."""
        os.sched_setaffinity(0, self._own_mask)
        problems = give_back(self._ledger, self._hotplug, self.tasks, self._interrupts)
        if self.tasks.inheritance.forks:
            self.tasks.inheritance.forks.close()
        if self._uevents:
            self._uevents.close()
        return problems

    def _advance(self, now: float, deadline: float) -> bool:
        """Masks first, since they take milliseconds; going offline last. Tells whether more is left."""
        self.tasks.repin(deadline)
        if self.tasks.pending:
            return True
        if not self._hotplug.switching:
            self._hotplug.start_online(self._hotplug.offlined - self._offline)
        # Not after each CPU, or the work would be their number times that of the threads.
        if not self._hotplug.switching and self.tasks.add_returned_cpus():
            return True
        # Writing the workqueues' mask would wait for the hotplug under way.
        if self._steer_due and not self._hotplug.switching:
            self._steer(now)
        if self._scanning:
            if not any(time.monotonic() > deadline for _ in self._scanning):
                self._scanning = None
            return True
        wanted = self._hotplug.offlinable(self._offline)
        if wanted and not self._hotplug.switching:
            return self._take_offline(wanted, now)
        return False

    def _steer(self, now: float) -> None:
        self._steer_due = False
        away = self._resting | self._hotplug.offlined
        if away and self._config.migrator.steer_irqs and not self._tree_only:
            self._steering = True
            self._interrupts.steer(self._cpus - away, self._cpus, self._config.protect, now)
        elif self._steering:
            self._steering = bool(self._interrupts.release())

    def _take_offline(self, wanted: CpuSet, now: float) -> bool:
        """Offlining destroys a pin for good, so every thread is scanned just beforehand."""
        if self._scan.constraints.no_hotplug or wanted & self._workload().keep_online:
            return False  # The next plan will have heard of it.
        cleared, until = self._cleared
        if not wanted <= cleared or now > until:
            self._start_scan(thorough=True)
            return True
        self._hotplug.start_offline(max(wanted))
        self.tasks.cpus_changed(self._hotplug.offlined)
        return False

    def _workload(self) -> Workload:
        workload = self._scan.workload
        also_online = self._serving_irqs.union(self._hotplug.troubles)
        return replace(workload, keep_online=workload.keep_online | also_online) if also_online else workload

    def _start_scan(self, thorough: bool) -> None:
        def steps(offline: CpuSet) -> Iterator[None]:
            yield from self._scan.run(self._cpus, thorough)
            self._services.choose(self.tasks.table.in_scope.values(), time.monotonic())
            if self._serving_irqs or self._offline:
                serving = self._interrupts.needs_online(self._cpus - self._resting)
                self._serving_irqs = serving - self._hotplug.offlined
            if thorough:
                self._cleared = offline, time.monotonic() + _SCAN_LASTS_SECONDS

        self._scanning, self._has_work = steps(self._offline), True

    def _follow_cpus(self, now: float) -> None:
        """Accept what others did to the CPUs. The topology of ours can only be read once they are online."""
        online, offlined = frozenset(self._sampler.reading.cpus), self._hotplug.offlined
        self._hotplug.accept(online, now)
        changed = online - offlined != self._online - offlined
        if changed or offlined != self._hotplug.offlined:
            self.tasks.cpus_changed(self._hotplug.offlined)
            self._has_work = True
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
        self._start_scan(thorough=True)

    def _on_hotplug(self) -> None:
        self._hotplug.collect(time.monotonic())
        self.tasks.cpus_changed(self._hotplug.offlined)
        self._steer_due = self._has_work = self._disturbed = True

    def _on_fork(self) -> float:
        self.tasks.inheritance.hear()
        now = time.monotonic()
        self._forks_paid_until = max(self._forks_paid_until, now) + _FORK_BATCH_SECONDS
        return _FORK_BATCH_SECONDS if self._forks_paid_until > now + _FORK_FLOOD_SECONDS else 0.0
