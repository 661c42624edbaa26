"""Finds what [protect] and [pack] name and the machine lacks. A service may just be stopped, so it warns."""

import logging
import math
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from pathlib import Path

from gpenergyd.config import Config, toml_value
from gpenergyd.host.irq.irqs import Irqs
from gpenergyd.host.kernel.cpusets import Cpusets
from gpenergyd.host.kernel.procfs import GONE, Procfs
from gpenergyd.host.kernel.topology import read_cpus
from gpenergyd.host.threads.policy import MATCHERS
from gpenergyd.host.threads.processes import Process
from gpenergyd.model.cpus import format_cpus, parse_cpus

_HARDWARE_SECONDS = 60.0
"""Between looks at the CPUs and interrupts. They seldom change, and each interrupt is a file to read."""

log = logging.getLogger(__name__)


def check_machine(root: Path, config: Config) -> list[str]:
    """The warnings, as clauses, from a look of its own at the processes. It needs no root."""
    procfs = Procfs(root)
    cpusets, running = Cpusets(root, procfs), {}
    for pid in procfs.pids():
        with suppress(*GONE):
            if not (stat := procfs.stat(pid)).kernel:
                running[pid] = stat.name, cpusets.default_affinity(pid).cgroup
    # Where /proc is mounted with hidepid, a user sees neither init nor any service.
    subject = "running process" if 1 in running else "process that this user may see"
    return [*_hardware(root, config), *_processes(config, set(running.values()), subject)]


class Unmatched:
    """The daemon's warnings, from the processes that it knows anyway."""

    def __init__(self, root: Path, tree_only: bool) -> None:
        self._root = root
        self._subject = "process of the command" if tree_only else "running process"
        self._config: Config | None = None
        self._hardware: list[str] = []
        self._hardware_due = -math.inf
        self.warnings: list[str] = []
        """Clauses, as of the last review."""

    def review(self, config: Config, processes: Iterable[Process], now: float) -> None:
        """Call it after a scan. Processes come and go, so only what the hardware lacks is logged."""
        if config != self._config or now >= self._hardware_due:
            before, self._hardware = self._hardware, list(_hardware(self._root, config))
            self._config, self._hardware_due = config, now + _HARDWARE_SECONDS
            for warning in self._hardware:
                if warning not in before:
                    log.warning("%s", warning)
        running = {(each.stat.name, each.scan.default.cgroup) for each in processes if each.scan}
        self.warnings = [*self._hardware, *_processes(config, running, self._subject)]


def _hardware(root: Path, config: Config) -> Iterator[str]:
    if absent := parse_cpus(config.protect.cpus) - read_cpus(root, "present"):
        yield f"this machine lacks CPUs that protect.cpus names: {format_cpus(absent)}"
    if globs := config.protect.irqs:
        irqs = Irqs(root)
        named = [irq for irq in irqs.numbers() if irqs.matches(irq, globs)]
        if missed := [glob for glob in globs if not any(irqs.matches(irq, (glob,)) for irq in named)]:
            yield _warning("interrupt", missed, "protect.irqs")


def _processes(config: Config, running: Set[tuple[str, str]], subject: str) -> Iterator[str]:
    """`running` holds names with their cgroups."""
    for key, matches in MATCHERS.items():
        globs = config.entries(key)
        if missed := [glob for glob in globs if not any(matches(glob, *each) for each in running)]:
            yield _warning(subject, missed, key)


def _warning(subject: str, globs: Iterable[int | str], key: str) -> str:
    return f"no {subject} matches {' or '.join(map(toml_value, dict.fromkeys(globs)))} in {key}"
