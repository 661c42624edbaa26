"""Real threads and their real masks."""

import errno
import os
import sys
from collections import defaultdict

import pytest

from gpenergyd.host.ledger import Ledger, Repinned
from gpenergyd.host.threads.forks import ForkWatch
from gpenergyd.host.threads.tasks import Tasks
from gpenergyd.model.cpus import NO_CPUS, format_cpus, parse_cpus
from gpenergyd.model.plan import Plan
from tests.host.rig import ALL, LAST, OFFLINE, PARKED, REST, WHOLE, configured, mask, wait_for
from tests.host.sysroot import CPU, Sysroot


@pytest.fixture
def parked(rig):
    """A worker that has been re-pinned."""
    worker = rig.worker()
    rig.start()
    rig.await_movable(worker)
    rig.follow(PARKED)
    assert mask(worker.pid) == REST
    return worker


def ended_cleanly(rig):
    return rig.host.release()


def killed(rig):
    return rig.restore()


either_end = pytest.mark.parametrize("end", [ended_cleanly, killed])


def test_running_process_is_narrowed_and_widened_and_the_ledger_empties(rig, parked, monkeypatch):
    monkeypatch.setattr("gpenergyd.host.threads.affinity._SAVED_SECONDS", 0)
    assert rig.host.tasks.repinned_threads == 1
    rig.follow(WHOLE)
    assert mask(parked.pid) == ALL
    assert rig.host.is_whole
    for _ in range(3):
        rig.scan()
    assert not rig.ledger_path.exists()


@either_end
def test_thread_born_narrow_is_widened(rig, parked, end):
    thread = parked.do("start_thread()")
    assert mask(thread) == REST
    assert end(rig) == []
    assert (mask(parked.pid), mask(thread)) == (ALL, ALL)


@pytest.mark.parametrize("order", ["spawn(1)", "spawn(2)", "spawn(2, setsid=True)"])
@either_end
def test_descendant_of_repinned_process_gets_the_full_mask_at_the_end(rig, parked, order, end):
    descendant = parked.do(order)
    assert mask(descendant) == REST
    assert end(rig) == []
    assert (mask(parked.pid), mask(descendant)) == (ALL, ALL)
    assert not rig.ledger_path.exists()


@pytest.mark.parametrize("order", ["spawn(1)", "spawn(2)", "launch()"])
def test_first_child_is_widened_as_soon_as_it_is_heard_of(rig, parked, order):
    rig.needs_connector()
    child = parked.do(order)
    rig.host.tasks.inheritance.hear()
    assert mask(child) == ALL


@pytest.mark.parametrize("order", ["spawn(1)", "launch()"])
def test_first_child_is_widened_at_once_while_a_cpu_is_offline_too(rig, order):
    rig.machine.write(f"{CPU}/present", format_cpus(ALL | {max(ALL) + 1}))
    worker = rig.worker()
    rig.start()
    rig.needs_connector()
    rig.await_movable(worker)
    rig.follow(PARKED)
    child = worker.do(order)
    rig.host.tasks.inheritance.hear()
    assert mask(child) == ALL


def test_child_forked_while_the_plan_changes_is_wide_once_the_host_is_whole(rig, parked):
    rig.needs_connector()
    for _ in range(4):
        parked.do("spawn(1)")
    rig.scan()
    rig.host.reconcile(WHOLE)
    child = parked.do("spawn(1)")
    while not rig.host.is_whole:
        rig.host.work()
    assert mask(child) == ALL


def test_pin_that_a_new_launcher_gives_its_child_stands_though_it_was_our_mask(rig, parked, monkeypatch):
    rig.needs_connector()
    monkeypatch.setattr("gpenergyd.host.threads.affinity._FORK_SECONDS", 0)
    parked.do("launch()")
    wait_for(lambda: rig.settle() or mask(parked.pid) == ALL)
    child = parked.do("launch()")
    os.sched_setaffinity(child, REST)
    rig.scan()
    assert mask(child) == REST


def test_exec_that_was_lost_is_found_after_the_gap(rig, parked):
    rig.needs_connector()
    forks = rig.host.tasks.inheritance.forks
    parked.do("become('sleep', '600')")
    wait_for(lambda: rig.family.stat(parked.pid).name == "sleep")
    wait_for(lambda: (parked.pid, parked.pid, 0) in forks.read())
    forks.gaps += 1
    rig.host.tasks.inheritance.sweep()
    assert mask(parked.pid) == ALL


def test_children_of_a_forking_server_stay_narrow_and_follow_the_plan(rig, parked):
    rig.needs_connector()
    children = [parked.do("spawn(1)") for _ in range(5)]
    rig.settle()
    assert [mask(pid) for pid in (parked.pid, *children[3:])] == [REST] * 3
    rig.follow(WHOLE)
    assert {mask(pid) for pid in (parked.pid, *children)} == {ALL}


def test_idle_worker_is_repinned_with_its_fellow_that_wakes(rig):
    worker = rig.worker()
    idle = worker.do("spawn(1)")
    rig.start()
    rig.await_movable(worker)
    rig.follow(PARKED)
    assert mask(idle) == REST


def test_program_that_a_forking_server_starts_is_widened(rig, parked):
    rig.needs_connector()
    for _ in range(5):
        parked.do("spawn(1)")
    child = parked.do("launch()")
    wait_for(lambda: rig.settle() or (mask(parked.pid), mask(child)) == (ALL, ALL))


@pytest.mark.parametrize("order", ["spawn(2)", "spawn(2, setsid=True)"])
def test_orphan_under_a_subreaper_is_widened_even_if_a_sweep_comes_before_the_report(rig, order):
    reaper = "import ctypes, subprocess, sys; ctypes.CDLL(None).prctl(36, 1); subprocess.run(sys.argv[1:])"
    worker = rig.worker(under=(sys.executable, "-IS", "-c", reaper))
    rig.start()
    rig.needs_connector()
    rig.await_movable(worker)
    rig.follow(PARKED)
    orphan = worker.do(order)
    wait_for(lambda: rig.family.stat(orphan).parent == worker.shell.pid)
    rig.host.tasks.inheritance.sweep()
    assert mask(orphan) == ALL


def test_program_that_a_repinned_process_turns_into_is_widened(rig, parked):
    rig.needs_connector()
    parked.do("become('sleep', '600')")
    wait_for(lambda: rig.settle() or mask(parked.pid) == ALL)


@either_end
def test_child_of_a_process_with_one_pinned_thread_is_widened(rig, end):
    worker, server = rig.worker(), rig.worker("idle")
    rig.start()
    rig.await_movable(worker)
    rig.follow(PARKED)
    os.sched_setaffinity(server.do("start_thread()"), LAST)
    wait_for(lambda: rig.scan(thorough=True) or mask(server.pid) == REST)
    child = server.do("spawn(1)")
    end(rig)
    assert mask(child) == ALL


def test_mask_that_lacks_only_offline_cpus_is_widened_once_they_return(rig, parked):
    rig.follow(OFFLINE)
    child = parked.do("spawn(1)")
    rig.tick()
    rig.follow(WHOLE)
    assert (mask(parked.pid), mask(child)) == (ALL, ALL)


@pytest.mark.parametrize("notice", ["exec", "tick"])
def test_without_the_connector_a_child_is_widened_as_it_executes_or_at_the_next_tick(
    rig, monkeypatch, notice
):
    def refuse(_):
        raise PermissionError

    monkeypatch.setattr(ForkWatch, "_check_answer", refuse)
    monkeypatch.setattr("gpenergyd.host.threads.loader._NEWEST", 10_000 if notice == "exec" else 0)
    worker = rig.worker()
    rig.start()
    rig.await_movable(worker)
    rig.follow(PARKED)
    child = worker.do("launch()")
    if notice == "exec":
        rig.host.tasks.inheritance.hear()
        assert mask(child) == ALL
    rig.tick()
    assert (mask(worker.pid), mask(child)) == (ALL, ALL)


@pytest.mark.parametrize("pin", [LAST, REST])
@either_end
def test_pin_from_before_the_start_is_never_overwritten(rig, pin, end):
    pinned, worker = rig.worker(), rig.worker()
    thread = worker.do("start_thread()")
    for tid in (pinned.pid, thread):
        os.sched_setaffinity(tid, pin)
    rig.start()
    rig.await_movable(worker)
    wait_for(lambda: rig.follow(PARKED) or rig.scan(thorough=True) or mask(worker.pid) == REST)
    assert rig.tick().workload.keep_online == pin
    end(rig)
    assert [mask(tid) for tid in (pinned.pid, thread, worker.pid)] == [pin, pin, ALL]


@either_end
def test_owners_later_pin_is_never_overwritten(rig, parked, end):
    os.sched_setaffinity(parked.pid, LAST)
    end(rig)
    assert mask(parked.pid) == LAST


@pytest.mark.parametrize("pin", [LAST, ALL])
def test_owners_later_pin_outlasts_changes_of_plan(rig, parked, pin):
    os.sched_setaffinity(parked.pid, pin)
    for plan in (PARKED, WHOLE, WHOLE, WHOLE, PARKED):
        rig.follow(plan)
        rig.scan(thorough=True)
        assert mask(parked.pid) == pin


@pytest.mark.parametrize("plans", [[], [PARKED], [WHOLE], [WHOLE, PARKED, WHOLE]])
@either_end
def test_mask_that_a_program_saved_and_puts_back_after_its_own_pin_is_still_ours(
    rig, parked, monkeypatch, plans, end
):
    monkeypatch.setattr("gpenergyd.host.threads.affinity._SAVED_SECONDS", 0)
    os.sched_setaffinity(parked.pid, LAST)
    for plan in plans:
        rig.follow(plan)
        for _ in range(3):
            rig.scan(thorough=True)
    os.sched_setaffinity(parked.pid, REST)
    assert end(rig) == []
    assert mask(parked.pid) == ALL


@pytest.mark.parametrize(("remembered", "expected"), [(3600, ALL), (0, REST)])
def test_mask_of_an_earlier_plan_is_ours_only_for_a_while(rig, parked, monkeypatch, remembered, expected):
    monkeypatch.setattr("gpenergyd.host.threads.affinity._SAVED_SECONDS", remembered)
    rig.follow(WHOLE)
    for _ in range(3):
        rig.scan()
    os.sched_setaffinity(parked.pid, REST)
    rig.scan(thorough=True)
    assert mask(parked.pid) == expected


@either_end
def test_widening_that_fails_is_reported_and_kept_for_another_try(rig, parked, monkeypatch, end):
    def refuse(tid, _):
        if tid:
            raise PermissionError(errno.EPERM, "Operation not permitted")

    with monkeypatch.context() as patch:
        patch.setattr(os, "sched_setaffinity", refuse)
        rig.follow(WHOLE)
        assert f"cannot widen thread {parked.pid}" in rig.host.troubles[0]
        problems = rig.host.troubles
        assert end(rig) == rig.restore() == problems
    assert (rig.restore(), mask(parked.pid)) == ([], ALL)
    assert not rig.ledger_path.exists()


def test_mask_that_one_thread_saved_is_not_taken_for_ours_on_another(rig, parked, monkeypatch):
    monkeypatch.setattr("gpenergyd.host.threads.affinity._SAVED_SECONDS", 0)
    os.sched_setaffinity(parked.do("start_thread()"), LAST)
    rig.scan(thorough=True)
    rig.follow(WHOLE)
    for _ in range(3):
        rig.scan()
    os.sched_setaffinity(parked.pid, REST)
    rig.host.release()
    assert mask(parked.pid) == REST


@pytest.mark.parametrize("own_pin", [LAST, None])
def test_child_that_is_born_with_a_mask_that_was_put_back_is_widened(rig, parked, monkeypatch, own_pin):
    rig.needs_connector()
    monkeypatch.setattr("gpenergyd.host.threads.affinity._FORK_SECONDS", 0)
    monkeypatch.setattr("gpenergyd.host.threads.affinity._SAVED_SECONDS", 3600)
    os.sched_setaffinity(parked.pid, own_pin or REST)
    rig.follow(WHOLE)
    os.sched_setaffinity(parked.pid, REST)
    child = parked.do("spawn(1)")
    os.sched_setaffinity(parked.pid, own_pin or REST)
    rig.settle()
    assert mask(child) == ALL


def test_ledger_kept_for_offline_cpus_overwrites_no_later_pin(rig):
    for name in ("possible", "present"):
        rig.machine.write(f"{CPU}/{name}", format_cpus(ALL | {4095}))
    worker = rig.worker()
    rig.start()
    rig.await_movable(worker)
    rig.follow(PARKED)
    assert rig.host.release() == [] and rig.ledger_path.exists()
    os.sched_setaffinity(worker.pid, REST)
    assert (rig.restore(), mask(worker.pid)) == ([], REST)


def test_widening_that_failed_is_tried_again_at_the_next_scan(rig, parked, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EINVAL, "Invalid argument")

    with monkeypatch.context() as patch:
        patch.setattr(os, "sched_setaffinity", refuse)
        rig.follow(WHOLE)
    assert rig.host.stuck
    rig.scan()
    assert (rig.host.stuck, mask(parked.pid)) == ([], ALL)


def test_ledger_cut_anywhere_is_undone_or_reported_until_a_daemon_starts(rig, parked):
    content = rig.ledger_path.read_bytes()
    for size in range(0, len(content), 17):
        os.sched_setaffinity(parked.pid, REST)
        rig.ledger_path.write_bytes(content[:size])
        if rig.restore():
            assert "damaged" in rig.restore()[0]
        else:
            assert mask(parked.pid) == ALL
    rig.ledger_path.write_bytes(content[:200])
    rig.start()
    assert rig.restore() == []


@either_end
def test_strangers_pin_that_equals_ours_is_left_alone(rig, parked, end):
    orphan = rig.worker().do("spawn(2, setsid=True)")
    os.sched_setaffinity(orphan, REST)
    rig.scan()
    end(rig)
    assert (mask(orphan), mask(parked.pid)) == (REST, ALL)


def test_unchanged_plan_writes_nothing(rig, parked, monkeypatch):
    rig.scan()
    ledger, writes = rig.ledger_path.read_bytes(), []
    with monkeypatch.context() as patch:
        patch.setattr(os, "sched_setaffinity", lambda *call: writes.append(call))
        for _ in range(3):
            rig.follow(PARKED)
            rig.scan(thorough=True)
    assert writes == []
    assert rig.ledger_path.read_bytes() == ledger


def test_task_that_exits_between_scan_and_write_leaves_the_ledger_true(rig):
    doomed, worker = rig.worker(), rig.worker()
    rig.start()
    rig.await_movable(doomed, worker)
    rig.end(doomed.pid)
    doomed.shell.wait()
    rig.follow(PARKED)
    assert mask(worker.pid) == REST
    assert [entry.key[0] for entry in rig.ledger().entries(Repinned)] == [worker.pid]
    assert rig.host.tasks.repinned_threads == 1
    assert rig.restore() == []


def test_process_that_ended_narrow_is_not_kept_in_the_ledger(rig, parked):
    rig.end(parked.pid)
    parked.shell.wait()
    assert rig.host.release() == [] and not rig.ledger_path.exists()


def test_real_time_thread_is_left_alone(rig):
    worker = rig.worker()
    rig.start()
    rig.await_movable(worker)
    try:
        os.sched_setscheduler(worker.pid, os.SCHED_RR, os.sched_param(1))
    except PermissionError:
        pytest.skip("this user may not start real-time threads")
    rig.follow(PARKED)
    assert mask(worker.pid) == ALL


def test_protection_added_by_a_reload_widens_the_process(rig, parked):
    parked.do("rename(b'precious')")
    rig.host.configure(configured('protect.processes=["precious"]'))
    rig.settle()
    assert mask(parked.pid) == ALL


def test_hostile_name_does_not_confuse_the_scan(rig):
    worker = rig.worker()
    worker.do(r"rename(b') R 1 (\n\x1b[2J\xe2\x82')")
    rig.start()
    rig.await_movable(worker)
    rig.follow(PARKED)
    assert mask(worker.pid) == REST


@pytest.mark.parametrize("born_with", [REST, ALL])
def test_isolated_cpus_are_neither_handed_out_nor_taken_away(rig, born_with):
    rig.machine.write(f"{CPU}/isolated", max(ALL))
    worker = rig.worker()
    os.sched_setaffinity(worker.pid, born_with)
    rig.start()
    rig.await_movable(worker)
    assert rig.host.tasks.table.in_scope[worker.pid].scan.default.release == born_with
    assert rig.tick().workload.reserved == LAST
    rig.follow(Plan(LAST, REST, NO_CPUS, ""))
    assert mask(worker.pid) == born_with


def test_pin_made_between_the_look_and_the_write_stands(rig, parked, monkeypatch):
    def record_once(*_):
        monkeypatch.undo()
        os.sched_setaffinity(parked.pid, LAST)

    monkeypatch.setattr(Ledger, "record", record_once)
    rig.follow(WHOLE)
    assert mask(parked.pid) == LAST


class Played:
    """One movable worker on eight CPUs. Its masks are played, since a test may have fewer CPUs."""

    def __init__(self, rig, patch, isolated):
        self.pid, everything = rig.worker().pid, parse_cpus("0-7")
        self._masks = masks = defaultdict(lambda: everything - parse_cpus(isolated))
        self._machine = Sysroot(rig.root / "eight").add_cores([[cpu] for cpu in everything])
        self._machine.write(f"{CPU}/isolated", isolated).write(f"{CPU}/present", "0-7")
        patch.setattr(os, "sched_getaffinity", masks.__getitem__)
        patch.setattr(os, "sched_setaffinity", lambda tid, cpus: masks.update({tid: cpus & everything}))
        patch.setattr(rig.family, "stored_mask", lambda _, tid: masks[tid])
        patch.setattr(rig.family, "cgroups", lambda _: b"0::/box")
        self.tasks = tasks = Tasks(
            self._machine.root, rig.family, rig.ledger(), configured(), tree_only=False
        )
        wait_for(lambda: list(tasks.scan(thorough=True)) and tasks.table.in_scope[self.pid].movable)

    def follow(self, avoid):
        self.tasks.avoid(parse_cpus(avoid))
        self.tasks.repin()
        return format_cpus(self._masks[self.pid])

    def enter_cpuset(self):
        """As on Linux 6.1, which resets the mask."""
        self._machine.write("sys/fs/cgroup/box/cpuset.cpus.effective", "0-7")
        self._masks[self.pid] = parse_cpus("0-7")


def test_isolated_cpus_that_a_new_cpuset_hands_out_are_given_back_whatever_plans_follow(rig, monkeypatch):
    with monkeypatch.context() as patch:
        played = Played(rig, patch, isolated="6-7")
        assert played.follow("2-5") == "0-1"
        played.enter_cpuset()
        assert [played.follow(avoid) for avoid in ("4-5", "2-5", "")] == ["0-3", "0-1", "0-7"]


def test_reset_by_a_cpuset_that_arrives_during_a_scan_is_not_taken_for_the_owners_choice(rig, monkeypatch):
    with monkeypatch.context() as patch:
        played = Played(rig, patch, isolated="")
        assert played.follow("2-7") == "0-1"
        with monkeypatch.context() as meanwhile:
            meanwhile.setattr(rig.family, "tids", lambda pid: played.enter_cpuset() or [pid])
            list(played.tasks.scanner.scan(played.tasks.table.in_scope[played.pid], now=1e9))
        list(played.tasks.scan(thorough=True))
        assert played.follow("4-7") == "0-3"


def test_thread_that_keeps_pinning_itself_does_not_hold_back_the_others(rig, monkeypatch):
    def tids(pid):
        os.sched_setaffinity(restless, {0, 1})
        return [restless, pid]

    with monkeypatch.context() as patch:
        played, restless = Played(rig, patch, isolated=""), 4_194_303
        patch.setattr(rig.family, "tids", lambda pid: [restless, pid])
        assert played.follow("2-7") == "0-1"
        patch.setattr(rig.family, "tids", tids)
        patch.setattr(Ledger, "record", lambda *_: os.sched_setaffinity(restless, {0}))
        assert played.follow("") == "0-7"


def test_pin_made_since_the_last_scan_keeps_its_cpu_online(rig, parked):
    idle = rig.worker("idle")
    rig.scan()
    os.sched_setaffinity(idle.pid, LAST)
    rig.follow(OFFLINE)
    assert rig.online() == ALL
    assert rig.tick().workload.keep_online == LAST
