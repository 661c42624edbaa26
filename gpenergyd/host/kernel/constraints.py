"""Other software on the machine that limits what the daemon may do.

Everything here is world-readable or owned by root, so it can be seen from inside the hardened unit.
Program names are as the kernel keeps them: cut to 15 bytes.
"""

import os
import re
from collections.abc import Set
from pathlib import Path

from gpenergyd.host.irq.irqs import Irqs
from gpenergyd.host.kernel.sysfs import read_number, read_value
from gpenergyd.host.kernel.topology import read_cpus
from gpenergyd.host.sensors.meters import batteries
from gpenergyd.model.sample import Constraints
from gpenergyd.model.text import printable

_KUBELETS = frozenset({"kubelet", "kubelite", "k3s", "k3s-server", "k3s-agent"})
_CONTAINER_MONITORS = frozenset(
    {"containerd-shim", "docker-containe", "conmon", "conmonrs", "lxc-start", "systemd-nspawn", "runsc"}
)
VCPU = re.compile(r"CPU \d+/(?:KVM|TCG)|(?:fc_|crosvm_)?vcpu ?\d+")
"""Thread names in QEMU under libvirt, Firecracker, crosvm and Cloud Hypervisor."""
HYPERVISOR = re.compile(r"qemu-system-.*|qemu-kvm|kvm|firecracker|cloud-hyperviso|crosvm")
"""Process names. Plain QEMU does not name its threads."""
_KVM_WORKERS = ("kvm-pit/", "kvm-nx-lpage-")
_CONTAINER_MARKS = (".dockerenv", "run/.containerenv", "run/systemd/container")
_FIRST_PID_NAMESPACE = "pid:[4026531836]"
_PORTABLE_CHASSIS = frozenset({8, 9, 10, 11, 14, 30, 31, 32})
"""SMBIOS types: portable, laptop, notebook, hand-held, sub-notebook, tablet, convertible, detachable."""


def read_constraints(root: Path, programs: Set[str]) -> Constraints:
    """`programs` holds the name of every process and of every KVM vCPU thread."""
    return Constraints(
        observe_only=performance_profile(root, programs) or rival_scheduler(root, programs),
        no_hotplug=v1_cpusets(root)
        or kubelet(root, programs)
        or container(root)
        or aacraid(root)
        or isolcpus(root),
        guests=guests(root, programs),
    )


def performance_profile(root: Path, programs: Set[str]) -> str:
    """Whether a laptop's owner has asked for speed. Like each check here, it gives a clause or nothing."""
    chosen = (
        read_value(f"{root}/sys/firmware/acpi/platform_profile") in ("performance", "max-power")
        or (
            "power-profiles-" in programs
            and "Profile=performance" in read_value(f"{root}/var/lib/power-profiles-daemon/state.ini").split()
        )
        or ("tuned-ppd" in programs and read_value(f"{root}/etc/tuned/ppd_base_profile") == "performance")
    )
    if chosen and (
        read_number(f"{root}/sys/class/dmi/id/chassis_type") in _PORTABLE_CHASSIS or batteries(root)
    ):
        return "the laptop's power profile is performance"
    return ""


def rival_scheduler(root: Path, programs: Set[str]) -> str:
    """Whether something else already decides which CPUs work."""
    if "intel_lpmd" in programs:
        return "intel-lpmd is running"
    if read_value(f"{root}/sys/kernel/sched_ext/state") in ("enabled", "enabling"):
        name = printable(read_value(f"{root}/sys/kernel/sched_ext/root/ops"))
        return f"the sched_ext scheduler {name} is running" if name else "a sched_ext scheduler is running"
    return ""


def v1_cpusets(root: Path) -> str:
    """A v1 cpuset never gets a CPU back, be it one that exists now or one made while the CPU is offline."""
    mount = f"{root}/sys/fs/cgroup/cpuset"
    mounted = os.path.isdir(mount) and not os.path.exists(f"{mount}/cgroup.controllers")
    # A hierarchy may be mounted elsewhere, or live on unmounted. The columns are its id and its group count.
    listed = re.search(r"^cpuset\s+[1-9]\d*\s+(\d+)", read_value(f"{root}/proc/cgroups"), re.MULTILINE)
    return "cgroup v1 cpusets are in use" if mounted or (listed and int(listed[1]) > 1) else ""


def kubelet(root: Path, programs: Set[str]) -> str:
    """With the static CPU policy, a kubelet fails to start while a CPU is offline: a stopped one counts."""
    if not _KUBELETS.isdisjoint(programs):
        return "a kubelet is running"
    if '"static"' in read_value(f"{root}/var/lib/kubelet/cpu_manager_state"):
        return "a kubelet with the static CPU policy is installed"
    return ""


def container(root: Path) -> str:
    """From inside a container, other people's pins cannot be seen."""
    try:
        confined = os.readlink(f"{root}/proc/self/ns/pid") != _FIRST_PID_NAMESPACE
    except OSError:
        confined = False
    if confined or any(os.path.exists(f"{root}/{mark}") for mark in _CONTAINER_MARKS):
        return "gpenergyd is inside a container"
    return ""


def aacraid(root: Path) -> str:
    """The driver sends requests to queues whose managed interrupt went offline with its CPU, and they hang.

    Linux 6.17 stopped using managed interrupts (commit dafeaf2c03e7). Older series took that fix too, so the
    interrupts are asked and not the version.
    """
    vectors = root.glob("sys/bus/pci/drivers/aacraid/*:*/msi_irqs/*")
    if any(Irqs(root).is_managed(int(vector.name)) for vector in vectors):
        return "this kernel's aacraid driver can hang when a CPU goes offline"
    return ""


def isolcpus(root: Path) -> str:
    """Any hotplug gives each task in a cpuset all of that cpuset, its isolated CPUs included, for good."""
    return "CPUs are isolated with isolcpus" if read_cpus(root, "isolated") else ""


def guests(root: Path, programs: Set[str]) -> str:
    """Containers and virtual machines count the CPUs once, when they start."""
    kinds = []
    # LXD and Incus name their monitors after themselves, but each container has a cgroup at the top.
    if not _CONTAINER_MONITORS.isdisjoint(programs) or (
        not {"lxd", "incusd"}.isdisjoint(programs) and any(root.glob("sys/fs/cgroup/lxc.payload*"))
    ):
        kinds.append("containers")
    if any(
        VCPU.fullmatch(name) or HYPERVISOR.fullmatch(name) or name.startswith(_KVM_WORKERS)
        for name in programs
    ):
        kinds.append("KVM guests")
    return f"{' and '.join(kinds)} are running" if kinds else ""
