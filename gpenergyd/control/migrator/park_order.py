"""The order in which a machine's cores are best emptied."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import groupby
from operator import attrgetter

from gpenergyd.model.topology import Core, Topology

_LEVELS: tuple[Callable[[Core], int], ...] = tuple(map(attrgetter, ("package", "node", "cache_group")))


def park_order(topology: Topology) -> list[Core]:
    """Every core, the first to be parked first."""
    return _ordered(topology.cores, _LEVELS)


def park_tiers(topology: Topology) -> list[list[Core]]:
    """`park_order`, cut into runs of cores that topology has no reason to choose between."""
    kind = attrgetter("package", "node", "cache_group", "efficiency", "removable")
    return [list(tier) for _, tier in groupby(park_order(topology), kind)]


def _ordered(cores: Sequence[Core], levels: Sequence[Callable[[Core], int]]) -> list[Core]:
    """A package or a cache can sleep only when all of its cores do, so each is emptied before the next."""
    if not levels:
        return sorted(cores, key=lambda core: _reluctance([core]))
    groups = defaultdict(list)
    for core in cores:
        groups[levels[0](core)].append(core)
    return [
        core for group in sorted(groups.values(), key=_reluctance) for core in _ordered(group, levels[1:])
    ]


def _reluctance(group: Sequence[Core]) -> tuple[bool, bool, float, int]:
    """Efficiency cores are kept for light load. A core that cannot be removed has the kernel's own chores."""
    return (
        all(core.efficiency for core in group),
        not all(core.removable for core in group),
        -max(core.capacity for core in group) if len(group) == 1 else 0.0,
        -min(core.cpus[0] for core in group),
    )
