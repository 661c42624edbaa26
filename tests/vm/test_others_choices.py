"""What someone else pinned, confined or took offline stays as they left it."""

import pytest

from gpenergyd.model.cpus import format_cpus, parse_cpus
from tests.vm.conftest import OFFLINING, PARKING, run_with
from tools.guest.qemu import CPUS, wait_for


def test_pins_real_time_and_protected_names_are_never_overwritten(stopped):
    stopped.configure(OFFLINING | {"protect.processes": ["precious*"]})
    stopped.run("cp /usr/bin/workload /var/tmp/precious-db")
    pinned = stopped.load("taskset -c 7 workload")
    untouched = [stopped.load(command).pid for command in ("chrt -f 1 workload", "/var/tmp/precious-db")]
    later, saver, workers = stopped.load(), stopped.load("workload 1"), stopped.load()
    stopped.start()

    stopped.wait_parked(later)
    saved = format_cpus(stopped.wait_parked(saver))
    stopped.run(f"taskset -cp 1,6 {later.pid}; taskset -cp 2 {saver.pid}")
    stopped.wait_parked(workers)
    stopped.wait_ticks(5)
    assert 7 in stopped.online()
    assert stopped.masks(*untouched) == {CPUS}

    stopped.give_back_briefly()
    stopped.wait_parked(workers)
    stopped.run(f"taskset -cp {saved} {saver.pid}")
    stopped.stop()
    assert stopped.masks(pinned.pid) == {frozenset({7})}
    assert stopped.masks(later.pid) == {frozenset({1, 6})}
    assert stopped.masks(workers.pid, saver.pid) == {CPUS}


def test_work_in_a_cpuset_keeps_cpus_of_its_own_and_gets_the_cpuset_back(parking):
    cpuset = parse_cpus("2-7")
    confined = parking.load("workload 6", "AllowedCPUs=2-7")
    assert parking.wait_parked(confined) < cpuset

    parking.ask("pause")
    assert parking.masks(confined.pid) == {cpuset}
    parking.ask("resume")
    parking.wait_parked(confined)

    def look():
        first, masks, last = parking.status(), parking.masks(confined.pid), parking.status()
        active = {cpu["cpu"] for cpu in last["cpus"] if cpu["state"] == "active"}
        return first["changes"] == last["changes"] and (masks, active)

    # A cpuset that moves or grows is followed within five seconds.
    for cpus in ("4-7", "0-5", "2-7"):
        parking.run(f"systemctl set-property --runtime {confined.unit} AllowedCPUs={cpus}")
        parking.wait_ticks(9)
        masks, active = wait_for(look)
        assert masks == {parse_cpus(cpus) & active}

    # Newer kernels remember a mask that was set, so a careless restore shows only when the cpuset grows.
    parking.stop()
    assert parking.masks(confined.pid) == {cpuset}
    parking.run(f"systemctl set-property --runtime {confined.unit} AllowedCPUs=0-7")
    assert parking.masks(confined.pid) == {CPUS}


def test_cpus_offline_at_the_start_stay_offline_and_the_rest_keep_their_numbers(stopped):
    kept = frozenset({0, 2, 5})
    workers = stopped.load("workload 2")
    before = stopped.state()
    try:
        for cpu in CPUS - kept:
            stopped.set_online(cpu, False)
        stopped.configure(PARKING | {"migrator.min_active": 1})
        stopped.start()
        assert stopped.wait_parked(workers, at_most=2) < kept
        listed = {cpu["cpu"] for cpu in stopped.status()["cpus"] if cpu["state"] != "offline"}
        assert listed == kept
        stopped.stop()
        assert stopped.online() == kept
    finally:
        for cpu in CPUS - kept:
            stopped.set_online(cpu, True)
    # Linux 6.1 drops offline CPUs from any mask that is set, so the ledger keeps those for another try.
    stopped.run("gpenergyd --restore; test ! -e /run/gpenergyd/ledger")
    assert stopped.masks(workers.pid) == {CPUS}
    assert not [key for key in stopped.changes_since(before) if key.startswith("thread")]


def test_hotplug_by_someone_else_is_accepted(offlining):
    daemon = offlining.show("MainPID")

    def is_noticed():
        """Not if a burst brought the CPU back just before we did."""
        offlining.set_online(cpu := max(CPUS - wait_for(offlining.online, lambda on: len(on) == 4)), True)
        offlining.wait_ticks(5)
        return f"brought CPU {cpu} online" in offlining.explanation() and cpu

    ours = wait_for(is_noticed)
    assert ours in offlining.online()

    try:
        offlining.set_online(1, False)
        offlining.wait_ticks(3)
        offlining.give_back_briefly()
        assert 1 not in offlining.online()
    finally:
        offlining.set_online(1, True)
    wait_for(offlining.status, lambda status: status["cpus"][1]["state"] == "active")
    assert offlining.show("MainPID") == daemon
    # It would leave that CPU alone in the next test too.
    offlining.stop()


@pytest.mark.one_kernel("6.12")
def test_starts_while_cpus_come_and_go(stopped):
    switch = "/sys/devices/system/cpu/cpu5/online"
    stopped.load(f"sh -c 'while :; do echo 0 >{switch}; echo 1 >{switch}; done'")
    try:
        stopped.start()
        stopped.wait_ticks(3)
        stopped.run("gpenergyctl why")
    finally:
        stopped.end_loads()
        stopped.set_online(5, True)
    stopped.wait_parked(stopped.load())
    assert stopped.show("NRestarts") == "0"


@pytest.mark.one_kernel("6.1")
def test_refused_hotplug_is_reported_and_leaves_the_ledger_true(stopped):
    # The kernel's own fault injection: the next time that each CPU goes through this step, it fails.
    hotplug = "/sys/devices/system/cpu/hotplug/states"
    step = stopped.run(f"grep sched:active {hotplug}").split(":")[0]
    arm = "for cpu in 1 2 3 4 5 6 7; do echo {} >/sys/devices/system/cpu/cpu$cpu/hotplug/fail; done"
    workers = stopped.load()
    before = stopped.state()
    stopped.run(arm.format(step))
    try:
        run_with(stopped, OFFLINING).wait_parked(workers)
        wait_for(stopped.explanation, lambda text: "Cannot offline CPU" in text)
        assert stopped.online() == CPUS
        stopped.stop()
    finally:
        stopped.run(arm.format(-1))
    assert stopped.changes_since(before) == {}
    assert stopped.guest.attempt("test -e /run/gpenergyd/ledger").status == 1


def assert_no_hotplug(service, cause):
    wait_for(service.explanation, lambda text: cause in text)
    wait_for(service.online, lambda online: online == CPUS)
    service.wait_parked(service.load())
    service.wait_ticks(5)
    assert service.online() == CPUS


@pytest.mark.one_kernel("6.1")
def test_no_hotplug_once_a_kubelet_runs(offlining):
    wait_for(offlining.online, lambda online: online < CPUS)
    offlining.run("cp /usr/bin/sleep /var/tmp/kubelet")
    offlining.load("/var/tmp/kubelet infinity")
    assert_no_hotplug(offlining, "kubelet")


# Debian builds 6.12 without them.
@pytest.mark.one_kernel("6.1")
@pytest.mark.stage(1)
def test_no_hotplug_beside_cgroup_v1_cpusets(stopped):
    # The controller can move only once the last v2 group that used it is gone.
    mount = "mkdir -p /run/v1; mount -t cgroup -o cpuset none /run/v1"
    stopped.run("echo -cpuset >/sys/fs/cgroup/cgroup.subtree_control")
    wait_for(lambda: stopped.guest.attempt(mount), lambda result: result.status == 0)
    try:
        stopped.run("mkdir /run/v1/container; echo 0-7 >/run/v1/container/cpuset.cpus")
        assert_no_hotplug(run_with(stopped, OFFLINING), "cgroup v1")
        assert stopped.run("cat /run/v1/container/cpuset.cpus") == "0-7"
    finally:
        stopped.run("rmdir /run/v1/container")
        wait_for(lambda: stopped.run("grep cpuset /proc/cgroups").split()[2] == "1")
        stopped.run("umount /run/v1")
