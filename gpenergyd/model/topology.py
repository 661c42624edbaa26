"""How a machine's CPUs are grouped."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self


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

    @classmethod
    def uniform(cls, cpus: int) -> Self:
        """A machine of equal cores without SMT."""
        return cls(tuple(Core((cpu,)) for cpu in range(cpus)))
