"""What the kernel tells about each interrupt: its CPUs, its name, its rate, and whether it can be moved."""

import errno
import os
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path

from gpenergyd.host.kernel.sysfs import numbered, parse_mask, read_value
from gpenergyd.model.cpus import CpuSet, parse_cpus

HIGH_RATE = 1000.0
"""Interrupts a second from which one is left where it is. It counts as quiet again below half of this."""

# A thousand interrupts have only a few masks between them, and one for each CPU.
_parse_cpus = lru_cache(1024)(parse_cpus)


class Irqs:
    """The machine's numbered interrupts. Nothing here changes one."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._folder = f"{root}/proc/irq"

    def numbers(self) -> list[int]:
        return numbered(Path(self._folder))

    def affinity_file(self, irq: int) -> str:
        return f"{self._folder}/{irq}/smp_affinity_list"

    def affinity(self, irq: int) -> CpuSet:
        """The CPUs that it may use; none if it is gone."""
        return _parse_cpus(read_value(self.affinity_file(irq)))

    def effective(self, irq: int) -> CpuSet:
        """The CPUs that it does use: on x86, one of those that it may. None if the kernel does not say."""
        return _parse_cpus(read_value(f"{self._folder}/{irq}/effective_affinity_list"))

    def default(self) -> CpuSet:
        """The CPUs that the operator allows a new interrupt."""
        return parse_mask(read_value(f"{self._folder}/default_smp_affinity"))

    def hint(self, irq: int) -> CpuSet:
        """The CPUs that its driver chose, if it chose."""
        return parse_mask(read_value(f"{self._folder}/{irq}/affinity_hint"))

    def node(self, irq: int) -> int:
        """The NUMA node of its device, or -1."""
        return int(read_value(f"{self._folder}/{irq}/node") or -1)

    def inode(self, irq: int) -> int | None:
        """It changes when the number is reused, as by many drivers after a sleep or a reset."""
        try:
            return os.stat(f"{self._root}/sys/kernel/irq/{irq}").st_ino
        except OSError:
            return None

    def handlers(self, irq: int) -> list[str]:
        """Their names. It has none until a driver asks for it, and only then does the kernel place it."""
        return list(filter(None, read_value(f"{self._root}/sys/kernel/irq/{irq}/actions").split(",")))

    def matches(self, irq: int, patterns: tuple[int | str, ...]) -> bool:
        """Whether it is named by its number, or by a glob of one of its handlers."""
        if not patterns:
            return False
        names = str(irq), *self.handlers(irq)
        return any(fnmatchcase(name, str(glob)) for name in names for glob in patterns)

    def is_managed(self, irq: int) -> bool:
        """Whether the kernel alone places it, in which case it also sees it through hotplug."""
        try:
            descriptor = os.open(self.affinity_file(irq), os.O_WRONLY)
            try:
                # An empty write changes nothing: a movable interrupt answers EINVAL.
                os.write(descriptor, b"")
            finally:
                os.close(descriptor)
        except OSError as error:
            return error.errno in (errno.EIO, errno.EPERM, errno.EACCES)
        return False

    def counts(self) -> dict[int, int]:
        """How often each has fired. /proc/interrupts tells the same, at a cost of CPUs times interrupts."""
        line = read_value(self._root / "proc/stat").partition("\nintr ")[2].partition("\n")[0]
        return {irq: int(count) for irq, count in enumerate(line.split()[1:]) if count != "0"}


class Rates:
    """Which interrupts fire so often that moving them could be felt."""

    def __init__(self, irqs: Irqs, now: float) -> None:
        self.high: frozenset[int] = frozenset()
        self._time = now
        self._irqs = irqs
        self._counts = irqs.counts()

    def measure(self, now: float) -> None:
        before, self._counts = self._counts, self._irqs.counts()
        limit = HIGH_RATE * (now - self._time)
        self.high = frozenset(
            irq
            for irq, count in self._counts.items()
            # The counters have 32 bits.
            if (count - before.get(irq, 0)) % 2**32 >= (limit / 2 if irq in self.high else limit)
        )
        self._time = now
