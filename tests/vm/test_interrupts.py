"""Parked means quiet."""

import pytest

from gpenergyd.model.cpus import parse_cpus
from tests.vm.conftest import OFFLINING, PARKING
from tools.guest.qemu import CPUS, wait_for
from tools.guest.state import WORKQUEUE_MASK

KEYBOARD, SERIAL_PORT, CLOCK, ACPI, MOUSE = 1, 4, 8, 9, 12
PARTITION = "/sys/fs/cgroup/apart.slice/cpuset.cpus.partition"
TICKING = "import fcntl, signal; fcntl.ioctl(clock := open('/dev/rtc0'), 0x7003); signal.pause()"
"""RTC_UIE_ON keeps the clock's interrupt firing, without which it would not move."""


@pytest.fixture
def stopped(stopped):
    """These tests move interrupts by hand, or have irqbalance do it."""
    movable = [irq for irq, mask in stopped.irq_masks().items() if mask == CPUS]
    yield stopped
    stopped.run("systemctl stop gpenergyd irqbalance")
    resets = "".join(f"echo 0-7 >/proc/irq/{irq}/smp_affinity_list || true\n" for irq in movable)
    stopped.run(f"{resets}echo ff >{WORKQUEUE_MASK}")


def pin(service, irq, cpu):
    service.run(f"echo {cpu} >/proc/irq/{irq}/smp_affinity_list")


def effective(service, irq):
    return parse_cpus(service.run(f"cat /proc/irq/{irq}/effective_affinity_list"))


def test_irqs_and_workqueues_are_steered_but_others_choices_stand(stopped):
    stopped.configure(OFFLINING | {"protect.irqs": ["rtc*", ACPI]})
    pin(stopped, SERIAL_PORT, 7)
    # A protected interrupt keeps the CPU that serves it online, and there are few to spare.
    for irq in (CLOCK, ACPI):
        pin(stopped, irq, 7)
        pin(stopped, irq, "0-7")
    workers = stopped.load()
    before = stopped.state()
    stopped.start()

    def follow_the_workers():
        active = stopped.wait_parked(workers)
        masks = stopped.irq_masks()
        return masks[KEYBOARD] == masks[MOUSE] == stopped.workqueue_mask() == active

    wait_for(follow_the_workers)
    pin(stopped, MOUSE, 1)
    # Each CPU has a disk queue's managed interrupt, and those keep none online.
    assert 7 in wait_for(stopped.online, lambda online: len(online) <= 6)
    masks = stopped.irq_masks()
    assert (masks[SERIAL_PORT], masks[MOUSE], masks[CLOCK], masks[ACPI]) == ({7}, {1}, CPUS, CPUS)
    stopped.stop()
    pinned = {f"/proc/irq/{MOUSE}/{name}_affinity_list": "1" for name in ("smp", "effective")}
    assert stopped.changes_since(before | pinned) == {}


def test_workqueue_mask_that_someone_rewrites_stays_theirs(stopped):
    stopped.start()
    wait_for(stopped.workqueue_mask, lambda mask: mask < CPUS)
    stopped.run(f"echo 81 >{WORKQUEUE_MASK}")
    stopped.give_back_briefly()
    stopped.wait_parked(stopped.load())
    stopped.stop()
    assert stopped.workqueue_mask() == {0, 7}


@pytest.fixture
def isolate(stopped):
    """Makes an isolated partition of CPUs 6-7, or ends it."""

    def isolate(isolated):
        stopped.run(f"echo {'isolated' if isolated else 'member'} >{PARTITION}")

    stopped.run("systemctl set-property --runtime apart.slice AllowedCPUs=6-7; systemctl start apart.slice")
    yield isolate
    isolate(False)
    stopped.run("systemctl stop apart.slice")


# A suspend moves every interrupt to CPU 0, where the other tests do not expect them.
@pytest.mark.stage(1)
def test_what_the_kernel_makes_of_the_masks_is_given_back_through_partitions_and_a_suspend(stopped, isolate):
    files = f"/proc/irq/{CLOCK}/*_affinity_list"

    def look():
        return stopped.run(f"grep -h . {WORKQUEUE_MASK}* {files}; taskset -pc $(pgrep -x khugepaged)")

    def is_steered():
        return parse_cpus(",".join(stopped.run(f"cat {files}").split())).isdisjoint({0, 1, 6, 7})

    def is_frozen_while_steered():
        stopped.run(f"kill -STOP {pid}")
        return is_steered() or stopped.run(f"kill -CONT {pid}")

    # With CPU 0 in our masks, a suspend would leave them as they are.
    few = {"protect.cpus": "0-1", "migrator.min_active": 1, "migrator.max_blocking": 0.3}
    stopped.configure(PARKING | few)
    stopped.load(f'python3 -c "{TICKING}"')
    pin(stopped, CLOCK, 1)
    wait_for(lambda: effective(stopped, CLOCK) == {1})
    pin(stopped, CLOCK, "0-7")
    whole = look()
    isolate(True)
    partitioned, outside = look(), stopped.workqueue_mask()
    stopped.override("WatchdogSec=600")  # The daemon will be frozen for a whole suspend.
    stopped.start()
    pid = stopped.show("MainPID")
    wait_for(is_steered)
    stopped.ask("pause")
    assert look() == partitioned

    isolate(False)
    stopped.ask("resume")
    wait_for(stopped.workqueue_mask, lambda mask: mask < CPUS)
    isolate(True)
    wait_for(is_steered)
    stopped.ask("pause")
    assert stopped.workqueue_mask() == outside
    isolate(False)
    wait_for(look, lambda seen: seen == whole)

    stopped.ask("resume")
    wait_for(is_frozen_while_steered)
    stopped.guest.suspend()
    broken = stopped.irq_masks()[CLOCK]
    assert 0 in broken and broken < CPUS
    stopped.end_by("KILL")
    assert look() == whole


def banned_cpus(service):
    """None while irqbalance does not answer."""
    answer = service.guest.attempt("ask /run/irqbalance/*.sock setup")
    if "BANNED" not in answer.out:
        return None
    return {cpu for cpu in CPUS if int(answer.out.split()[-1].replace(",", ""), 16) >> cpu & 1}


@pytest.mark.one_kernel("6.12")
def test_irqbalance_is_asked_to_spare_parked_cpus_and_gets_its_own_ban_back(stopped):
    stopped.guest.write("/etc/default/irqbalance", "IRQBALANCE_ARGS='-t 1'\nIRQBALANCE_BANNED_CPULIST=7\n")
    stopped.run("systemctl start irqbalance gpenergyd")
    workers = stopped.load()

    def keeps_to_the_active_cpus():
        active = stopped.wait_parked(workers)
        masks = stopped.irq_masks()
        steered = masks[KEYBOARD] | masks[SERIAL_PORT] | masks[CLOCK] | stopped.workqueue_mask()
        return steered <= active and banned_cpus(stopped) == CPUS - active | {7}

    wait_for(keeps_to_the_active_cpus)
    stopped.run("systemctl restart irqbalance")
    wait_for(keeps_to_the_active_cpus)
    stopped.end_by("KILL")
    wait_for(lambda: banned_cpus(stopped), lambda banned: banned == {7})
    assert stopped.workqueue_mask() == CPUS
    assert stopped.run("systemctl show -P NRestarts irqbalance") == "0"


@pytest.mark.one_kernel("6.1")
def test_interrupts_on_parked_cpus_fall_by_nine_tenths(stopped):
    workers = stopped.load("workload 12 20 100")
    before = stopped.interrupt_rates(5)
    stopped.start()

    def share_left():
        parked = CPUS - stopped.wait_parked(workers)
        after = stopped.interrupt_rates(5)
        return sum(after[cpu] for cpu in parked) / sum(before[cpu] for cpu in parked)

    wait_for(share_left, lambda share: share <= 0.1)
