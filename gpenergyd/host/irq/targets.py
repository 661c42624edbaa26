"""What can be steered: interrupts, unbound workqueues and kernel threads, and how the kernel treats each."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from gpenergyd.host.irq.irqs import Irqs
from gpenergyd.host.kernel.sysfs import format_mask, parse_mask, read_value, write_value
from gpenergyd.host.kernel.topology import CPU_FOLDER, read_cpus, read_nodes
from gpenergyd.host.ledger import Steered
from gpenergyd.model.cpus import NO_CPUS, CpuSet, format_cpus, parse_cpus

_HOUSEKEEPERS = re.compile(
    r"psimon|rcu_preempt|rcu_sched|kcompactd0|khugepaged|ksmd|(jbd2|xfsaild)/\S+|ext4lazyinit"
)
"""Pressure triggers, RCU's grace periods, memory's upkeep, and journals, whose disks interrupt their CPU."""
_KTHREADD = 2
_WORKQUEUE_MASK = "sys/devices/virtual/workqueue/cpumask"

_format_cpus = lru_cache(64)(format_cpus)


def read_online_order(root: Path) -> dict[int, int]:
    """For each online CPU, a number that is higher the later it came online, by hotplug or after any sleep.

    The kernel makes a CPU's topology folder anew each time, and sysfs hands out rising inode numbers.
    """
    order = {}
    for cpu in read_cpus(root, "online"):
        with suppress(OSError):
            order[cpu] = os.stat(f"{root}/{CPU_FOLDER}/cpu{cpu}/topology").st_ino
    return order


def _online_throughout(root: Path, entry: Steered) -> CpuSet:
    """The CPUs that have not been offline since the entry was written."""
    order = read_online_order(root)
    return frozenset(cpu for cpu in order if entry.last_online is None or order[cpu] <= entry.last_online)


def read_root_cpuset(root: Path) -> CpuSet:
    """The online CPUs that no cpuset partition has taken. Kernel threads can be given no others."""
    return parse_cpus(read_value(root / "sys/fs/cgroup/cpuset.cpus.effective")) or read_cpus(root, "online")


@dataclass(frozen=True)
class Target(ABC):
    root: Path = field(compare=False)

    @property
    @abstractmethod
    def key(self) -> str:
        """Its name in the ledger, which `parse_target` reads back, and in messages."""

    @abstractmethod
    def read(self) -> CpuSet:
        """Its mask; none if it is gone."""

    @abstractmethod
    def write(self, mask: CpuSet) -> CpuSet:
        """Set its mask, and tell how much of that the kernel kept. Raises OSError."""

    def inode(self) -> int | None:
        """What tells it from a later target with the same key."""
        return None

    def effective(self) -> CpuSet:
        """The CPU that the kernel chose from the mask, if it stays there when the mask grows."""
        return NO_CPUS

    def nearest(self, mask: CpuSet) -> CpuSet:
        """What to write now for the effect of having had this mask all along."""
        return mask

    def kernel_changed(self, entry: Steered, mask: CpuSet, earlier: Container[CpuSet]) -> bool:
        """Whether the kernel, not a person, made `mask` out of the entry's. `earlier` are former masks."""
        return False


@dataclass(frozen=True)
class Irq(Target):
    number: int

    @property
    def key(self) -> str:
        return f"IRQ {self.number}"

    def read(self) -> CpuSet:
        return Irqs(self.root).affinity(self.number)

    def write(self, mask: CpuSet) -> CpuSet:
        write_value(Irqs(self.root).affinity_file(self.number), _format_cpus(mask))
        return mask

    def inode(self) -> int | None:
        return Irqs(self.root).inode(self.number)

    def effective(self) -> CpuSet:
        return Irqs(self.root).effective(self.number)

    def nearest(self, mask: CpuSet) -> CpuSet:
        online = read_cpus(self.root, "online")
        return online if online and mask.isdisjoint(online) else mask

    def kernel_changed(self, entry: Steered, mask: CpuSet, earlier: Container[CpuSet]) -> bool:
        # When the last CPU of a mask goes offline, the kernel puts those still online in its place.
        # If the mask was still waiting for the next interrupt, the one before it comes back instead.
        stayed = _online_throughout(self.root, entry)
        return any(map(stayed.isdisjoint, entry.applied)) and (mask >= stayed or mask in earlier)


@dataclass(frozen=True)
class Workqueues(Target):
    """Since Linux 6.8 they use the requested mask less the CPUs of isolated partitions.

    The kernel subtracts those only when a partition changes. A write sets both masks as it stands.
    """

    @property
    def key(self) -> str:
        return "unbound workqueues"

    def read(self) -> CpuSet:
        path = self.root / _WORKQUEUE_MASK
        return parse_mask(read_value(f"{path}_requested") or read_value(path))

    def write(self, mask: CpuSet) -> CpuSet:
        write_value(self.root / _WORKQUEUE_MASK, format_mask(mask))
        return mask

    def nearest(self, mask: CpuSet) -> CpuSet:
        return mask - parse_mask(read_value(self.root / f"{_WORKQUEUE_MASK}_isolated")) or mask


@dataclass(frozen=True)
class KernelThread(Target):
    name: str
    """Kept beside the id, since ids are reused."""
    pid: int

    @property
    def key(self) -> str:
        return f"kernel thread {self.name} {self.pid}"

    def read(self) -> CpuSet:
        status = read_value(f"{self.root}/proc/{self.pid}/status")
        found = re.search(
            rf"\AName:\t{re.escape(self.name)}\n.*^Cpus_allowed_list:\t(\S+)", status, re.M | re.S
        )
        return parse_cpus(found[1]) if found else NO_CPUS

    def write(self, mask: CpuSet) -> CpuSet:
        # psimon ends with its last trigger, and so may go between a restore's look and its write.
        with suppress(ProcessLookupError):
            os.sched_setaffinity(self.pid, mask)
        # Linux 6.1 drops offline CPUs from the mask, and does not add them when they return.
        stored, offline = self.read(), read_cpus(self.root, "present") - read_cpus(self.root, "online")
        return stored if stored and mask & offline - stored else mask

    def kernel_changed(self, entry: Steered, mask: CpuSet, earlier: Container[CpuSet]) -> bool:
        # A change of partitions cuts the mask to the root cpuset, or on Linux 6.1 replaces it with that.
        # A thread whose CPUs all go offline is given every CPU.
        allowed = read_root_cpuset(self.root)
        return mask >= allowed & _online_throughout(self.root, entry) or any(
            mask & allowed == ours & allowed for ours in entry.applied
        )


def find_housekeepers(root: Path) -> list[KernelThread]:
    """The kernel's threads that wake many times a second. Left alone, each would choose an idle CPU."""
    pids = read_value(f"{root}/proc/{_KTHREADD}/task/{_KTHREADD}/children").split()
    threads = (KernelThread(root, read_value(f"{root}/proc/{pid}/comm"), int(pid)) for pid in pids)
    # Whenever a CPU comes online, the kernel binds kcompactd0 to its NUMA node again.
    bound = "kcompactd0" if len(read_nodes(root)) > 1 else ""
    return [thread for thread in threads if _HOUSEKEEPERS.fullmatch(thread.name) and thread.name != bound]


def parse_target(root: Path, key: str) -> Target | None:
    """The target of a ledger entry; None for irqbalance's."""
    match key.split():
        case ["IRQ", number]:
            return Irq(root, int(number))
        case ["unbound", "workqueues"]:
            return Workqueues(root)
        case ["kernel", "thread", name, pid]:
            return KernelThread(root, name, int(pid))
    return None
