"""What limits a machine's sleep, and what keeps its clock high."""

import math
import re
from collections.abc import Iterator, Set
from pathlib import Path

from gpenergyd.host.doctor.finding import Finding
from gpenergyd.host.kernel import idle
from gpenergyd.host.kernel.sysfs import read_value
from gpenergyd.host.kernel.topology import CPU_FOLDER
from gpenergyd.model.cpus import format_cpus
from gpenergyd.model.topology import Topology

_DAEMONS = {
    "auto-cpufreq": "auto-cpufreq",
    "cpufreqd": "cpufreqd",
    "power-profiles-": "power-profiles-daemon",
    "system76-power": "system76-power",
    "thermald": "thermald",
    "tuned": "TuneD",
}
"""By process name. They set frequencies and limits, which the daemon never touches."""
_TUNED_AWAKE = re.compile(
    r"latency|realtime|cpu-partitioning|hpc-compute|accelerator|postgresql|mssql|sap-hana|virtual-host"
)
"""TuneD's profiles that hold /dev/cpu_dma_latency."""
_GOVERNORS = "schedutil", "ondemand", "powersave"
"""Best first. Drivers that offer only the last scale under it; under the others it is the lowest clock."""


def sleep_findings(root: Path, topology: Topology, own_limit_us: int) -> Iterator[Finding]:
    """`own_limit_us` is the one that a running daemon puts on its active CPUs."""

    def limit(cpu: int) -> float:
        found = idle.parse_limit(read_value(idle.limit_file(root, cpu)))
        return math.inf if found == own_limit_us > 0 else found

    obstacles = {cpu: each for cpu in topology.cpus if (each := idle.sleep_obstacle(root, cpu, limit(cpu)))}
    states = idle.idle_states(root, topology.cpus[-1])
    if idle.is_virtual(root) and not any(state.deep for state in states):
        advice = "Its host decides how deeply a CPU sleeps, and gets any saving. Run gpenergyd there instead."
        yield Finding("idle states", "hinders", "this is a virtual machine", advice, rules_out=True)
    elif obstacles:
        (cause, remedy), everywhere = obstacles[max(obstacles)], len(obstacles) == len(topology.cpus)
        summary = cause if everywhere else f"on CPUs {format_cpus(obstacles)}, {cause}"
        yield Finding("idle states", "hinders", summary, remedy, rules_out=everywhere)
    elif not states:
        advice = "A parked core saves only if it can sleep. Check that the firmware enables C-states."
        yield Finding("idle states", "hinders", "the kernel lists no idle states", advice)
    else:
        allowed = min(filter(None, (idle.machine_limit(root), limit(topology.cpus[-1]))))
        deepest = [state for state in states if state.enabled and state.latency_us <= allowed][-1]
        if deepest == states[-1]:
            yield Finding("idle states", "helps", f"a parked core can sleep down to {deepest.name}")
        else:
            summary = f"a parked core can sleep down to {deepest.name}, but not {states[-1].name}"
            advice = "It is disabled, or over a limit on latency. See: cpupower idle-info"
            yield Finding("idle states", "note", summary, advice)
    if (root / idle.MACHINE_LIMIT).exists() and idle.machine_limit(root) is None:
        summary = f"only root may read whether /{idle.MACHINE_LIMIT} forbids deep sleep"
        yield Finding("latency limit", "note", summary, "To make sure: sudo gpenergyctl doctor")


def frequency_findings(root: Path, topology: Topology) -> Iterator[Finding]:
    folders = [root / CPU_FOLDER / f"cpu{cpu}/cpufreq" for cpu in topology.cpus]
    governor, preference = (
        " and ".join(sorted({read_value(folder / name) for folder in folders} - {""}))
        for name in ("scaling_governor", "energy_performance_preference")
    )
    offered = read_value(folders[0] / "scaling_available_governors").split()
    summary = f"the governor is {governor}" + (f", with EPP {preference}" if preference else "")
    if governor == "performance":
        thrifty = next((each for each in _GOVERNORS if each in offered), "schedutil")
        advice = _to_try("cpupower frequency-set -g {}", governor, thrifty)
        yield Finding("frequency", "hinders", "the governor is performance, which keeps clocks high", advice)
    elif " and " in summary:  # No one command would put that back after a trial.
        yield Finding("frequency", "note", f"{summary}, on different CPUs")
    elif preference in ("performance", "0"):
        command = f"echo {{}} | tee /{CPU_FOLDER}/cpufreq/*/energy_performance_preference"
        advice = _to_try(command, "performance", "balance_performance")
        yield Finding("frequency", "hinders", "the energy preference (EPP) is performance", advice)
    elif governor:
        yield Finding("frequency", "helps", summary)


def _to_try(command: str, now: str, other: str) -> str:
    off, on = command.format(now), command.format(other)
    return f"Measure {other}: sudo gpenergyctl trial --off '{off}' --on '{on}'"


def daemons_finding(root: Path, programs: Set[str], cpu: int) -> Finding:
    profile = read_value(root / "etc/tuned/active_profile") if "tuned" in programs else ""
    names = [name for program, name in _DAEMONS.items() if program in programs]
    names += ["TLP"] if (root / "run/tlp").is_dir() else []
    unknown = idle.machine_limit(root) is None
    if _TUNED_AWAKE.search(profile) and (unknown or idle.sleep_obstacle(root, cpu, math.inf)):
        advice = (
            "Give the profile force_latency=None under [cpu], and set idle.active_latency_us instead, "
            "so that the limit holds only the active CPUs."
        )
        summary = f"TuneD's profile {profile} limits every CPU's sleep"
        return Finding("power daemons", "hinders", summary, advice, rules_out=unknown)
    if names:
        advice = "These set frequencies and limits, which gpenergyd leaves alone. Keep them."
        return Finding("power daemons", "note", ", ".join(names), advice)
    return Finding("power daemons", "helps", "none that sets frequencies is running")
