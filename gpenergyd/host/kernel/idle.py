"""Each CPU's idle states, and the limits that keep it out of the deep ones."""

import math
import re
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

from gpenergyd.host.kernel.sysfs import numbered, read_number, read_value
from gpenergyd.host.kernel.topology import CPU_FOLDER

_SHALLOW_LATENCY_US = 20
"""States that only stop the clock, such as C1 and C1E, wake within this. Those that cut power are slower."""
_DEEP_NAME = re.compile(r"C(?:[2-9]|1\d)")
"""Whatever latency their firmware claims: AMD's C2 cuts the core's power, and may claim 18 µs."""
MACHINE_LIMIT = "dev/cpu_dma_latency"
_NO_MACHINE_LIMIT = 2_000_000_000
_ENABLE_STATES = "Enable C-states in the firmware, and remove any max_cstate= from the kernel's command line."


class IdleState(NamedTuple):
    folder: str
    name: str
    latency_us: int

    @property
    def deep(self) -> bool:
        return self.latency_us > _SHALLOW_LATENCY_US or bool(_DEEP_NAME.search(self.name))

    @property
    def enabled(self) -> bool:
        return not read_number(f"{self.folder}/disable")


class Obstacle(NamedTuple):
    """What keeps a CPU out of deep sleep."""

    cause: str
    """A clause."""
    remedy: str
    """A sentence."""


def idle_states(root: Path, cpu: int) -> list[IdleState]:
    """From shallow to deep. A virtual machine usually has none."""
    folder = root / CPU_FOLDER / f"cpu{cpu}/cpuidle"
    paths = (f"{folder}/state{number}" for number in numbered(folder, "state"))
    return [
        IdleState(path, read_value(f"{path}/name"), read_number(f"{path}/latency") or 0) for path in paths
    ]


def limit_file(root: Path, cpu: int) -> Path:
    return root / CPU_FOLDER / f"cpu{cpu}/power/pm_qos_resume_latency_us"


def parse_limit(text: str) -> float:
    """Microseconds. The kernel writes "0" for no limit, and "n/a" for no latency at all."""
    return 0 if text == "n/a" else (text.isdecimal() and int(text)) or math.inf


def machine_limit(root: Path) -> float | None:
    """The microseconds to which programs and drivers limit every CPU; None if we may not know.

    Opening the device to read it sets no limit.
    """
    try:
        with (root / MACHINE_LIMIT).open("rb", buffering=0) as device:
            limit = int.from_bytes(device.read(4), sys.byteorder)
    except OSError:
        return None
    return limit if limit < _NO_MACHINE_LIMIT else math.inf


@cache  # Reading the file wakes every CPU.
def is_virtual(root: Path) -> bool:
    return bool(re.search(r"^flags\s*:.* hypervisor\b", read_value(root / "proc/cpuinfo"), re.MULTILINE))


def sleep_obstacle(root: Path, cpu: int, cpu_limit: float) -> Obstacle | None:
    """None if the CPU may sleep deeply under this limit of its own, or if a hypervisor decides that."""
    if not (states := idle_states(root, cpu)):
        if "idle=poll" in read_value(root / "proc/cmdline").split():
            return Obstacle("idle=poll makes idle CPUs spin", "Remove it from the kernel's command line.")
        if read_value(root / CPU_FOLDER / "cpuidle/current_driver") == "none" and not is_virtual(root):
            return Obstacle("the kernel has no idle states", _ENABLE_STATES)
        return None
    if not (deep := [state for state in states if state.deep]):
        return Obstacle(f"the kernel has no idle state deeper than {states[-1].name}", _ENABLE_STATES)
    if not (enabled := [state for state in deep if state.enabled]):
        names = " and ".join(state.name for state in deep)
        return Obstacle(f"deep sleep ({names}) is disabled", "Enable it: sudo cpupower idle-set --enable-all")
    name, latency = enabled[0].name, enabled[0].latency_us
    if (limit := machine_limit(root)) is not None and limit < latency:
        return Obstacle(
            f"/{MACHINE_LIMIT} is held at {limit} µs, which rules out {name} on every CPU",
            f"End that limit, which sudo fuser -v /{MACHINE_LIMIT} traces to its program. {_instead(limit)}",
        )
    if cpu_limit < latency:
        cause = f"pm_qos_resume_latency_us allows {cpu_limit} µs, which rules out {name}"
        return Obstacle(cause, f"Have whatever sets it write 0. {_instead(cpu_limit)}")
    return None


def _instead(limit: float) -> str:
    setting = f"idle.active_latency_us = {limit or '1, the nearest to 0,'}"
    return f"Set {setting} instead, which holds only the active CPUs."
