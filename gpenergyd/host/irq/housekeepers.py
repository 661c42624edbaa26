"""The kernel's own threads that wake many times a second, and may run on any CPU.

Left alone they choose an idle one, and cause most of the interrupts that a parked CPU still gets.
"""

import re
from pathlib import Path

from gpenergyd.host.kernel.sysfs import read_value
from gpenergyd.model.cpus import NO_CPUS, CpuSet, parse_cpus

_NAMES = re.compile(
    r"psimon|rcu_preempt|rcu_sched|kcompactd0|khugepaged|ksmd|(jbd2|xfsaild)/\S+|ext4lazyinit"
)
"""Pressure triggers, RCU's grace periods, memory's upkeep, and journals, whose disks interrupt their CPU."""
_PREFIX = "kernel thread "
_KTHREADD = 2


def find_housekeepers(root: Path) -> list[str]:
    """Their keys in the ledger. Each holds a name as well as an id, since ids are reused."""
    pids = read_value(f"{root}/proc/{_KTHREADD}/task/{_KTHREADD}/children").split()
    names = ((pid, read_value(f"{root}/proc/{pid}/comm")) for pid in pids)
    return [f"{_PREFIX}{name} {pid}" for pid, name in names if _NAMES.fullmatch(name)]


def is_housekeeper(key: str) -> bool:
    return key.startswith(_PREFIX)


def housekeeper_id(key: str) -> int:
    return int(key.split()[-1])


def housekeeper_mask(root: Path, key: str) -> CpuSet:
    """Its stored mask; none if it is gone."""
    status = read_value(f"{root}/proc/{housekeeper_id(key)}/status")
    found = re.search(
        rf"\AName:\t{re.escape(key.split()[-2])}\n.*^Cpus_allowed_list:\t(\S+)", status, re.M | re.S
    )
    return parse_cpus(found[1]) if found else NO_CPUS
