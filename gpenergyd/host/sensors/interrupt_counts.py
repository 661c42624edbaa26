"""How often each interrupt has fired on each CPU."""

from collections.abc import Generator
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


def read_interrupts(root: Path) -> Generator[None, None, list[InterruptRow]]:
    """The rows of /proc/interrupts. The kernel formats each as it is read, so this yields between them.

    There are none if a CPU came or went meanwhile, because that shifts the columns.
    """
    path, rows = root / "proc/interrupts", []
    with suppress(OSError, ValueError), open(path, errors="replace") as table:
        heading = table.readline()
        cpus = tuple(int(name.removeprefix("CPU")) for name in heading.split())
        for line in table:
            irq, _, rest = line.strip().partition(":")
            fields = rest.split(None, len(cpus))
            # ERR and MIS have one total and no description.
            if len(fields) > len(cpus) and irq not in _COUNTED_TWICE:
                # A device's handlers come last, after its controller and two spaces.
                name = fields.pop().rpartition("  ")[2].strip()
                rows.append(InterruptRow(irq, name, cpus, np.array(fields, dtype=np.int64)))
            yield
        table.seek(0)
        if table.readline() == heading:
            return rows
    return []
