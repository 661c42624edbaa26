import errno
import os
import random
import shutil

import pytest

from gpenergyd.config import ProtectConfig
from gpenergyd.host.irq.interrupts import Interrupts
from gpenergyd.host.irq.irqs import Irqs
from gpenergyd.host.irq.steering import Steering
from gpenergyd.host.irq.targets import Workqueues, find_housekeepers
from gpenergyd.host.ledger import Ledger, LedgerError, Offlined, Steered
from gpenergyd.model.cpus import parse_cpus
from tests.host.steered_machine import Kernel, SteeredMachine
from tests.host.sysroot import CPU, WORKQUEUES


@pytest.fixture
def machine(tmp_path):
    return SteeredMachine(tmp_path).add_irq(24, "0-7", name="eth0-rx").add_irq(25, "0-7", name="ahci")


@pytest.fixture
def kernel(machine, monkeypatch):
    return Kernel(machine, monkeypatch)


def masks(machine):
    return machine.irq_cpus(24), machine.irq_cpus(25), machine.read(WORKQUEUES)


def test_masks_follow_the_active_cpus_and_a_fresh_process_restores_them(machine):
    machine.steer("0-1")
    assert masks(machine) == ("0-1", "0-1", "03")
    machine.steer("0-5")
    assert masks(machine) == ("0-5", "0-5", "3f")
    assert machine.restore() == []
    assert masks(machine) == ("0-7", "0-7", "ff")
    assert not machine.ledger.path.exists()


def test_unchanged_plan_writes_nothing(machine, kernel):
    machine.steer("0-1")
    kernel.writes.clear()
    ledger = machine.ledger.path.read_bytes()
    machine.steer("0-1", ticks=130)
    assert kernel.writes == []
    assert machine.ledger.path.read_bytes() == ledger


def test_what_cannot_be_recorded_is_not_done(machine):
    machine.ledger.path.parent.rmdir()
    with pytest.raises(LedgerError):
        machine.steer("0-1")
    assert masks(machine) == ("0-7", "0-7", "ff")
    machine.ledger.path.parent.mkdir()
    machine.steer("0-1")
    assert masks(machine) == ("0-1", "0-1", "03")


@pytest.mark.parametrize("remapped", [True, False])
@pytest.mark.parametrize("writes", range(12))
def test_death_between_any_two_writes_is_undone(machine, kernel, writes, remapped):
    kernel.place({24: 6, 25: 3}, remapped)
    kernel.dies_after = writes
    with pytest.raises(SystemExit):
        for active in ("0-1", "2-3", "2-7"):
            machine.steer(active)
            kernel.fire()
        machine.interrupts.release()
    kernel.dies_after = None
    assert machine.restore() == []
    assert (masks(machine), kernel.effective) == (("0-7", "0-7", "ff"), {24: 6, 25: 3})


@pytest.mark.parametrize("replanned", [False, True])
def test_later_choices_of_others_stand(machine, replanned):
    machine.steer("0-1")
    machine.add_irq(24, "6").write(WORKQUEUES, "30")
    if replanned:
        machine.steer("0-3", ticks=70)
    machine.restore()
    assert masks(machine) == ("6", "0-7", "30")


def test_mask_that_someone_widens_again_is_not_fought_over(machine):
    machine.steer("0-1")
    machine.add_irq(24, "0-7").steer("0-3", ticks=70)
    assert masks(machine) == ("0-7", "0-3", "0f")


def test_hand_pinned_irq_is_left_and_its_cpus_stay_online(machine):
    machine.add_irq(26, "6-7").add_irq(27, "1,5").steer("0-1")
    assert (machine.irq_cpus(26), machine.irq_cpus(27)) == ("6-7", "1,5")
    assert machine.interrupts.needs_online(parse_cpus("0-1")) == {6, 7}


def test_managed_irq_keeps_no_cpu_online(machine, monkeypatch):
    def refuse(descriptor, data):
        raise OSError(errno.EIO, "managed")

    machine.add_irq(26, "6")
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", refuse)
        assert machine.interrupts.needs_online(parse_cpus("0-1")) == set()


def test_drivers_own_placement_moves_and_returns(machine):
    machine.add_irq(26, "6", hint=[6]).steer("0-1")
    assert machine.irq_cpus(26) == "0-1"
    machine.steer("0-1,6-7")
    assert machine.irq_cpus(26) == "6"


def test_irq_stays_near_its_device_while_a_cpu_there_is_active(tmp_path):
    machine = SteeredMachine(tmp_path, cores=2, packages=2).add_irq(30, "4-7", node=1)
    machine.steer("0-1,4-5")
    assert machine.irq_cpus(30) == "4-5"
    machine.steer("0-1")
    assert machine.irq_cpus(30) == "0-1"
    machine.restore()
    assert machine.irq_cpus(30) == "4-7"


def test_operators_limits_are_never_widened(machine):
    machine.write("proc/irq/default_smp_affinity", "c0").write(WORKQUEUES, "c0").add_irq(24, "6-7")
    machine.steer("0-1")
    assert masks(machine) == ("6-7", "0-7", "c0")


def test_nothing_is_steered_onto_isolated_or_protected_cpus(machine):
    machine.write(f"{CPU}/isolated", "7").steer("0-1,6-7", ProtectConfig(cpus="6"))
    assert masks(machine) == ("0-1", "0-1", "03")


@pytest.mark.parametrize("pattern", [24, "24", "eth0*"])
def test_protected_irq_is_left_and_a_reload_gives_one_back(machine, pattern):
    machine.steer("0-1")
    machine.steer("0-1", ProtectConfig(irqs=(pattern,)))
    assert masks(machine) == ("0-7", "0-1", "03")


def test_high_rate_irq_is_left_until_it_calms_down(machine):
    for _ in range(7):
        machine.fire(24, 5000).fire(25, 100).steer("0-1", ticks=1)
        assert machine.irq_cpus(24) == "0-7"
    assert machine.irq_cpus(25) == "0-1"
    machine.steer("0-1", ticks=12)
    assert machine.irq_cpus(24) == "0-1"
    machine.fire(25, 50_000).steer("0-1", ticks=5)
    assert machine.irq_cpus(25) == "0-7"


def test_unmovable_irq_is_tried_once_and_a_busy_one_again(machine, kernel):
    kernel.refusals = {"24": errno.EIO, "25": errno.ENOSPC}
    machine.steer("0-1")
    assert not machine.ledger.get(Steered, "IRQ 24") and not machine.ledger.get(Steered, "IRQ 25")
    kernel.refusals = {}
    machine.steer("0-1", ticks=70)
    assert masks(machine) == ("0-7", "0-1", "03")


def test_restore_that_waits_for_a_cpu_says_so_and_succeeds_later(machine, kernel):
    machine.add_irq(26, "6", hint=[6]).steer("0-1")
    kernel.refusals = {"26": errno.EINVAL}
    assert machine.restore() == ["cannot give CPUs 6 back to IRQ 26: Invalid argument"]
    kernel.refusals = {}
    assert machine.restore() == []
    assert machine.irq_cpus(26) == "6"


def hold_offline(machine, active, offline):
    machine.steer(active)
    machine.ledger.record(*map(Offlined, offline))
    machine.steer(active, ticks=1)


@pytest.mark.parametrize("active", ["0-1", "0-5"])
def test_irq_born_while_we_held_cpus_offline_gets_them_afterwards(machine, active):
    hold_offline(machine, active, [6, 7])
    machine.add_irq(26, "0-5").steer(active, ticks=5)
    machine.restore()
    assert (machine.irq_cpus(24), machine.irq_cpus(26)) == ("0-7", "0-7")


@pytest.mark.parametrize("ticks", [0, 5])
def test_irq_born_just_before_the_cpus_return_gets_them_too(machine, ticks):
    hold_offline(machine, "0-1", [6, 7])
    machine.add_irq(26, "0-5").add_irq(27, "0-5", name="mine").add_irq(28, "3")
    machine.steer("0-1", ProtectConfig(irqs=("mine",)), ticks=1)
    machine.ledger.forget(Offlined(6), Offlined(7))
    machine.steer("0-1", ProtectConfig(irqs=("mine",)), ticks=ticks)
    assert machine.interrupts.release() == []
    assert [machine.irq_cpus(irq) for irq in (26, 27, 28)] == ["0-7", "0-5", "3"]
    assert not machine.ledger.path.exists()


@pytest.mark.parametrize("ticks", [0, 5])
def test_irq_that_its_driver_makes_anew_is_not_taken_for_someones_pin(machine, ticks):
    hold_offline(machine, "0-1", [6, 7])
    machine.steer("0-1", ticks=5)
    (machine.root / "sys/kernel/irq/24").rename(machine.root / "freed")
    machine.add_irq(24, "0-5").steer("0-1", ticks=ticks)
    assert machine.irq_cpus(24) == ("0-1" if ticks else "0-5")
    assert (machine.interrupts.release(), machine.irq_cpus(24)) == ([], "0-7")


def test_irq_born_while_cpus_were_offline_gets_only_those_of_its_node(tmp_path):
    machine = SteeredMachine(tmp_path, cores=2, packages=2)
    hold_offline(machine, "0-1", [6, 7])
    machine.write("sys/devices/system/node/node1/cpulist", "4-5")
    machine.add_irq(30, "4-5", node=1).steer("0-1", ticks=5)
    machine.restore()
    assert machine.irq_cpus(30) == "4-7"


@pytest.mark.parametrize("pin", ["0-3", "0-5"])
def test_pin_to_the_cpus_that_stay_online_is_not_taken_for_the_default(machine, pin):
    hold_offline(machine.add_irq(26, pin), "0-1", [4, 5, 6, 7])
    machine.steer("0-1", ticks=70)
    assert machine.irq_cpus(26) == pin
    machine.interrupts.release()
    assert machine.irq_cpus(26) == pin


def test_mask_that_the_kernel_broke_on_hotplug_is_still_restored(machine):
    machine.steer("2-3")
    machine.take_offline(2).take_offline(3).add_irq(24, "0-1,4-7")
    machine.restore()
    assert machine.irq_cpus(24) == "0-7"


@pytest.mark.parametrize("order", [range(1, 8), range(7, 0, -1)], ids=["6.1", "6.12"])
@pytest.mark.parametrize("ending", ["release", "kill", "steering"])
def test_mask_that_the_kernel_broke_in_a_sleep_is_still_ours(machine, kernel, order, ending):
    kernel.place({24: 6, 25: 3})
    machine.steer("2-3")
    kernel.cycle(order)
    assert machine.irq_cpus(24) in ("0,4-7", "0-1")
    if ending == "steering":
        machine.steer("2-3", ticks=5)
        assert machine.irq_cpus(24) == "2-3"
    assert (machine.restore if ending == "kill" else machine.interrupts.release)() == []
    assert (masks(machine), kernel.effective) == (("0-7", "0-7", "ff"), {24: 6, 25: 3})


@pytest.mark.parametrize(
    ("cycled", "ticks", "pin"), [([], 0, "0-1"), ([2, 3], 0, "0-1"), (range(1, 8), 5, "0")]
)
def test_pin_that_looks_like_the_work_of_a_sleep_stands(machine, kernel, cycled, ticks, pin):
    kernel.place({24: 6})
    machine.steer("2-3")
    kernel.cycle(cycled)
    machine.steer("2-3", ticks=ticks)
    machine.add_irq(24, pin).restore()
    assert machine.irq_cpus(24) == pin


def test_earlier_mask_that_returns_when_a_pending_move_is_dropped_is_still_ours(machine, kernel):
    kernel.place({24: 6}, remapped=False)
    machine.steer("0-1")
    kernel.fire()
    machine.steer("0-1,6-7")
    kernel.cycle([6])
    assert machine.irq_cpus(24) == "0-1"
    machine.interrupts.release()
    assert machine.irq_cpus(24) == "0-7"


@pytest.mark.parametrize("remapped", [True, False])
def test_irqs_spread_out_again_as_their_cpus_become_active(machine, kernel, remapped):
    kernel.place({24: 6, 25: 3}, remapped)
    for active, effective in (("0-1", {24: 0, 25: 0}), ("0-3", {24: 0, 25: 3}), ("0-3,6-7", {24: 6, 25: 3})):
        machine.steer(active)
        kernel.fire()
        assert kernel.effective == effective
    machine.steer("0-3,6-7", ticks=60)
    assert masks(machine) == ("0-3,6-7", "0-3,6-7", "cf")


def test_withdrawing_waits_for_an_interrupt_only_so_long_and_tries_again_next_time(machine, kernel):
    kernel.place({24: 6}, remapped=False)
    machine.steer("0-1")
    kernel.fire()
    assert machine.withdraw() and machine.interrupts.is_waiting
    assert masks(machine) == ("6", "0-7", "ff")
    assert not machine.withdraw() and not machine.interrupts.is_waiting
    assert (machine.irq_cpus(24), kernel.effective) == ("0-7", {24: 0})
    machine.steer("0-1")
    assert machine.withdraw()
    kernel.fire()
    assert not machine.withdraw()
    assert (machine.irq_cpus(24), kernel.effective) == ("0-7", {24: 6})


def test_irq_that_turns_busy_returns_to_its_cpu_once_that_is_online(machine, kernel):
    kernel.place({24: 6})
    hold_offline(machine, "0-1", [6])
    kernel.offline(6)
    machine.fire(24, 50_000).steer("0-1", ticks=5)
    assert machine.irq_cpus(24) == "0-7"
    kernel.online(6)
    assert (machine.restore(), kernel.effective) == ([], {24: 6})


def test_irq_whose_cpus_someone_took_offline_gets_what_the_kernel_would_have_given(machine, kernel):
    machine.add_irq(26, "6", hint=[6])
    kernel.place({24: 6, 26: 6})
    machine.steer("0-1")
    kernel.offline(6)
    assert machine.restore() == []
    assert (machine.irq_cpus(24), machine.irq_cpus(26), len(machine.ledger)) == ("0-7", "0-5,7", 0)


def test_full_disk_does_not_stand_in_the_way_of_the_masks(machine, kernel):
    kernel.place({24: 6})
    machine.steer("0-1")
    shutil.rmtree(machine.ledger.path.parent)
    assert machine.interrupts.release() == []
    assert (masks(machine), kernel.effective[24]) == (("0-7", "0-7", "ff"), 6)


def test_cpu_that_serves_an_irq_which_is_left_alone_stays_online(machine, kernel):
    kernel.place({24: 6, 25: 3})
    machine.steer("0-1", ProtectConfig(irqs=(24,)))
    assert machine.interrupts.needs_online(parse_cpus("0-1")) == {6}


def test_irq_is_not_touched_until_a_driver_asks_for_it(machine):
    machine.add_irq(26, "0-7", name="").steer("0-1")
    assert machine.irq_cpus(26) == "0-7"
    machine.add_irq(26, "0-7").steer("0-1", ticks=5)
    assert machine.irq_cpus(26) == "0-1"


def test_workqueues_beside_an_isolated_partition_keep_both_their_masks(machine, kernel):
    kernel.partition("6-7")
    machine.steer("0-1,6-7")
    assert (machine.irq_cpus(24), kernel.thread) == ("0-1", "0-1")
    assert machine.restore() == []
    assert (kernel.workqueues, kernel.thread) == (("ff", "3f"), "0-5")
    kernel.partition("")
    assert (kernel.workqueues, kernel.thread) == (("ff", "ff"), "0-7")


def test_partition_made_while_steering_is_avoided_at_once_and_its_end_awaited(machine, kernel):
    machine.steer("0-3")
    kernel.partition("2-3")
    machine.steer("0-3", ticks=1)
    assert (masks(machine), kernel.thread) == (("0-1", "0-1", "03"), "0-1")
    assert machine.withdraw() and not machine.interrupts.is_waiting
    assert (kernel.workqueues, kernel.thread) == (("f3", "f3"), "0-1,4-7")
    kernel.partition("")
    assert not machine.withdraw()
    assert (kernel.workqueues, kernel.thread) == (("ff", "ff"), "0-7")


def test_partition_that_outlasts_the_daemon_stays_isolated_and_the_cost_is_told(machine, kernel, caplog):
    machine.steer("0-3")
    kernel.partition("6-7")
    assert (machine.restore(), kernel.workqueues, len(machine.ledger)) == ([], ("3f", "3f"), 0)
    assert "unbound workqueues can have only CPUs 0-5 of 0-7" in caplog.text


def test_thread_gets_the_cpu_that_linux_6_1_dropped_when_it_returns(machine, kernel):
    kernel.remembers_masks = False
    machine.steer("0-1")
    kernel.offline(7)
    assert (machine.withdraw(), kernel.thread) == (True, "0-6")
    kernel.online(7)
    assert (machine.withdraw(), kernel.thread) == (False, "0-7")


@pytest.mark.parametrize("steered", [False, True])
def test_thread_that_someone_pinned_is_left(machine, kernel, steered):
    machine.steer("0-1", ticks=2 * steered)
    kernel.set_affinity(0, {5})
    machine.steer("0-3")
    machine.restore()
    assert kernel.thread == "5"


def test_compaction_thread_is_left_to_its_numa_node(machine, kernel):
    machine.write(f"proc/{kernel.PID}/comm", "kcompactd0")
    assert len(find_housekeepers(machine.root)) == 1
    machine.write("sys/devices/system/node/node1/cpulist", "4-7")
    assert find_housekeepers(machine.root) == []


@pytest.mark.parametrize("seed", range(20))
def test_all_is_as_it_was_after_any_mix_of_plans_partitions_sleeps_and_pauses(machine, kernel, seed):
    seeded = random.Random(seed)
    kernel.remembers_masks = seeded.random() < 0.5
    kernel.place({24: 6, 25: 3}, remapped=seeded.random() < 0.5)
    machine.steer("0-1")
    actions = [
        lambda: machine.steer(seeded.choice(["0-1", "2-3", "0-5", "2-7"]), ticks=seeded.choice([1, 6])),
        lambda: kernel.partition(seeded.choice(["", "2-3", "6-7"])),
        lambda: kernel.cycle(seeded.choice([range(1, 8), range(7, 0, -1), [2, 3], [6]])),
        kernel.fire,
        machine.withdraw,
    ]
    for action in seeded.choices(actions, [3, 1, 1, 2, 1], k=20):
        action()
    kernel.partition("")
    assert machine.interrupts.release() == []
    assert (masks(machine), kernel.workqueues, kernel.thread) == (("0-7", "0-7", "ff"), ("ff", "ff"), "0-7")
    assert not machine.ledger.path.exists()


def test_entries_without_the_newer_fields_are_undone(machine, kernel):
    keys = "IRQ 24", "unbound workqueues", f"kernel thread rcu_preempt {kernel.PID}"
    machine.steer("0-1")
    machine.ledger.record(*(Steered(key, parse_cpus("0-7"), (parse_cpus("0-1"),)) for key in keys))
    assert (machine.restore(), masks(machine), kernel.thread) == ([], ("0-7", "0-7", "ff"), "0-7")


def test_new_device_is_steered_within_seconds(machine):
    machine.steer("0-1")
    machine.add_irq(26, "0-7").steer("0-1", ticks=5)
    assert machine.irq_cpus(26) == "0-1"


def test_unplugged_device_leaves_nothing_to_undo(machine):
    machine.steer("0-1")
    shutil.rmtree(machine.root / "proc/irq/24")
    assert machine.restore() == []
    assert not machine.ledger.path.exists()


def test_every_irq_gets_its_turn_while_the_plan_keeps_changing(machine):
    for irq in range(30, 180):
        machine.add_irq(irq, "0-7")
    for active in ["0-1", "0-3"] * 2:
        machine.steer(active, ticks=1)
    assert {machine.irq_cpus(irq) for irq in range(30, 180)} == {"0-1", "0-3"}


def test_cpus_are_cleared_once_every_irq_had_a_turn_though_other_cpus_keep_changing(machine):
    for irq in range(30, 180):
        machine.add_irq(irq, "0-7")
    cleared = []
    for active in ["0-1", "0-3"] * 3:
        machine.steer(active, ticks=1)
        cleared.append(machine.interrupts.has_cleared(parse_cpus("6-7")))
    assert cleared == [False] * 3 + [True] * 3
    machine.steer("0-1", ticks=1)
    assert not machine.interrupts.has_cleared(parse_cpus("2-3"))


def test_pin_within_a_node_that_was_offline_when_the_irq_appeared_stands(tmp_path):
    machine = SteeredMachine(tmp_path, cores=2, packages=2)
    hold_offline(machine, "0-1", range(4, 8))
    machine.add_irq(30, "0-3", node=1).fire(30, 50_000).steer("0-1", ticks=5)
    machine.ledger.forget(*map(Offlined, range(4, 8)))
    machine.add_irq(30, "5", node=1).interrupts.release()
    assert machine.irq_cpus(30) == "5"


def test_machine_without_interrupt_files_is_left_in_peace(tmp_path):
    interrupts = Interrupts(tmp_path, ledger := Ledger(tmp_path / "ledger", "boot"))
    for now in range(3):
        interrupts.steer(frozenset({0}), frozenset({0, 1}), ProtectConfig(), now)
    assert (len(ledger), interrupts.release()) == (0, [])


def test_counts_come_from_the_stat_file(machine):
    assert Irqs(machine.fire(25, 3).fire(1, 9).root).counts() == {1: 9, 25: 3}


@pytest.mark.parametrize("undoing", [False, True])
def test_mask_that_someone_sets_between_the_look_and_the_write_stays_theirs(rig, monkeypatch, undoing):
    def record_once(*entries):
        monkeypatch.undo()
        Ledger.record(*entries)
        rig.machine.write(WORKQUEUES, "81")

    def move(cpus):
        steering.move([workqueues], lambda _, original, __: (original, parse_cpus(cpus)))

    rig.machine.write(WORKQUEUES, "ff")
    steering, workqueues = Steering(rig.root, rig.ledger()), Workqueues(rig.root)
    move("0-5")
    monkeypatch.setattr(Ledger, "record", record_once)
    steering.undo(wait=True) if undoing else move("0-3")
    assert steering.undo(wait=False, last=True) == []
    assert workqueues.read() == {0, 7} and not rig.ledger_path.exists()
