"""The close look at every thread of a process. It is costly, so it is taken seldom."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from gpenergyd.config import Config
from gpenergyd.host.kernel.constraints import HYPERVISOR, VCPU
from gpenergyd.host.kernel.cpusets import Cpusets, DefaultAffinity
from gpenergyd.host.kernel.procfs import GONE, Procfs, Stat
from gpenergyd.host.threads import policy
from gpenergyd.host.threads.affinity import Owner, Repinner
from gpenergyd.host.threads.policy import Verdict
from gpenergyd.host.threads.processes import Process, ThreadScan
from gpenergyd.model.cpus import CpuSet

_MAX_AGE_SECONDS = 600.0
"""For a process that runs. It bounds how long a pin on one of its lesser threads goes unseen."""
_START_UP_SECONDS = 3.0
"""By this age a program has taken on its name, cgroup, threads and pins."""


class _Thread(NamedTuple):
    stat: Stat
    owner: Owner
    mask: CpuSet


class ThreadScanner:
    def __init__(
        self, procfs: Procfs, cpusets: Cpusets, repinner: Repinner, config: Config, tree_only: bool
    ) -> None:
        self._procfs = procfs
        self._cpusets = cpusets
        self._repinner = repinner
        self._own_cgroup = cpusets.default_affinity(os.getpid()).cgroup if tree_only else None
        self.config = config
        self.launchers: dict[str, None] = {}
        """Digests of the command lines that have been seen to start programs, the latest met last."""

    def is_due(self, process: Process, now: float) -> bool:
        scan, started = process.scan, process.program.started
        if scan is None or scan.time < started + _START_UP_SECONDS <= now:
            return True
        if not scan.settled and now >= started + self.config.migrator.settle:
            return True
        if not process.share or process.seconds is None:
            return False
        # Busy processes are scanned often, yet always for a small part of what they use themselves.
        used = process.seconds - scan.process_seconds
        return used > 1 + 0.005 * len(scan.thread_ticks) or now - scan.time > _MAX_AGE_SECONDS

    def scan(self, process: Process, now: float) -> Iterator[None]:
        """Renew `process.scan`, yielding after each thread. Raises one of `GONE`."""
        default = self._repinner.default_affinity(process, self._cpusets.default_affinity(process.pid))
        threads: dict[int, _Thread] = {}
        for tid in self._procfs.tids(process.pid):
            with suppress(*GONE):
                stat = self._procfs.stat(process.pid, tid)
                threads[tid] = _Thread(stat, *self._repinner.owner(process, tid, default))
            yield
        if process.pid not in threads or threads[process.pid].stat.start != process.stat.start:
            raise ProcessLookupError(process.pid)
        before, process.stat = process.scan, threads[process.pid].stat
        process.scan = self._summarize(process, threads, default, now)
        if process.scan.settled and not (before and before.settled):
            self.match_launchers(process)
        if process.scan.pins:
            self._repinner.note_foreign(process)

    def match_launchers(self, process: Process) -> None:
        """Remember a launcher by its command line, or recognise one that was remembered."""
        if not process.scan or process.scan.by_nature is Verdict.LAUNCHER:
            return
        # Only a digest is kept, since arguments can hold secrets.
        arguments = os.fsencode(self._procfs.command_line(process.pid))
        digest = hashlib.blake2b(arguments, digest_size=12).hexdigest()
        process.program.launcher |= digest in self.launchers
        if arguments and (process.program.proven or digest in self.launchers):
            self.launchers.pop(digest, None)
            self.launchers[digest] = None

    def _summarize(
        self, process: Process, threads: dict[int, _Thread], default: DefaultAffinity, now: float
    ) -> ThreadScan:
        ticks = {tid: thread.stat.cpu_time for tid, thread in threads.items()}
        loads = _loads(ticks, process.scan.thread_ticks if process.scan else {})
        pinned = {
            tid: mask
            for tid, (_, owner, mask) in threads.items()
            if owner is Owner.OTHERS and not self._cpusets.is_default(mask, default)
        }
        pins: dict[CpuSet, float] = defaultdict(float)
        for tid, mask in pinned.items():
            pins[mask] += loads[tid]
        vcpus = _vcpus(process, threads)
        reserved = frozenset[int]().union(*(pinned[tid] for tid in vcpus.keys() & pinned.keys()))
        by_nature = self._nature(process, threads, default.cgroup, bool(vcpus), bool(reserved))
        left_alone = by_nature in (Verdict.PROTECTED, Verdict.PINNED)
        spared = {tid for tid, thread in threads.items() if left_alone or thread.stat.real_time}
        last_cpus = frozenset(threads[tid].stat.cpu for tid in spared - pinned.keys())
        return ThreadScan(
            time=now,
            process_seconds=process.seconds or 0.0,
            thread_ticks=ticks,
            default=default,
            unit="" if default.cgroup == self._own_cgroup else policy.unit_of(default.cgroup),
            by_nature=by_nature,
            settled=now >= process.program.started + self.config.migrator.settle,
            movable={
                tid: (loads[tid], stat.cpu)
                for tid, (stat, owner, _) in threads.items()
                if owner is not Owner.OTHERS and tid not in spared
            },
            pins=dict(pins),
            # On Linux 6.1, hotplug anywhere in a cpuset wipes the pins within it.
            keep_online=last_cpus.union(*([default.cpus] if pins and default.confined else pins)),
            reserved=reserved,
            programs=frozenset([process.stat.name, *vcpus.values()]),
        )

    def _nature(
        self, process: Process, threads: dict[int, _Thread], cgroup: str, has_vcpus: bool, pinned_vcpus: bool
    ) -> Verdict:
        configured = policy.configured(process.stat.name, cgroup, self.config)
        if configured is Verdict.PROTECTED:
            return configured
        if pinned_vcpus or all(thread.owner is Owner.OTHERS for thread in threads.values()):
            return Verdict.PINNED
        if all(thread.stat.real_time for thread in threads.values()):
            return Verdict.REAL_TIME
        if configured or has_vcpus:
            return configured or Verdict.VIRTUAL_MACHINE
        if policy.is_jvm({thread.stat.name for thread in threads.values()}) and not policy.has_fixed_count(
            self._procfs.command_line(process.pid), self._procfs.environment(process.pid)
        ):
            return Verdict.JVM
        return Verdict.LAUNCHER if policy.is_known_launcher(process.stat.name) else Verdict.SETTLED


def _vcpus(process: Process, threads: dict[int, _Thread]) -> dict[int, str]:
    """The threads that may run a guest, with their names."""
    names = {tid: thread.stat.name for tid, thread in threads.items()}
    named = {tid: name for tid, name in names.items() if VCPU.fullmatch(name)}
    return named or (names if HYPERVISOR.fullmatch(process.stat.name) else {})


def _loads(ticks: dict[int, int], before: dict[int, int]) -> dict[int, float]:
    """Each thread's share of the CPU time used between two scans."""
    used = {tid: max(total - before.get(tid, 0), 0) + 1e-3 for tid, total in ticks.items()}
    total = sum(used.values())
    return {tid: amount / total for tid, amount in used.items()}
