"""What on a machine helps or hinders the daemon, and what to do about it."""

from collections.abc import Iterator, Set
from pathlib import Path

from gpenergyd.host.doctor import power
from gpenergyd.host.doctor.finding import Finding
from gpenergyd.host.irq.irqbalance import live_sockets
from gpenergyd.host.kernel import constraints
from gpenergyd.host.kernel.cpusets import read_set_aside
from gpenergyd.host.kernel.sysfs import read_value
from gpenergyd.host.kernel.topology import read_cpus
from gpenergyd.host.sensors.meters import find_meter, rapl_zones
from gpenergyd.model.cpus import format_cpus
from gpenergyd.model.topology import Topology


def diagnose(root: Path, topology: Topology, programs: Set[str], own_limit_us: int) -> list[Finding]:
    return [
        _meter(root),
        *power.sleep_findings(root, topology, own_limit_us),
        *power.frequency_findings(root, topology),
        *_kernel(root),
        *_cpus(root, topology),
        *_limits(root, programs),
        *_irqbalance(root, programs),
        power.daemons_finding(root, programs, topology.cpus[-1]),
    ]


def _meter(root: Path) -> Finding:
    meter = find_meter(root)
    if rapl_zones(root) and (meter is None or meter.name != "RAPL"):
        advice = "The service runs as root and will use it. To make sure: sudo gpenergyctl doctor"
        return Finding("meter", "note", "RAPL is there, but this user cannot read it", advice)
    if meter is None:
        advice = (
            'Savings cannot be measured, so offline = "auto" only parks. On Intel or AMD hardware, try: '
            "sudo modprobe intel_rapl_msr"
        )
        return Finding("meter", "hinders", "no RAPL, battery or fast enough hwmon power sensor", advice)
    if meter.name == "battery":
        return Finding(
            "meter", "note", "the battery", "Savings are measured only while the machine is unplugged."
        )
    return Finding("meter", "helps", f"{meter.name} measures what is saved")


def _kernel(root: Path) -> Iterator[Finding]:
    if read_value(root / "proc/schedstat"):
        yield Finding("run queues", "helps", "/proc/schedstat shows how long threads wait")
    elif read_value(root / "proc/pressure/cpu"):
        advice = "A kernel built with CONFIG_SCHEDSTATS shows short waits more exactly."
        yield Finding("run queues", "note", "there is no /proc/schedstat, so PSI stands in", advice)
    else:
        advice = "Add psi=1 to the kernel's command line; the kernel needs CONFIG_PSI."
        yield Finding("run queues", "hinders", "neither /proc/schedstat nor PSI shows delay", advice)
    if cause := constraints.v1_cpusets(root):
        advice = (
            "They never get a CPU back, so cores are parked but never go offline. For cgroup v2, boot with "
            "systemd.unified_cgroup_hierarchy=1."
        )
        yield Finding("cgroups", "hinders", cause, advice)
    elif (root / "sys/fs/cgroup/cgroup.controllers").exists():
        yield Finding("cgroups", "helps", "cgroup v2, whose cpusets get a CPU back when it returns")
    else:
        yield Finding("cgroups", "note", "neither cgroup v2 nor v1 cpusets were found")


def _cpus(root: Path, topology: Topology) -> Iterator[Finding]:
    removable = sum(core.removable for core in topology.cores)
    if len(topology.cores) == 1:
        yield Finding(
            "hotplug", "hinders", "there is only one core", "Nothing can be parked.", rules_out=True
        )
    elif removable:
        yield Finding("hotplug", "helps", f"{removable} of {len(topology.cores)} cores can be taken offline")
    else:
        advice = "Cores are only parked. Offlining needs a kernel built with CONFIG_HOTPLUG_CPU."
        yield Finding("hotplug", "note", "no core can be taken offline", advice)
    if offline := read_cpus(root, "present").difference(topology.cpus):
        advice = "Those that gpenergyd did not take offline stay as they are."
        yield Finding("offline CPUs", "note", format_cpus(offline), advice)
    if isolated := read_set_aside(root):
        advice = "They are never parked, and do not count as spare capacity."
        yield Finding("isolated CPUs", "note", format_cpus(isolated), advice)


def _limits(root: Path, programs: Set[str]) -> Iterator[Finding]:
    """Each cause in `Constraints` but the cpusets, in the words that status uses."""
    checks = [
        (
            "kubelet",
            constraints.kubelet(root, programs),
            "Cores are parked but never go offline, since a kubelet counts them. Nothing needs doing.",
        ),
        (
            "container",
            constraints.container(root),
            "It sees only this container's processes, and takes no core offline. Install it on the host.",
        ),
        (
            "offlining",
            constraints.aacraid(root) or constraints.isolcpus(root),
            "Cores are parked but never go offline, which would harm this machine. Nothing needs doing.",
        ),
        (
            "guests",
            constraints.guests(root, programs),
            'offline = "auto" only parks, since a guest started meanwhile would count fewer CPUs. '
            'If that does not matter, set offline = "always".',
        ),
        (
            "power profile",
            constraints.performance_profile(root, programs),
            "The daemon only observes until you choose another: powerprofilesctl set balanced",
        ),
        (
            "scheduler",
            constraints.rival_scheduler(root, programs),
            "It too decides which CPUs work, so the daemon only observes. Run one or the other.",
        ),
    ]
    for topic, cause, advice in checks:
        if cause:
            yield Finding(
                topic, "hinders", cause, advice, topic in ("container", "power profile", "scheduler")
            )
    if not any(cause for _, cause, _ in checks):
        summary = "no kubelet, container, guest, performance profile, intel-lpmd or sched_ext scheduler"
        yield Finding("constraints", "helps", summary)


def _irqbalance(root: Path, programs: Set[str]) -> Iterator[Finding]:
    if live_sockets(root):
        yield Finding("irqbalance", "helps", "it is asked to keep interrupts off parked CPUs")
    elif "irqbalance" in programs:
        advice = (
            "Run doctor as root to be sure. Without its socket in /run/irqbalance it cannot be told of "
            "parked CPUs, and its choices stand."
        )
        yield Finding("irqbalance", "note", "it runs, but its socket is out of reach", advice)
