"""What an operator can do about a wide process that keeps parked cores awake."""

import glob
import math
from itertools import zip_longest

from gpenergyd.config import Config, toml_value
from gpenergyd.host.threads.policy import MATCHERS, Verdict
from gpenergyd.host.threads.processes import Process
from gpenergyd.model.why import Remedy


def remedy(process: Process, config: Config, cpus: int, uptime: float) -> Remedy:
    """For a machine of so many `cpus`, `uptime` seconds after it booted."""
    match process.verdict:
        case Verdict.LAUNCHER:
            key = "units" if process.scan and process.scan.unit else "processes"
            # Bytes that are not UTF-8 have no spelling in TOML, and become wildcards.
            pattern = glob.escape(process.service).encode(errors="replace").decode()
            return Remedy(
                "if what it starts need not count every CPU, add", f"[pack]\n{key} = {toml_value([pattern])}"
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
    culprits = [
        f"{toml_value(entry)} out of {key}" + (f" in {source}" if source else "")
        for key, matches in MATCHERS.items()
        if key.startswith("protect.")
        for entry, source in zip_longest(config.entries(key), config.sources.get(key, ()))
        if matches(entry, name, cgroup)
    ]
    if not culprits:
        return Remedy("wait a few seconds, until the new settings have reached it")
    return Remedy(f"take {' and '.join(culprits)}")
