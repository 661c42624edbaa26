import pytest

from gpenergyd.host.sensors.bursts import BurstWatch
from tests.host.test_sampler import Counted

FULL, IDLE = [3], [0, 0, 0, 3]


def look_twice(tmp_path, runnable, rows, not_work=0):
    """CPUs 0 and 1 are watched, and 2 is not."""
    machine = Counted(tmp_path).count({0: [0], 1: [0], 2: [0]})
    machine.write("proc/loadavg", f"0.1 0.1 0.1 {runnable + 1}/90 7")
    bursts = BurstWatch(machine.root)
    bursts.watch(frozenset({0, 1}), now=0)
    assert bursts.look(bursts.due, not_work) is None
    machine.count(dict(enumerate(rows)))
    demand = bursts.look(bursts.due, not_work)
    bursts.close()
    return demand


@pytest.mark.parametrize("runnable", [2, 9])
def test_full_active_cpus_are_a_burst_with_or_without_a_queue(tmp_path, runnable):
    assert look_twice(tmp_path, runnable, [FULL, FULL, IDLE]) == runnable


def test_threads_on_other_cpus_are_no_part_of_a_burst(tmp_path):
    assert look_twice(tmp_path, 3, [FULL, FULL, FULL]) == 2


def test_threads_of_our_own_hotplug_are_no_burst(tmp_path):
    assert look_twice(tmp_path, 4, [FULL, FULL, IDLE], not_work=3) is None


@pytest.mark.parametrize(("runnable", "second"), [(1, FULL), (4, [1, 0, 0, 2])])
def test_active_cpus_with_room_are_no_burst(tmp_path, runnable, second):
    assert look_twice(tmp_path, runnable, [FULL, second, FULL]) is None
