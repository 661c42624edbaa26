"""How often each interrupt has fired on each CPU."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_COUNTED_TWICE = frozenset({"TLB", "MCP", "PMI"})
"""On x86 these arrive as a function call, a timer and an NMI, each of which has a row of its own."""


class InterruptRow(NamedTuple):
    irq: str
    """A device's number, or the kernel's abbreviation, such as LOC."""
    name: str
    cpus: tuple[int, ...]
    """The online ones."""
    counts: NDArray[np.int64]


def interrupt_rows(root: Path) -> Iterator[InterruptRow]:
    """The rows of /proc/interrupts. The kernel formats each as it is read, so a caller can pause between."""
    with suppress(OSError), open(root / "proc/interrupts", errors="replace") as table:
        cpus = tuple(int(heading.removeprefix("CPU")) for heading in table.readline().split())
        for line in table:
            irq, _, rest = line.strip().partition(":")
            fields = rest.split(None, len(cpus))
            # ERR and MIS have one total and no description.
            if len(fields) > len(cpus) and irq not in _COUNTED_TWICE:
                # A device's handlers come last, after its controller and two spaces.
                name = fields.pop().rpartition("  ")[2].strip()
                yield InterruptRow(irq, name, cpus, np.array(fields, dtype=np.int64))
