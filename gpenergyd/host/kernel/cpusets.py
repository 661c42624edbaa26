"""The mask that a process has when nobody pinned it. Cpusets are only ever read."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from gpenergyd.host.kernel.procfs import Procfs, read_file
from gpenergyd.host.kernel.sysfs import read_value
from gpenergyd.host.kernel.topology import read_cpus
from gpenergyd.model.cpus import NO_CPUS, CpuSet, parse_cpus


@dataclass(frozen=True, slots=True)
class DefaultAffinity:
    """Where a process may run. It stays the same while we take CPUs offline and bring them back."""

    cgroup: str
    cpus: CpuSet
    """Its default mask."""
    release: CpuSet
    """What to write to give that back. Linux 6.12 remembers a mask, so it names every possible CPU."""
    confined: bool
    """It is in a cpuset below the root, whose tasks' masks the kernel rewrites on hotplug."""
    source: bytes
    """The process's file /proc/PID/cgroup."""
    spared: CpuSet = NO_CPUS
    """CPUs of its cpuset that the mask lacks, because of isolcpus."""

    def without(self, isolated: CpuSet) -> "DefaultAffinity":
        """Init lacks the isolated CPUs, and so do its descendants until a cpuset is applied to them."""
        spared = isolated & (self.cpus if self.confined else self.release)  # That holds offline ones too.
        if not spared or self.cpus <= isolated:
            return self
        return replace(self, cpus=self.cpus - isolated, release=self.release - isolated, spared=spared)


def read_set_aside(root: Path) -> CpuSet:
    """The CPUs that the operator keeps from ordinary work: isolcpus, nohz_full and isolated partitions."""
    return read_cpus(root, "isolated") | read_cpus(root, "nohz_full") | _partitioned(root / "sys/fs/cgroup")


def _partitioned(cgroup: Path) -> CpuSet:
    if (listed := _listed(f"{cgroup}/cpuset.cpus.isolated")) is not None:
        return listed
    # Before Linux 6.7 there is no such list, but a partition's parent is always a partition.
    cpus = NO_CPUS
    for file in cgroup.glob("*/cpuset.cpus.partition"):
        if (kind := read_value(file)) == "isolated":
            cpus |= _listed(f"{file.parent}/cpuset.cpus") or NO_CPUS
        elif kind == "root":
            cpus |= _partitioned(file.parent)
    return cpus


class Cpusets:
    def __init__(self, root: Path, procfs: Procfs, excluded: CpuSet | None = None) -> None:
        """For a command's tree, no default mask holds the `excluded` CPUs."""
        self._root = root
        self._mount = str(root / "sys/fs/cgroup")
        self._procfs = procfs
        self.excluded = excluded
        self._possible = read_cpus(root, "possible")
        self.isolated = read_cpus(root, "isolated") if excluded is None else NO_CPUS
        self.set_aside = read_set_aside(root)
        """No mask of ours holds one of these."""
        self.offlined = NO_CPUS
        """The CPUs that we took offline, or are taking offline or online."""
        self.absent = NO_CPUS
        """Those, and the ones that someone else took offline."""
        self.refresh(NO_CPUS)

    def refresh(self, offlined: CpuSet) -> None:
        self._online = read_cpus(self._root, "online")
        self.offlined = offlined
        self._down = read_cpus(self._root, "present") - self._online
        self.absent = offlined | self._down

    def default_affinity(self, pid: int) -> DefaultAffinity:
        return self.default_in(self._procfs.cgroups(pid))

    def default_in(self, cgroups: bytes) -> DefaultAffinity:
        """For any process whose file /proc/PID/cgroup reads so."""
        lines = (line.split(":", 2) for line in os.fsdecode(cgroups).split("\n") if line)
        paths = {name: path for _, names, path in lines for name in names.split(",")}
        if "cpuset" in paths:
            cpus, confined = self._cpuset(f"{self._mount}/cpuset", paths["cpuset"], "cpuset.effective_cpus")
        else:
            cpus, confined = self._cpuset(self._mount, paths.get("", "/"), "cpuset.cpus.effective")
        excluded = self.excluded or NO_CPUS
        cgroup = os.fsencode(paths.get("name=systemd", paths.get("", "/"))).decode(errors="replace")
        return DefaultAffinity(
            cgroup.strip("/"), cpus - excluded, self._possible - excluded, confined, cgroups
        )

    def outdated(self, defaults: Iterable[DefaultAffinity]) -> set[DefaultAffinity]:
        """Those whose cpuset someone has changed since they were read."""
        return {
            old
            for old in defaults
            if self.default_in(old.source).without(old.spared and self.isolated) != old
        }

    def is_default(self, mask: CpuSet, default: DefaultAffinity) -> bool:
        """Whether a stored mask is the one that nobody chose."""
        needed = default.cpus - self.absent if default.confined else default.cpus
        return needed <= mask and mask - self.absent <= default.release

    def is_widest_for_now(self, mask: CpuSet, default: DefaultAffinity) -> bool:
        """Whether a mask lacks nothing but CPUs that are offline."""
        return bool(self._down) and not default.confined and mask == default.cpus - self._down

    def comes_from(self, mask: CpuSet, written: CpuSet, default: DefaultAffinity) -> bool:
        """Whether writing `written` can have left this stored mask, once cpuset and hotplug had their say."""
        return mask == written or mask - self.absent == (written & default.cpus or default.cpus) - self.absent

    def _cpuset(self, mount: str, path: str, effective: str) -> tuple[CpuSet, bool]:
        """The CPUs of the nearest cpuset at or above a cgroup, and whether that is below the root."""
        parts = [part for part in path.split("/") if part]
        folders = ["/".join([mount, *parts[:depth]]) for depth in range(len(parts), -1, -1)]
        for index, folder in enumerate(folders):
            if (cpus := _listed(f"{folder}/{effective}")) is not None:
                # The effective list omits offline CPUs; the nearest configured one says which of them belong.
                configured = (_listed(f"{above}/cpuset.cpus") for above in folders[index:-1])
                returning = self.offlined and self.offlined & next(filter(None, configured), self.offlined)
                return cpus | returning, folder != mount
        return self._online | self.offlined, False


def _listed(path: str) -> CpuSet | None:
    try:
        return parse_cpus(read_file(path).decode())
    except OSError:  # No such controller here, or the cgroup was just removed.
        return None
