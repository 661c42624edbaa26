import json

import pytest
from click.testing import CliRunner

from gpenergyd.cli.service.doctor import doctor
from gpenergyd.cli.service.verdict import conclude
from gpenergyd.host.doctor.activity import Activity
from gpenergyd.model.errors import InputError
from tests.control.rig import smt
from tests.host.sysroot import CPU, build_machine, unpack_machine

IDLE, FREQUENCY = f"{CPU}/cpu7/cpuidle/state2", f"{CPU}/cpu0/cpufreq"


def run(root, *options):
    return CliRunner().invoke(doctor, ["--sysroot", str(root), *options], catch_exceptions=False).output


def findings(root):
    return {finding["topic"]: finding for finding in json.loads(run(root, "--json"))["findings"]}


def start(machine, name):
    return machine.write("proc/50/task/50/stat", f"50 ({name}) S" + " 0" * 50)


@pytest.fixture
def machine(tmp_path):
    """One on which nothing hinders."""
    machine = build_machine(tmp_path, cores=2, packages=2).add_idle_states(range(8))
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
        (
            f"{FREQUENCY}/scaling_governor",
            "performance",
            "frequency",
            "hinders",
            "frequency-set -g schedutil",
        ),
        (f"{FREQUENCY}/energy_performance_preference", "performance", "frequency", "hinders", "balance_"),
        (f"{CPU}/cpu7/power/pm_qos_resume_latency_us", "n/a", "idle states", "hinders", "active_latency_us"),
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


def verdict(root):
    return json.loads(run(root, "--json"))["verdict"]


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("proc/cmdline", "ro idle=poll", "command line"),
        (f"{CPU}/cpuidle/current_driver", "none", "firmware"),
        ("proc/cpuinfo", "flags\t: fpu hypervisor sse", "host"),
    ],
)
def test_machine_that_cannot_sleep_is_not_worth_trying(tmp_path, name, text, words):
    found = verdict(build_machine(tmp_path).write(name, text).root)
    assert not found["worth_trying"] and words in found["best_change"]


def test_best_change_is_deep_sleep_then_the_clock_then_parking(machine):
    machine.write(f"{FREQUENCY}/scaling_governor", "performance").limit_every_cpu(2)
    machine.write(f"{FREQUENCY}/scaling_available_governors", "performance powersave")
    assert "idle.active_latency_us = 2" in verdict(machine.root)["best_change"]
    assert "Not worth trying as it stands: /dev/cpu_dma_latency is held at 2 µs" in run(machine.root)
    assert "-g powersave'" in verdict(machine.limit_every_cpu(2_000_000_000).root)["best_change"]
    found = verdict(machine.write(f"{FREQUENCY}/scaling_governor", "powersave").root)
    assert found["worth_trying"] and found["best_change"].endswith("sudo gpenergyctl trial")


@pytest.mark.parametrize(
    ("demand", "awake", "deep", "worth", "words"),
    [
        (0.3, 8, 0.8, True, "needs 2 of 8 cores"),
        (0.3, 2, 0.2, True, "kept awake"),
        (0.01, 1, 0.99, False, "sleep already"),
        (13.0, 8, 0.0, False, "no core to spare"),
    ],
)
def test_verdict_follows_the_load(demand, awake, deep, worth, words):
    found = conclude([], smt(8), Activity(3, demand, 300, awake, deep, None), 0.1, known=None)
    assert found.worth_trying == worth and words in found.reason


def test_no_trial_is_offered_that_would_end_on_other_governors_than_the_cpus_have(machine):
    machine.write(f"{FREQUENCY}/scaling_governor", "performance")
    machine.write(f"{CPU}/cpu7/cpufreq/scaling_governor", "powersave")
    assert "--off" not in run(machine.root) and "performance and powersave" in run(machine.root)


def test_this_machine_is_sampled(tmp_path):
    result = CliRunner().invoke(doctor, ["--for", "200ms", "--json"], obj=tmp_path, catch_exceptions=False)
    report = json.loads(result.output)
    assert 0 <= report["activity"]["demand"] <= report["topology"]["cpus"] and report["verdict"]["reason"]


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
