"""What an operator can do about a wide process that keeps parked cores awake."""

import glob
import math
from collections.abc import Iterable

from msgspec.structs import replace

from gpenergyd.config import Config
from gpenergyd.host.threads.policy import Verdict, configured
from gpenergyd.host.threads.processes import Process
from gpenergyd.model.why import Remedy

_PROTECT_KEYS = "processes", "units", "cgroups"


def remedy(process: Process, config: Config, cpus: int, uptime: float) -> Remedy:
    """For a machine of so many `cpus`, `uptime` seconds after it booted."""
    match process.verdict:
        case Verdict.LAUNCHER:
            key = "units" if process.scan and process.scan.unit else "processes"
            # Bytes that are not UTF-8 have no spelling in TOML, and become wildcards.
            pattern = glob.escape(process.service).encode(errors="replace").decode()
            return Remedy(
                "if what it starts need not count every CPU, set",
                _setting("pack", key, [*getattr(config.pack, key), pattern]),
            )
        case Verdict.JVM:
            return Remedy("start it with", f"-XX:ActiveProcessorCount={cpus}")
        case Verdict.PROTECTED:
            return _unprotect(process, config)
        case Verdict.YOUNG:
            seconds = math.ceil(process.program.started + config.migrator.settle - uptime)
            return Remedy(f"wait {max(1, seconds)} s, until it has settled")
        case Verdict.PINNED:
            return Remedy(
                "remove its pin (taskset, CPUAffinity= or its own setting), or pin it to active CPUs"
            )
        case Verdict.REAL_TIME:
            return Remedy("give it an ordinary scheduling policy, or pin it to active CPUs")
        case Verdict.ASLEEP:
            return Remedy("wait a few seconds, until the daemon has seen it wake")
    return Remedy("some of its threads are pinned or real-time: release them, or pin them to active CPUs")


def _unprotect(process: Process, config: Config) -> Remedy:
    name, cgroup = process.stat.name, process.scan.default.cgroup if process.scan else ""
    nobody = replace(config.protect, **dict.fromkeys(_PROTECT_KEYS, ()))

    def protects(key: str, entry: str) -> bool:
        alone = replace(config, protect=replace(nobody, **{key: (entry,)}))
        return configured(name, cgroup, alone) is Verdict.PROTECTED

    culprits, lines = [], ["[protect]"]
    for key in _PROTECT_KEYS:
        entries = getattr(config.protect, key)
        if found := [entry for entry in entries if protects(key, entry)]:
            culprits.append(f"{', '.join(map(_string, found))} out of protect.{key}")
            lines.append(_assignment(key, [entry for entry in entries if entry not in found]))
    if not culprits:
        return Remedy("wait a few seconds, until the new settings have reached it")
    return Remedy(f"take {' and '.join(culprits)}, which leaves", "\n".join(lines))


def _setting(table: str, key: str, entries: Iterable[str]) -> str:
    return f"[{table}]\n{_assignment(key, entries)}"


def _assignment(key: str, entries: Iterable[str]) -> str:
    return f"{key} = [{', '.join(map(_string, entries))}]"


def _string(text: str) -> str:
    """A TOML string, which is also safe to show in a terminal."""
    text = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(c if c.isprintable() else f"\\U{ord(c):08X}" for c in text) + '"'
