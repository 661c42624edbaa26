"""Finding the online cores, what they share, and which of them are efficiency cores."""

import re
from collections import defaultdict
from collections.abc import Hashable
from itertools import pairwise
from pathlib import Path

from gpenergyd.host.kernel.sysfs import numbered, parse_mask, read_number, read_value
from gpenergyd.model.cpus import NO_CPUS, CpuSet, parse_cpus
from gpenergyd.model.errors import InputError
from gpenergyd.model.topology import Core, Topology

CPU_FOLDER = "sys/devices/system/cpu"
NODE_FOLDER = "sys/devices/system/node"

_ATTEMPTS = 5
_SPEED_SOURCES = (
    ("cpu{}/cpu_capacity",),
    ("cpu{}/acpi_cppc/highest_perf",),
    ("cpu{}/cpufreq/cpuinfo_max_freq", "cpufreq/policy{}/cpuinfo_max_freq"),
)
_KIND_GAP = 0.82
"""A core this much slower than the next faster one is of another kind. Favoured cores differ by less."""
_SAME_SPEED = 0.9
"""Above this share of the top speed, the difference is turbo binning."""
_ATOM_CAPACITY = 0.6
"""For an Intel efficiency core whose speed the kernel does not tell."""


def read_cpus(root: Path, name: str) -> CpuSet:
    """One of the kernel's CPU lists: online, possible, isolated or nohz_full. Empty if it has none."""
    return _read_list(root / CPU_FOLDER / name)


def read_nodes(root: Path) -> dict[int, CpuSet]:
    """The CPUs of each NUMA node."""
    folder = root / NODE_FOLDER
    return {node: _read_set(folder / f"node{node}", "cpulist", "cpumap") for node in numbered(folder, "node")}


def read_topology(root: Path) -> Topology:
    """The online cores. Group numbers can be compared only within one reading. Raises InputError."""
    for _ in range(_ATTEMPTS):
        online = _online(root)
        cores = _cores(root, online)
        if _online(root) == online:
            break
    if not cores:
        raise InputError(f"{root / CPU_FOLDER} shows no online CPU; {root} must hold a machine's sys folder")
    return Topology(cores)


def _read_list(path: Path) -> CpuSet:
    text = read_value(path)
    try:
        return NO_CPUS if text == "(null)" else parse_cpus(text)
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def _read_set(folder: Path, as_list: str, as_mask: str) -> CpuSet:
    """Older kernels give some sets only as a mask."""
    try:
        return _read_list(folder / as_list) or parse_mask(read_value(folder / as_mask))
    except ValueError:
        raise InputError(f"{folder / as_mask}: not a hexadecimal CPU mask") from None


def _online(root: Path) -> CpuSet:
    folder = root / CPU_FOLDER
    listed = read_cpus(root, "online") or numbered(folder, "cpu")
    # A CPU loses its topology folder as it goes offline, which may be after the list was read.
    return frozenset(
        cpu
        for cpu in listed
        if (folder / f"cpu{cpu}/topology").exists() or read_value(folder / f"cpu{cpu}/online") != "0"
    )


def _cores(root: Path, online: CpuSet) -> tuple[Core, ...]:
    folder = root / CPU_FOLDER
    siblings, packages = _places(root, online)
    caches = {cpus[0]: _last_level_cache(root, cpus[0]) for cpus in siblings}
    # Before Linux 6.0, Arm called each cluster a package. No cache spans two real packages.
    sockets = {cache: min(packages[cpu] for cpu in cache & online) for cache in set(caches.values()) if cache}
    nodes = {cpu: node for node, cpus in read_nodes(root).items() for cpu in cpus}
    capacities, efficient = _kinds(root, list(caches))
    first_in_package = {packages[cpu]: cpu for cpu in sorted(online, reverse=True)}
    return tuple(
        Core(
            cpus,
            package=sockets.get(caches[first], packages[first]),
            node=nodes.get(first, 0),
            cache_group=min(caches[first], default=first_in_package[packages[first]]),
            capacity=capacities.get(first, 1.0),
            efficiency=first in efficient,
            removable=all((folder / f"cpu{cpu}/online").exists() for cpu in cpus),
        )
        for first, cpus in zip(caches, siblings, strict=True)
    )


def _places(root: Path, online: CpuSet) -> tuple[list[tuple[int, ...]], dict[int, int]]:
    """The CPUs of each core, and each CPU's package."""
    cores: dict[Hashable, list[int]] = defaultdict(list)
    packages = {}
    cpuinfo = None
    for cpu in sorted(online):
        folder = root / CPU_FOLDER / f"cpu{cpu}/topology"
        core: Hashable = _read_set(folder, "thread_siblings_list", "thread_siblings")
        package = read_number(folder / "physical_package_id")
        if not core:
            cpuinfo = _cpuinfo(root) if cpuinfo is None else cpuinfo
            package, core = cpuinfo.get(cpu, (package, cpu))
        if package is None or package < 0:
            package = min(_read_set(folder, "core_siblings_list", "core_siblings"), default=0)
        cores[core].append(cpu)
        packages[cpu] = package
    return [tuple(cpus) for cpus in cores.values()], packages


def _cpuinfo(root: Path) -> dict[int, tuple[int, Hashable]]:
    """Each CPU's package and core as x86 lists them, for where sysfs does not."""
    places: dict[int, tuple[int, Hashable]] = {}
    for block in read_value(root / "proc/cpuinfo").split("\n\n"):
        ids = dict(re.findall(r"^(processor|physical id|core id)\s*: (\d+)$", block, re.MULTILINE))
        if len(ids) == 3:
            places[int(ids["processor"])] = int(ids["physical id"]), (ids["physical id"], ids["core id"])
    return places


def _last_level_cache(root: Path, cpu: int) -> CpuSet:
    """The CPUs that share it. The kernel numbers caches from the core outwards."""
    folder = root / CPU_FOLDER / f"cpu{cpu}/cache"
    last = max(numbered(folder, "index"), default=0)
    cpus = _read_set(folder / f"index{last}", "shared_cpu_list", "shared_cpu_map")
    return cpus | {cpu} if cpus else NO_CPUS


def _kinds(root: Path, cpus: list[int]) -> tuple[dict[int, float], set[int]]:
    """The capacity of each CPU that is slower than the fastest, and which are efficiency cores."""
    speeds = _speeds(root, cpus)
    efficient = set(cpus) & (
        _read_list(root / "sys/devices/cpu_atom/cpus") | _read_list(root / "sys/devices/cpu_lowpower/cpus")
    )
    if not efficient:
        steps = pairwise(sorted(set(speeds.values()), reverse=True))
        fastest_slow = next((slow for fast, slow in steps if slow < _KIND_GAP * fast), 0)
        efficient = {cpu for cpu, speed in speeds.items() if speed <= fastest_slow}
    if len(efficient) in (0, len(cpus)):
        return {}, set()
    top = max(speeds.values(), default=0)
    slower = {cpu: speed / top for cpu, speed in speeds.items() if speed < _SAME_SPEED * top}
    return dict.fromkeys(efficient, _ATOM_CAPACITY) | slower, efficient


def _speeds(root: Path, cpus: list[int]) -> dict[int, int]:
    """Relative speeds from the best source that tells the CPUs apart, leaving out those it is silent on."""
    folder = root / CPU_FOLDER
    for names in _SPEED_SOURCES:
        readings = ((cpu, read_number(folder / name.format(cpu))) for name in names for cpu in cpus)
        speeds = {cpu: speed for cpu, speed in readings if speed}
        if len(set(speeds.values())) > 1:
            return speeds
    return {}
