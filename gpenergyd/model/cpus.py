"""Sets of CPU numbers, and the kernel's list syntax for them: `0-3,8`."""

import re
from collections.abc import Iterable
from itertools import groupby

CpuSet = frozenset[int]

NO_CPUS: CpuSet = frozenset()
MAX_CPUS = 8192
"""The largest NR_CPUS that Linux can be built with."""

_RANGE = re.compile(r"\s*([0-9]+)(?:\s*-\s*([0-9]+))?\s*")


def parse_cpus(text: str) -> CpuSet:
    """Read a list such as `0-3,8`. Raises ValueError on anything else."""
    cpus: set[int] = set()
    for part in text.split(",") if text.strip() else ():
        match = _RANGE.fullmatch(part)
        if not match or not int(match[1]) <= int(match[2] or match[1]) < MAX_CPUS:
            raise ValueError(f"{part.strip()!r} is not a CPU number or a rising range below {MAX_CPUS}")
        cpus.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return frozenset(cpus)


def format_cpus(cpus: Iterable[int]) -> str:
    """Write CPUs as `0-3,8`."""
    runs = groupby(enumerate(sorted(cpus)), key=lambda pair: pair[1] - pair[0])
    spans = ([cpu for _, cpu in run] for _, run in runs)
    return ",".join(f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans)
