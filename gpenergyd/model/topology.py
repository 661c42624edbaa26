"""How a machine's CPUs are grouped."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from gpenergyd.model.cpus import CpuSet


@dataclass(frozen=True)
class Core:
    """A physical core. Group numbers mean nothing beyond equality."""

    cpus: tuple[int, ...]
    """Its SMT siblings, ascending."""
    package: int = 0
    node: int = 0
    cache_group: int = 0
    """Cores that share the last-level cache."""
    capacity: float = 1.0
    """Speed of one thread here, where the machine's fastest core is 1."""
    efficiency: bool = False
    """A slow, frugal core of a hybrid CPU."""
    removable: bool = True
    """The kernel can take all of its CPUs offline."""


@dataclass(frozen=True)
class Topology:
    """The cores that the daemon may use: those online, and those that it took offline itself."""

    cores: tuple[Core, ...]

    @cached_property
    def cpus(self) -> tuple[int, ...]:
        """Every CPU number, ascending. Per-CPU arrays follow this order."""
        return tuple(sorted(cpu for core in self.cores for cpu in core.cpus))

    def within(self, cpus: CpuSet) -> Self:
        """The part that a confined program sees. If that is one core, its siblings count as cores."""
        parts = (replace(core, cpus=tuple(cpu for cpu in core.cpus if cpu in cpus)) for core in self.cores)
        cores = [core for core in parts if core.cpus]
        if len(cores) == 1:
            cores = [replace(cores[0], cpus=(cpu,)) for cpu in cores[0].cpus]
        return type(self)(tuple(cores))

    @classmethod
    def uniform(cls, cpus: int, threads: int = 1) -> Self:
        """A machine of equal cores, each of so many of the CPUs."""
        return cls(
            tuple(Core(tuple(range(cpus)[first : first + threads])) for first in range(0, cpus, threads))
        )
