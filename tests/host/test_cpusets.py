import pytest

from gpenergyd.host.kernel.cpusets import Cpusets, read_set_aside
from gpenergyd.host.kernel.procfs import Procfs
from gpenergyd.model.cpus import parse_cpus as cpus
from tests.host.sysroot import CPU, build_machine


@pytest.fixture
def machine(tmp_path):
    machine = build_machine(tmp_path).write(f"{CPU}/present", "0-7").write(f"{CPU}/possible", "0-15")
    machine.write("sys/fs/cgroup/cpuset.cpus.effective", "0-7")
    machine.write_all("sys/fs/cgroup/box", **{"cpuset.cpus": "4-7", "cpuset.cpus.effective": "4-7"})
    return machine.write("proc/1/cgroup", "0::/system.slice/web.service").write(
        "proc/2/cgroup", "0::/box/inner"
    )


def cpusets_of(machine, offlined=""):
    cpusets = Cpusets(machine.root, Procfs(machine.root))
    cpusets.refresh(cpus(offlined))
    return cpusets


def test_default_affinity_is_the_nearest_cpuset_and_release_names_every_possible_cpu(machine):
    web, box = map(cpusets_of(machine).default_affinity, (1, 2))
    assert (web.cgroup, web.cpus, web.confined) == ("system.slice/web.service", cpus("0-7"), False)
    assert (box.cpus, box.release, box.confined) == (cpus("4-7"), cpus("0-15"), True)


def test_v1_cpuset_is_found(machine):
    machine.write("proc/3/cgroup", "3:cpuset:/docker/a\n1:name=systemd:/docker/a\n0::/")
    machine.write("sys/fs/cgroup/cpuset/docker/a/cpuset.effective_cpus", "2-3")
    default = cpusets_of(machine).default_affinity(3)
    assert (default.cgroup, default.cpus, default.confined) == ("docker/a", cpus("2-3"), True)


def test_default_affinity_keeps_its_own_cpus_that_we_took_offline(machine):
    machine.write("sys/fs/cgroup/cpuset.cpus.effective", "0-2,4-5").write(
        "sys/fs/cgroup/box/cpuset.cpus.effective", "4-5"
    )
    cpusets = cpusets_of(machine, offlined="3,6-7")
    assert (cpusets.default_affinity(1).cpus, cpusets.default_affinity(2).cpus) == (cpus("0-7"), cpus("4-7"))


def test_pin_to_all_that_is_left_online_is_still_a_pin(machine):
    machine.write("sys/fs/cgroup/cpuset.cpus.effective", "0-3")
    cpusets = cpusets_of(machine, offlined="4-7")
    assert cpusets.is_default(cpus("0-15"), cpusets.default_affinity(1))
    assert not cpusets.is_default(cpus("0-3"), cpusets.default_affinity(1))


@pytest.mark.parametrize(
    ("written", "stored", "ours"), [("0-5", "4-5", True), ("0-1", "4-7", True), ("0-5", "4", False)]
)
def test_our_mask_is_recognised_after_a_move_into_a_cpuset(machine, written, stored, ours):
    cpusets = cpusets_of(machine)
    assert cpusets.comes_from(cpus(stored), cpus(written), cpusets.default_affinity(2)) == ours


def test_isolated_cpus_are_spared_even_while_they_are_offline(machine):
    machine.write("sys/fs/cgroup/cpuset.cpus.effective", "0-5")
    default = cpusets_of(machine).default_affinity(1).without(cpus("6-7"))
    assert (default.cpus, default.release) == (cpus("0-5"), cpus("0-5,8-15"))


def test_changed_cpuset_outdates_the_defaults_within_it_alone(machine):
    cpusets = cpusets_of(machine)
    web, box = map(cpusets.default_affinity, (1, 2))
    assert not cpusets.outdated([web, box])
    machine.write("sys/fs/cgroup/box/cpuset.cpus.effective", "2-7")
    assert cpusets.outdated([web, box]) == {box}


def test_isolated_partitions_are_set_aside_on_kernels_that_list_them_and_on_older_ones(machine):
    machine.write(f"{CPU}/isolated", "1").write(f"{CPU}/nohz_full", "2")
    machine.write("sys/fs/cgroup/box/cpuset.cpus.partition", "root")
    for name, own, kind in ("a", "4", "isolated"), ("b", "5", "member"), ("c", "6", "isolated invalid (no)"):
        machine.write_all(f"sys/fs/cgroup/box/{name}", **{"cpuset.cpus": own, "cpuset.cpus.partition": kind})
    assert read_set_aside(machine.root) == cpus("1-2,4")
    machine.write("sys/fs/cgroup/cpuset.cpus.isolated", "7")
    assert read_set_aside(machine.root) == cpus("1-2,7")
