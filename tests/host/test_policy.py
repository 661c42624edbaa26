"""Who is re-pinned, shown on real processes."""

import os
import signal
from contextlib import closing
from pathlib import Path

import pytest

from gpenergyd.daemon.launchers import LauncherKeeper
from gpenergyd.host.threads import policy
from gpenergyd.host.threads.policy import Verdict
from tests.host.rig import ALL, LAST, PARKED, REST, configured, mask, wait_for


def judged(rig, *pids):
    """Their verdicts, once a witness that started after them shows that cores are parked."""
    witness = rig.worker("witness")
    rig.follow(PARKED)
    wait_for(lambda: rig.scan(thorough=True) or mask(witness.pid) == REST)
    for pid in pids:
        assert mask(pid) == (REST if rig.verdict(pid).packed else ALL)
    return [rig.verdict(pid) for pid in pids]


def await_verdict(rig, pid, verdict):
    wait_for(lambda: judged(rig, pid) == [verdict])


@pytest.fixture(params=["before the daemon", "under the daemon"])
def started(request, rig):
    """Runs a function that starts processes, before or after the host itself has started."""

    def start(function):
        if request.param == "under the daemon":
            rig.start()
            rig.needs_connector()
        result = function()
        if not rig.host:
            rig.start()
        return result

    return start


def test_process_that_never_wakes_is_wide_until_it_does_once(rig):
    worker = rig.worker("idle")
    wait_for(lambda: ") S " in Path(f"/proc/{worker.pid}/stat").read_text())
    rig.start()
    assert judged(rig, worker.pid) == [Verdict.ASLEEP]
    worker.do("0")
    assert judged(rig, worker.pid) == [Verdict.SETTLED]
    assert judged(rig, worker.pid) == [Verdict.SETTLED]


def test_every_thread_is_repinned_even_one_born_since_the_scan(rig):
    worker = rig.worker()
    rig.start()
    rig.await_movable(worker)
    thread = worker.do("start_thread()")
    rig.follow(PARKED)
    assert mask(thread) == REST


def test_program_is_wide_for_its_first_minute(rig):
    worker = rig.worker()
    rig.start("settle=60")
    rig.follow(PARKED)
    for _ in range(3):
        worker.do("0")
        rig.scan()
    assert (rig.verdict(worker.pid), mask(worker.pid)) == (Verdict.YOUNG, ALL)


def test_age_counts_from_exec_and_a_fork_is_as_old_as_its_parent(rig):
    worker = rig.worker()
    table = rig.start("settle=60").tasks.table.in_scope
    rig.needs_connector()
    table[worker.pid].program.started -= 60
    rig.await_movable(worker)
    rig.follow(PARKED)
    child = worker.do("spawn(1)")
    worker.do("become('sleep', '600')")
    wait_for(lambda: rig.scan() or rig.verdict(worker.pid) is Verdict.YOUNG)
    assert (mask(worker.pid), mask(child)) == (ALL, REST)


@pytest.mark.parametrize(
    "script", ['dirname / >/dev/null; exec "$@"', 'sleep 600 >&- <&- & echo $! >$0; exec "$@"']
)
def test_start_scripts_children_do_not_count(rig, started, script, tmp_path):
    def start():
        # As under systemd, even if the tests themselves were started in the background.
        heeded = {number: signal.signal(number, signal.SIG_DFL) for number in (signal.SIGINT, signal.SIGQUIT)}
        worker = rig.worker(under=("sh", "-c", 'sh -c "$@"; true', "sh", script, tmp_path / "job"))
        for number, handler in heeded.items():
            signal.signal(number, handler)
        rig.family.members |= {int(job.read_text()) for job in tmp_path.glob("job")}
        return worker

    await_verdict(rig, started(start).pid, Verdict.SETTLED)


def test_fork_that_executes_nothing_makes_no_launcher(rig, started):
    def start():
        worker = rig.worker()
        worker.do("spawn(1)")
        rig.end(worker.do("spawn(1)"))
        return worker

    await_verdict(rig, started(start).pid, Verdict.SETTLED)


def test_process_that_starts_a_program_is_a_launcher(rig, started):
    def start():
        worker = rig.worker()
        worker.do("launch()")
        return worker

    await_verdict(rig, started(start).pid, Verdict.LAUNCHER)


def test_launch_counts_though_no_scan_ever_saw_the_child(rig):
    worker = rig.worker()
    rig.start()
    rig.needs_connector()
    worker.do("os.system('exec true') & 0")
    assert judged(rig, worker.pid) == [Verdict.LAUNCHER]


def test_launcher_is_remembered_across_its_own_restart_and_ours(rig, tmp_path):
    agent = rig.worker("agent")
    with closing(LauncherKeeper(tmp_path, rig.start().tasks)):
        child = agent.do("launch()")
        await_verdict(rig, agent.pid, Verdict.LAUNCHER)
    rig.host.release()
    rig.end(child)
    rig.end(agent.pid)
    with closing(LauncherKeeper(tmp_path, rig.start().tasks)):
        assert judged(rig, rig.worker("agent").pid) == [Verdict.LAUNCHER]


def named(rig, name, *arguments, thread=None):
    worker = rig.worker(*arguments)
    worker.do(f"rename({name!r})")
    if thread:
        worker.do(f"rename({thread!r}, start_thread())")
    return worker


@pytest.mark.parametrize(
    ("name", "thread", "arguments", "settings", "verdict"),
    [
        (b"cron", None, [], [], Verdict.LAUNCHER),
        (b"cron", None, [], ['pack.processes=["cro*"]'], Verdict.FORCED),
        (b"java", None, [], [], Verdict.JVM),
        (b"kafka", b"VM Thread", [], [], Verdict.JVM),
        (b"java", None, ["-XX:ActiveProcessorCount=-1"], [], Verdict.JVM),
        (b"java", None, ["-XX:ActiveProcessorCount=4"], [], Verdict.SETTLED),
        (b"java", None, [], ['pack.processes=["java"]'], Verdict.FORCED),
        (b"java", None, [], ['pack.processes=["java"]', 'protect.processes=["j*"]'], Verdict.PROTECTED),
        (b"qemu-system-x86", None, [], [], Verdict.VIRTUAL_MACHINE),
        (b"vm", b"CPU 0/KVM", [], [], Verdict.VIRTUAL_MACHINE),
    ],
)
def test_what_a_program_is_and_what_the_operator_says(rig, name, thread, arguments, settings, verdict):
    worker = named(rig, name, *arguments, thread=thread)
    rig.start(*settings)
    await_verdict(rig, worker.pid, verdict)


@pytest.mark.parametrize(("name", "thread"), [(b"qemu-kvm", b"CPU 0/KVM"), (b"qemu-kvm", b"qemu-kvm")])
def test_pinned_vcpu_reserves_its_cpu_and_its_machine_is_left_alone(rig, name, thread):
    worker = named(rig, name)
    vcpu = worker.do("start_thread()")
    worker.do(f"rename({thread!r}, {vcpu})")
    os.sched_setaffinity(vcpu, LAST)
    rig.start()
    sample = rig.tick()
    assert (sample.workload.reserved, sample.constraints.guests) == (LAST, "KVM guests are running")
    assert judged(rig, worker.pid) == [Verdict.PINNED]


POSTGRES = "system.slice/system-postgresql.slice/postgresql@15-main.service"


@pytest.mark.parametrize(
    ("setting", "name", "cgroup", "matches"),
    [
        ('processes=["a-very-long-name"]', "a-very-long-nam", "", True),
        ('processes=["a-very-long-name"]', "a-very", "", False),
        ('cgroups=["/machine.slice/"]', "x", "machine.slice/guest.scope/libvirt", True),
        ('cgroups=["/machine.slice/"]', "x", "machine.slice2", False),
        ('cgroups=["system.slice/postgresql*"]', "x", POSTGRES, True),
        ('cgroups=["system.slice/postgresql*"]', "x", "system.slice/postgresql.service", True),
        ('cgroups=["system.slice/postgresql*"]', "x", "user.slice/postgresql.service", False),
        ('cgroups=["system*main.service"]', "x", POSTGRES, True),
        (f'cgroups=["/sys/fs/cgroup/{POSTGRES}"]', "x", POSTGRES, True),
        ('cgroups=["nginx.service"]', "x", "system.slice/nginx.service/workers", True),
        (
            'cgroups=["nginx.service"]',
            "x",
            "user.slice/user-7.slice/user@7.service/app.slice/nginx.service",
            True,
        ),
        ('cgroups=["nginx.service"]', "x", "system.slice/not-nginx.service", False),
        ('cgroups=["system.slice"]', "x", "machine.slice/container.scope/system.slice/nginx.service", False),
        pytest.param('cgroups=["a.slice/b"]', "x", "a.slice/" * 2000 + "b", True, id="deep"),
        ('units=["postgresql*"]', "x", POSTGRES, True),
        ('units=["system-postgresql.slice"]', "x", POSTGRES, True),
        ('units=["nginx"]', "x", "system.slice/nginx.service", True),
        ('units=["nginx"]', "nginx", "system.slice/nginx-exporter.service", False),
    ],
)
def test_protect_globs(setting, name, cgroup, matches):
    verdict = policy.configured(name, cgroup, configured(f"protect.{setting}"))
    assert verdict == (Verdict.PROTECTED if matches else None)


@pytest.mark.parametrize(
    ("cgroup", "unit"),
    [
        (POSTGRES, "postgresql@15-main.service"),
        ("machine.slice/libpod-1.scope/container", "libpod-1.scope"),
        ("user.slice/user-0.slice/session-3.scope", ""),
        ("docker/1", ""),
    ],
)
def test_unit_is_the_innermost_one(cgroup, unit):
    assert policy.unit_of(cgroup) == unit
