"""Recorded load."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_CPU_NAME = re.compile(r"(?:cpu|core)[ _-]?([0-9]{1,4})(?: ?[(\[]?%[)\]]?)?", re.IGNORECASE)


def cpu_number(name: str) -> int | None:
    """The CPU that a series such as `cpu12` stands for, or None if it stands for something else."""
    match = _CPU_NAME.fullmatch(name)
    return int(match[1]) if match else None


@dataclass(frozen=True)
class Trace:
    """Series over time: the CPUs of one machine, the machines of a fleet, or anything else."""

    times: NDArray[np.float64]
    """Seconds, strictly rising."""
    names: tuple[str, ...]
    values: NDArray[np.float64]
    """A row a time and a column a name, in the file's units: percent for CPUs. NaN is missing."""
    dates: bool = False
    """The file gave dates, and `times` are Unix seconds. A date that names no zone is taken as UTC."""
    cpus: int | None = None
    """How many CPUs the machine has, where the file tells."""
    sizes: tuple[int, ...] = ()
    """The CPUs of each series' machine, where the file tells."""
    measures: tuple[str, ...] = ()
    """What the file calls its kinds of value, where the names of the series may not show it."""
    lines: NDArray[np.intp] | None = None
    """Each row's line in the file, where rows are lines."""
    notes: tuple[str, ...] = ()
    """What was left out or assumed in reading. Commands show these to the user."""
    meaning: Literal["busy", "idle or busy"] | None = None
    """What the values are, where the file tells, or where its labels leave the two open."""
