import errno
import os

import pytest

from gpenergyd.host.kernel.constraints import read_constraints
from gpenergyd.model.sample import Constraints
from tests.host.sysroot import Sysroot

PROFILE = {"sys/firmware/acpi/platform_profile": "performance"}
BATTERY = {"sys/class/power_supply/BAT0/type": "Battery"}
MOUSE = {"sys/class/power_supply/hid/type": "Battery", "sys/class/power_supply/hid/scope": "Device"}
SAVED_PROFILE = {"var/lib/power-profiles-daemon/state.ini": "[State]\nProfile=performance"}
KUBELET_STATE = "var/lib/kubelet/cpu_manager_state"


def constraints(root, files, programs):
    machine = Sysroot(root)
    for name, text in files.items():
        machine.write(name, text)
    return read_constraints(root, {"systemd", "bash", *programs})


@pytest.mark.parametrize(
    ("files", "programs", "limit", "cause"),
    [
        ({"proc/cgroups": "#subsys_name\thierarchy\ncpuset\t3\t4\t1"}, [], "no_hotplug", "cgroup v1"),
        ({"sys/fs/cgroup/cpuset/docker/cpuset.cpus": "0-7"}, [], "no_hotplug", "cgroup v1"),
        ({}, ["kubelet"], "no_hotplug", "kubelet"),
        ({}, ["k3s-server"], "no_hotplug", "kubelet"),
        ({KUBELET_STATE: '{"policyName":"static"}'}, [], "no_hotplug", "static CPU policy"),
        ({".dockerenv": ""}, [], "no_hotplug", "inside a container"),
        (PROFILE | BATTERY, [], "observe_only", "performance"),
        (PROFILE | {"sys/class/dmi/id/chassis_type": 10}, [], "observe_only", "performance"),
        (SAVED_PROFILE | BATTERY, ["power-profiles-"], "observe_only", "performance"),
        ({}, ["intel_lpmd"], "observe_only", "intel-lpmd"),
        (
            {"sys/kernel/sched_ext/state": "enabled", "sys/kernel/sched_ext/root/ops": "lavd"},
            [],
            "observe_only",
            "sched_ext scheduler lavd",
        ),
        ({}, ["containerd-shim"], "guests", "containers are"),
        ({"sys/fs/cgroup/lxc.payload.web/cpu.max": "max"}, ["incusd"], "guests", "containers are"),
        ({}, ["CPU 12/KVM"], "guests", "KVM guests are"),
        ({}, ["conmon", "firecracker"], "guests", "containers and KVM guests are"),
    ],
)
def test_each_cause_sets_its_own_limit_only(tmp_path, files, programs, limit, cause):
    found = constraints(tmp_path, files, programs)
    assert cause in getattr(found, limit)
    assert found == Constraints(**{limit: getattr(found, limit)})


@pytest.mark.parametrize(
    ("files", "programs"),
    [
        ({"proc/cgroups": "cpuset\t0\t87\t1\nmemory\t4\t12\t1"}, []),
        ({"sys/fs/cgroup/cpuset/cgroup.controllers": "cpuset"}, []),
        ({KUBELET_STATE: '{"policyName":"none"}'}, []),
        (PROFILE | MOUSE | {"sys/class/dmi/id/chassis_type": 23}, []),
        ({"sys/firmware/acpi/platform_profile": "balanced-performance"} | BATTERY, []),
        (SAVED_PROFILE | BATTERY, []),
        ({"sys/kernel/sched_ext/state": "disabled"}, []),
        ({}, ["dockerd", "containerd", "incusd", "libvirtd", "qemu-ga", "kvm-irqfd-clean"]),
    ],
)
def test_lookalikes_limit_nothing(tmp_path, files, programs):
    assert constraints(tmp_path, files, programs) == Constraints()


@pytest.mark.parametrize(("namespace", "inside"), [("pid:[4026531836]", False), ("pid:[4026532301]", True)])
def test_a_pid_namespace_of_its_own_is_a_container(tmp_path, namespace, inside):
    (tmp_path / "proc/self/ns").mkdir(parents=True)
    (tmp_path / "proc/self/ns/pid").symlink_to(namespace)
    assert bool(read_constraints(tmp_path, set()).no_hotplug) == inside


@pytest.mark.parametrize(
    ("driver", "answer", "hangs"),
    [
        ("aacraid", errno.EIO, True),
        ("aacraid", errno.EPERM, True),
        ("aacraid", errno.EINVAL, False),
        ("nvme", errno.EIO, False),
    ],
)
def test_aacraid_forbids_hotplug_while_its_irqs_are_managed(tmp_path, monkeypatch, driver, answer, hangs):
    def refuse(descriptor, data):
        raise OSError(answer, "refused")

    device = "sys/devices/pci0000:00/0000:03:00.0"
    Sysroot(tmp_path).add_irq(40, "3").write(f"{device}/msi_irqs/40", "msix")
    (folder := tmp_path / "sys/bus/pci/drivers" / driver).mkdir(parents=True)
    (folder / "0000:03:00.0").symlink_to(tmp_path / device)
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", refuse)
        found = read_constraints(tmp_path, set())
    assert ("aacraid" in found.no_hotplug) == hangs


def test_no_hotplug_beside_isolcpus(tmp_path):
    Sysroot(tmp_path).write("sys/devices/system/cpu/isolated", "4-7")
    assert "isolcpus" in read_constraints(tmp_path, set()).no_hotplug
