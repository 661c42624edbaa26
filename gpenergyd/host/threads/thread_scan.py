"""The close look at every thread of a process. It is costly, so it is taken seldom."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase

from gpenergyd.config import ProtectConfig
from gpenergyd.host.kernel.cpusets import Cpusets, DefaultAffinity
from gpenergyd.host.kernel.procfs import GONE, Procfs, Stat
from gpenergyd.host.threads.affinity import Owner, Repinner
from gpenergyd.host.threads.processes import MIN_AGE_SECONDS, Audit, Process
from gpenergyd.model.cpus import NO_CPUS, CpuSet

_MAX_AGE_SECONDS = 300.0
_NAME_LENGTH = 15
_VCPU = re.compile(r"CPU \d+/KVM|(fc_|crosvm_)?vcpu ?\d+")  # QEMU, Firecracker, crosvm, Cloud Hypervisor


def audit_is_due(process: Process, now: float) -> bool:
    audit = process.audit
    if audit is None or process.age(audit.time) < MIN_AGE_SECONDS <= process.age(now):
        return True  # A young process is still taking on its name, cgroup and threads.
    if not process.streak or process.seconds is None:
        return False
    threads = len(audit.thread_ticks)
    # Busy processes are audited often, yet always for a small part of what they use themselves.
    if process.seconds - audit.process_seconds > 1 + 0.005 * threads:
        return True
    waiting = process.movable and 0 in audit.thread_ticks.values() and threads > 1
    return now - audit.time > min(_MAX_AGE_SECONDS, process.age(audit.time) if waiting else _MAX_AGE_SECONDS)


def is_protected(name: str, cgroup: str, protect: ProtectConfig) -> bool:
    # The kernel keeps only the start of a long name.
    cut = len(name) == _NAME_LENGTH
    if any(fnmatchcase(name, glob) or (cut and glob.startswith(name)) for glob in protect.processes):
        return True
    globs = (glob.strip("/") for glob in protect.cgroups)
    return any(fnmatchcase(cgroup, glob) or fnmatchcase(cgroup, f"{glob}/*") for glob in globs)


class Auditor:
    def __init__(self, procfs: Procfs, cpusets: Cpusets, repinner: Repinner, protect: ProtectConfig) -> None:
        self._procfs = procfs
        self._cpusets = cpusets
        self._repinner = repinner
        self.protect = protect

    def audit(self, process: Process, now: float) -> Iterator[None]:
        """Renew `process.audit`, yielding after each thread. Raises one of `GONE`."""
        default = self._cpusets.default_affinity(process.pid)
        threads: dict[int, tuple[Stat, Owner, CpuSet]] = {}
        for tid in self._procfs.tids(process.pid):
            with suppress(*GONE):
                threads[tid] = (
                    self._procfs.stat(process.pid, tid),
                    *self._repinner.owner(process, tid, default),
                )
            yield
        if process.pid not in threads or threads[process.pid][0].start != process.stat.start:
            raise ProcessLookupError(process.pid)
        if threads[process.pid][0].has_reaped:
            process.mark_launcher()
        process.audit = self._judge(process, threads, default, now)
        if process.audit.pins:
            self._repinner.note_foreign(process)

    def _judge(
        self,
        process: Process,
        threads: dict[int, tuple[Stat, Owner, CpuSet]],
        default: DefaultAffinity,
        now: float,
    ) -> Audit:
        name = threads[process.pid][0].name
        vcpus = {tid: stat.name for tid, (stat, _, _) in threads.items() if _VCPU.fullmatch(stat.name)}
        protected = is_protected(name, default.cgroup, self.protect)
        ticks = {tid: stat.cpu_time for tid, (stat, _, _) in threads.items()}
        loads = _loads(ticks, process.audit.thread_ticks if process.audit else {})
        pins: dict[CpuSet, float] = defaultdict(float)
        movable, spared, keep_online, reserved = {}, set(), set[int](), set[int]()
        for tid, (stat, owner, mask) in threads.items():
            if owner is Owner.OTHERS and not self._cpusets.is_default(mask, default):
                pins[mask] += loads[tid]
                # On Linux 6.1, hotplug anywhere in a cpuset wipes the pins within it.
                keep_online |= default.cpus if default.confined else mask
                reserved |= mask if tid in vcpus else NO_CPUS
            if stat.real_time or protected or vcpus:
                spared.add(tid)
                keep_online.add(stat.cpu)
            elif owner is not Owner.OTHERS and (stat.cpu_time or len(threads) == 1):
                movable[tid] = loads[tid], stat.cpu
        return Audit(
            time=now,
            process_seconds=process.seconds or 0.0,
            thread_ticks=ticks,
            default=default,
            movable=movable,
            spared=frozenset(spared),
            pins=dict(pins),
            keep_online=frozenset(keep_online),
            reserved=frozenset(reserved),
            programs=frozenset([name, *vcpus.values()]),
        )


def _loads(ticks: dict[int, int], before: dict[int, int]) -> dict[int, float]:
    """Each thread's share of the CPU time used between two audits."""
    used = {tid: max(total - before.get(tid, 0), 0) + 1e-3 for tid, total in ticks.items()}
    total = sum(used.values())
    return {tid: amount / total for tid, amount in used.items()}
