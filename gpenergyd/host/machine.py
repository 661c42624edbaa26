"""The machine as the daemon sees it: it gives samples, and is brought into line with plans."""

import logging
import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from enum import IntEnum, auto
from pathlib import Path

from gpenergyd.config import Config
from gpenergyd.host.doctor.unmatched import Unmatched
from gpenergyd.host.hotplug import Hotplug
from gpenergyd.host.irq.interrupts import Interrupts
from gpenergyd.host.kernel.netlink import Uevents, subscribe_to_processes
from gpenergyd.host.kernel.procfs import Procfs, read_file
from gpenergyd.host.kernel.topology import read_topology
from gpenergyd.host.latency import LatencyLimits
from gpenergyd.host.ledger import DryRunLedger, Ledger, LedgerError
from gpenergyd.host.restore import give_back
from gpenergyd.host.sensors import meters
from gpenergyd.host.sensors.counters import others_runnable
from gpenergyd.host.sensors.packets import PacketDrops
from gpenergyd.host.sensors.sampler import Sampler
from gpenergyd.host.sensors.services import Services
from gpenergyd.host.threads.process_scan import ProcessScan
from gpenergyd.host.threads.tasks import Tasks
from gpenergyd.model.cpus import NO_CPUS, CpuSet
from gpenergyd.model.plan import Plan
from gpenergyd.model.sample import Sample, Workload
from gpenergyd.model.topology import Topology

_SLICE_SECONDS = 0.002
_CROWDED_REST_SECONDS = 0.05
"""Between the slices of a scan while no CPU is idle, since each then delays someone's work."""
_LEDGER_RETRY_SECONDS = 30.0
_SCAN_LASTS_SECONDS = 1.0
_FORK_BATCH_SECONDS = 0.01
_FORK_FLOOD_SECONDS = 1.0
"""Forks are answered one by one until they have come closer than a batch apart for about this long."""
_SUBSYSTEMS = meters.SUBSYSTEMS | {"net"}

log = logging.getLogger(__name__)


class _Step(IntEnum):
    """The kinds of work, most urgent first: masks take milliseconds, and nobody waits for offlining."""

    LIMIT = auto()
    """A CPU's latency is limited before it takes work, and the limit is lifted after the work has left."""
    REPIN = auto()
    ONLINE = auto()
    STEER = auto()
    LIFT = auto()
    SCAN = auto()
    OFFLINE = auto()


_FOLLOW_PLAN = _Step.REPIN, _Step.ONLINE, _Step.STEER, _Step.OFFLINE


class Host:
    """No call blocks: each does a slice, and `due` says when `work` should be called again."""

    def __init__(self, root: Path, procfs: Procfs, ledger: Ledger, config: Config, tree_only: bool) -> None:
        """With `tree_only`, only our own descendants are managed, and no CPU or interrupt is touched."""
        self._root, self._ledger, self._config, self._tree_only = root, ledger, config, tree_only
        self.is_dry_run = isinstance(ledger, DryRunLedger)
        ledger.accept_damage()
        self._own_mask = frozenset(os.sched_getaffinity(0))
        self.tasks = Tasks(root, procfs, ledger, config, tree_only)
        self._inheritance = self.tasks.inheritance
        self._inheritance.listen(subscribe_to_processes)
        self._hotplug = Hotplug(root, ledger)
        self._interrupts = Interrupts(root, ledger)
        self._limits, self._limit_us = LatencyLimits(root, ledger), 0
        self._sampler = Sampler(root, meters.find_meter(root))
        self._drops, self._services = PacketDrops(root), Services(procfs)
        self._uevents = None if tree_only else Uevents()
        self._forks_paid_until = 0.0
        self._scan = ProcessScan(root, self.tasks, self._limits, tree_only)
        self._unmatched = Unmatched(root, tree_only)
        self._resting = self._offline = self._serving_irqs = NO_CPUS
        self._queue = set(_FOLLOW_PLAN)
        self._steps: dict[_Step, Callable[[float], bool]] = {
            _Step.LIMIT: self._limit,
            _Step.REPIN: self._repin,
            _Step.ONLINE: self._bring_online,
            _Step.STEER: self._steer,
            _Step.LIFT: self._lift,
            _Step.SCAN: self._continue_scan,
            _Step.OFFLINE: self._take_offline,
        }
        """Each works until a deadline, and tells whether it has more to do."""
        self._steering = False
        """Some interrupts may be where we put them."""
        self._disturbed = False
        """We have moved threads or switched CPUs since the last sample."""
        self._topology_outdated = False
        self._load, self._forked = 0.0, False
        """What the last sample showed."""
        self._cleared = NO_CPUS, 0.0
        """CPUs that a scan found fit to go offline, and until when that counts."""
        self._ledger_failure = 0.0, ""
        self._scanning: Iterator[None] = iter(())
        self._scan_resumes = 0.0
        self._discover()

    @property
    def due(self) -> float:
        queued = self._step_due(min(self._queue)) if self._queue else math.inf
        return min(queued, self._inheritance.sweep_due, self._services.due)

    def handlers(self) -> dict[int, Callable[[], float | None]]:
        """Descriptors to watch, and what to call when each is readable. It may return seconds to rest."""
        handlers: dict[int, Callable[[], float | None]] = {self._hotplug.fileno(): self._on_hotplug}
        if watch := self._inheritance.watch:
            handlers[watch.fileno()] = self._on_fork
        return handlers

    @property
    def obstacle(self) -> str:
        """Why the whole machine must be given back for now, as a clause; or empty."""
        if self._topology_outdated:
            return "the online CPUs may have changed"
        return self._ledger_failure[1] if time.monotonic() < self._ledger_failure[0] else ""

    @property
    def is_whole(self) -> bool:
        """Every mask is wide and every CPU online, but for what is `stuck`."""
        on_their_way = self._hotplug.offlined - self._hotplug.troubles.keys()
        queued = min(self._queue, default=_Step.SCAN) < _Step.SCAN or not self._inheritance.sweep_due
        return not (self._resting or on_their_way or queued or self._interrupts.is_waiting)

    @property
    def offline(self) -> CpuSet:
        """The CPUs that are offline on our account."""
        return self._hotplug.offlined - self._hotplug.switching

    @property
    def meter(self) -> str | None:
        """The name of the one that gives the samples their watts."""
        return self._sampler.meter.name if self._sampler.meter else None

    @property
    def hotplug_threads(self) -> int:
        """While a CPU is switched, the kernel runs a thread on every CPU, beside our own worker."""
        return len(self._online - self.offline) + 1 if self._hotplug.switching else 0

    @property
    def stuck(self) -> list[str]:
        """What the kernel has refused to give back. It is tried again."""
        refused = [cause for cpu, cause in self._hotplug.troubles.items() if cpu in self._hotplug.offlined]
        return refused + self.tasks.failures + self._limits.stuck

    @property
    def troubles(self) -> list[str]:
        refused = *self._hotplug.troubles.values(), *self.tasks.failures[:1], *self._limits.troubles
        return [*refused, *self._unmatched.warnings]

    def configure(self, config: Config) -> None:
        if config != self._config:
            self.tasks.scanner.config = config
            self._start_scan(thorough=True)
        self._config = config
        self._queue.add(_Step.STEER)

    def sample(self) -> Sample | None:
        """The interval since the last call, or None if it cannot be trusted."""
        now = time.monotonic()
        before = self._sampler.reading
        sample = self._sampler.sample(
            self.topology.cpus,
            dropping_packets=not self._tree_only and self._drops.rose(now),
            workload=self._workload(),
            constraints=self._scan.constraints,
            services=self._services.sample(now),
        )
        if sample and (self._disturbed or self._hotplug.switching):
            # Hotplug stops every CPU for a moment, and threads wait while they are being moved.
            sample = replace(sample, waiting=None, services={})
        self._disturbed = False
        self._forked = self._sampler.reading.forks != before.forks
        self._load = sum([share for share in sample.utilization.tolist() if share > 0]) if sample else 0.0
        return None if self._others_hotplugged() else sample

    def review(self) -> None:
        """After each `sample`: accept what others did to the CPUs, and queue the work that is due.

        It may renew `topology`.
        """
        now = time.monotonic()
        self._follow_cpus(now)
        self._follow_devices()
        if self._forked and not self._inheritance.forks:
            self._inheritance.request_sweep(now)
        if _Step.SCAN not in self._queue and self._scan.is_due(now, self._load):
            self._start_scan(thorough=False)
        if self._offline or self._hotplug.offlined:
            self._queue.update(_FOLLOW_PLAN)
        elif self._steering or (self._resting and not self._tree_only):
            self._queue.add(_Step.STEER)

    def reconcile(self, plan: Plan) -> None:
        resting = plan.resting
        offline = plan.offline if plan.enforce and not self._tree_only else NO_CPUS
        limit_us = plan.active_latency_us
        if limit_us and (self._tree_only or time.monotonic() < self._ledger_failure[0]):
            limit_us = 0
        if limit_us != self._limit_us or (limit_us and resting != self._resting):
            self._limit_us = limit_us
            self._queue.update((_Step.LIMIT, _Step.LIFT))
        if (resting, offline) == (self._resting, self._offline):
            return
        self._resting, self._offline = resting, offline
        if not self._tree_only:
            # Our own wake-ups would disturb a parked core as much as anyone's.
            self._pin_self(self._own_mask - resting or self._own_mask)
        self.tasks.avoid(resting)
        self._queue.update(_FOLLOW_PLAN)
        self._disturbed = True

    def work(self) -> None:
        """Do the most urgent slice of what is left to do."""
        now = time.monotonic()
        if now >= self._inheritance.sweep_due:
            self._inheritance.sweep(now + _SLICE_SECONDS)
        if now >= self._services.due:
            self._services.look(now)
        try:
            while self._queue and self._step_due(step := min(self._queue)) <= now:
                if not self._steps[step](now + _SLICE_SECONDS):
                    self._queue.remove(step)
                if self.tasks.pending:
                    self._queue.add(_Step.REPIN)
                if time.monotonic() > now + _SLICE_SECONDS:
                    break
        except LedgerError as error:
            log.error("%s; giving the machine back", error)
            self._ledger_failure = now + _LEDGER_RETRY_SECONDS, str(error)
            self._queue.discard(_Step.STEER)  # It would fail again at once. The next tick queues it anew.
            self.reconcile(Plan(self._cpus, NO_CPUS, NO_CPUS, ""))

    def release(self) -> list[str]:
        """Give everything back for good, blocking until it is done. Lists what could not be undone."""
        self._pin_self(self._own_mask)
        problems = give_back(self._ledger, self._hotplug, self.tasks, self._interrupts, self._limits)
        if watch := self._inheritance.watch:
            watch.close()
        if self._uevents:
            self._uevents.close()
        return problems

    def _pin_self(self, cpus: CpuSet) -> None:
        with suppress(OSError):  # Someone has moved our cpuset.
            os.sched_setaffinity(0, cpus)

    def _step_due(self, step: _Step) -> float:
        return self._scan_resumes if step is _Step.SCAN else 0.0

    def _limit(self, _: float) -> bool:
        self._limits.tighten(self._limited, self._limit_us)
        return False

    def _lift(self, _: float) -> bool:
        self._limits.lift(but=self._limited)
        return False

    @property
    def _limited(self) -> CpuSet:
        return self._cpus - self._resting if self._limit_us else NO_CPUS

    def _repin(self, deadline: float) -> bool:
        self.tasks.repin(deadline)
        return self.tasks.pending

    def _bring_online(self, _: float) -> bool:
        if not self._hotplug.switching:
            self._hotplug.start_online(self._hotplug.offlined - self._offline)
        # Not after each CPU, or the work would be their number times that of the threads.
        if not self._hotplug.switching:
            self.tasks.add_returned_cpus()
        return False

    def _steer(self, _: float) -> bool:
        if self._hotplug.switching:  # Writing the workqueues' mask would wait for it.
            return False
        away = self._resting | self._hotplug.offlined
        if away and self._config.migrator.steer_irqs and not self._tree_only:
            self._steering = True
            self._interrupts.steer(self._cpus - away, self._cpus, self._config.protect, time.monotonic())
        elif self._steering:
            self._steering = self._interrupts.withdraw(time.monotonic())
        return False

    def _continue_scan(self, deadline: float) -> bool:
        if not any(time.monotonic() > deadline for _ in self._scanning):
            self._queue.add(_Step.OFFLINE)
            return False
        if others_runnable(read_file(f"{self._root}/proc/loadavg")) >= len(self._cpus - self._resting):
            self._scan_resumes = deadline + _CROWDED_REST_SECONDS
        return True

    def _take_offline(self, _: float) -> bool:
        """Offlining destroys a pin for good, so every thread is scanned just beforehand."""
        wanted = self._hotplug.offlinable(self._offline)
        if not wanted or self._hotplug.switching:
            return False
        if self._steering and self._config.migrator.steer_irqs and not self._interrupts.has_cleared(wanted):
            return False  # Or the kernel would move the CPU's interrupts, with no record of where they were.
        if self._scan.constraints.no_hotplug or wanted & self._workload().keep_online:
            return False  # The next plan will have heard of it.
        cleared, until = self._cleared
        if not wanted <= cleared or time.monotonic() > until:
            self._start_scan(thorough=True)
        else:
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
            processes = self.tasks.table.in_scope.values()
            self._services.choose(processes, time.monotonic())
            self._unmatched.review(self._config, processes, time.monotonic())
            if self._serving_irqs or self._offline:
                serving = self._interrupts.needs_online(self._cpus - self._resting)
                self._serving_irqs = serving - self._hotplug.offlined
            if self._limit_us or self._limits.stuck:  # Others may have written theirs, or added CPUs.
                self._queue.update((_Step.LIMIT, _Step.LIFT))
            if thorough:
                self._cleared = offline, time.monotonic() + _SCAN_LASTS_SECONDS

        self._scanning = steps(self._offline)
        self._queue.add(_Step.SCAN)

    def _others_hotplugged(self) -> bool:
        offlined = self._hotplug.offlined
        return self._sampler.reading.cpus.keys() - offlined != self._online - offlined

    def _follow_cpus(self, now: float) -> None:
        """The topology of the CPUs that we hold offline can only be read once they are back."""
        changed, offlined = self._others_hotplugged(), self._hotplug.offlined
        self._hotplug.accept(frozenset(self._sampler.reading.cpus), now)
        if changed or offlined != self._hotplug.offlined:
            self.tasks.cpus_changed(self._hotplug.offlined)
            self._queue.update(_FOLLOW_PLAN)
        self._topology_outdated |= changed or self._sampler.slept
        if self._topology_outdated and not self._hotplug.offlined:
            self._topology_outdated = False
            self._discover()

    def _follow_devices(self) -> None:
        changed = self._uevents.changed(_SUBSYSTEMS) if self._uevents else frozenset()
        if "net" in changed:
            self._drops.find_cards()
        if (
            changed & meters.SUBSYSTEMS
            and (found := meters.find_meter(self._root))
            and found.name != self.meter
        ):
            self._sampler.meter = found

    def _discover(self) -> None:
        topology = read_topology(self._root)
        self._online = frozenset(topology.cpus)
        self.topology: Topology = topology.within(self._own_mask) if self._tree_only else topology
        self._cpus = frozenset(self.topology.cpus)
        self._start_scan(thorough=True)

    def _on_hotplug(self) -> None:
        self._hotplug.collect(time.monotonic())
        self.tasks.cpus_changed(self._hotplug.offlined)
        self._queue.update(_FOLLOW_PLAN)
        self._disturbed = True

    def _on_fork(self) -> float:
        self._inheritance.hear()
        now = time.monotonic()
        self._forks_paid_until = max(self._forks_paid_until, now) + _FORK_BATCH_SECONDS
        return _FORK_BATCH_SECONDS if self._forks_paid_until > now + _FORK_FLOOD_SECONDS else 0.0
