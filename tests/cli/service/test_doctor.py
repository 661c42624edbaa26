import json

import pytest
from click.testing import CliRunner

from gpenergyd.cli.service.doctor import doctor
from gpenergyd.model.errors import InputError
from tests.host.sysroot import CPU, build_machine, unpack_machine

IDLE = f"{CPU}/cpu7/cpuidle/state2"


def run(root, *options):
    return CliRunner().invoke(doctor, ["--sysroot", str(root), *options], catch_exceptions=False).output


def findings(root):
    return {finding["topic"]: finding for finding in json.loads(run(root, "--json"))["findings"]}


def start(machine, name):
    return machine.write("proc/50/task/50/stat", f"50 ({name}) S" + " 0" * 50)


@pytest.fixture
def machine(tmp_path):
    """One on which nothing hinders."""
    machine = build_machine(tmp_path, cores=2, packages=2).write_all(IDLE, name="C6", disable=0)
    machine.write("proc/pressure/cpu", "some avg10=0.00").write("proc/schedstat", "version 15")
    machine.write_all("sys/class/powercap/intel-rapl:0", name="package-0", energy_uj=5)
    return machine.write("sys/fs/cgroup/cgroup.controllers", "cpuset")


def test_json_has_the_topology_and_the_parking_order(machine):
    report = json.loads(run(machine.root, "--json"))
    assert report["topology"] == {"cpus": 8, "cores": 4, "packages": 2, "nodes": 2, "cache_groups": 2}
    assert report["park_order"] == [[6, 7], [4, 5], [2, 3], [0, 1]]
    assert {finding["verdict"] for finding in report["findings"]} == {"helps"}


def test_text_fits_80_columns_and_has_no_colour_in_a_pipe(machine):
    text = run(start(machine, "kubelet").root)
    assert "8 online CPUs, 4 cores, 2 packages" in text
    assert "package 1, node 1  6-7 4-5" in text
    assert "\x1b" not in text
    assert max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize(
    ("name", "text", "topic", "verdict", "words"),
    [
        ("proc/schedstat", "", "run queues", "note", "CONFIG_SCHEDSTATS"),
        ("proc/cgroups", "cpuset 2 5 1", "cgroups", "hinders", "unified_cgroup_hierarchy"),
        ("run/.containerenv", "", "container", "hinders", "on the host"),
        ("proc/cmdline", "ro idle=poll", "idle states", "hinders", "idle=poll"),
        ("proc/cpuinfo", "flags\t: fpu hypervisor sse", "idle states", "hinders", "host"),
        (f"{IDLE}/disable", 1, "idle states", "hinders", "cpupower"),
        ("sys/class/powercap/intel-rapl:0/energy_uj", "", "meter", "note", "sudo"),
        ("sys/class/powercap/intel-rapl:0/name", "", "meter", "hinders", "modprobe"),
        (f"{CPU}/isolated", "6-7", "isolated CPUs", "note", "never parked"),
        (f"{CPU}/present", "0-9", "offline CPUs", "note", "stay as they are"),
    ],
)
def test_each_obstacle_comes_with_advice(machine, name, text, topic, verdict, words):
    finding = findings(machine.write(name, text).root)[topic]
    assert finding["verdict"] == verdict
    assert words in finding["advice"]


@pytest.mark.parametrize(
    ("program", "topic", "words"),
    [
        ("kubelet", "kubelet", "kubelet is running"),
        ("intel_lpmd", "scheduler", "intel-lpmd"),
        ("conmon", "guests", "containers"),
        ("power-profiles-", "power daemons", "power-profiles-daemon"),
        ("irqbalance", "irqbalance", "socket"),
    ],
)
def test_other_programs_are_named(machine, program, topic, words):
    assert words in findings(start(machine, program).root)[topic]["summary"]


def test_text_from_the_machine_cannot_drive_the_terminal(machine):
    start(machine, "tuned").write("etc/tuned/active_profile", "latency\x1b[2J")
    assert r"latency\x1b[2J" in run(machine.root)


def test_recorded_hybrid_parks_its_fast_cores_first(data_dir, tmp_path):
    root = unpack_machine(data_dir, "partial-intel-alderlake", tmp_path)
    order = json.loads(run(root, "--json"))["park_order"]
    assert sorted(order[:4]) == [[0, 1], [2, 3], [4, 5], [6, 7]]
    assert "8 efficiency cores at 57% speed: 8-15" in run(root)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("proc/5/task/5/stat", "5 (cut) S 1"),
        ("proc/5/task/5/stat", "5 (odd)" + " x" * 50),
        ("proc/5", ""),
        (f"run/irqbalance/irqbalance{'1' * 100}.sock", ""),
    ],
)
def test_odd_leftovers_in_a_copy_change_nothing(machine, name, text):
    clean = findings(machine.root)
    assert findings(machine.write(name, text).root) == clean


def test_folder_that_is_no_machine_is_refused(tmp_path):
    with pytest.raises(InputError, match="sys folder"):
        run(tmp_path)
