import pytest

from gpenergyd.daemon.sleep_watch import SleepWatch
from gpenergyd.host.sensors.sleep import SleepSensor
from gpenergyd.model.topology import Core, Topology
from tests.host.sleepers import XEON, Sleepers

TOPOLOGY = Topology((Core((0, 1)), Core((2, 3))))
PARKED = frozenset({2, 3})


class Rig(SleepSensor):
    def __init__(self, root):
        self.machine, self.readings = Sleepers(root, states={"C6": XEON["C6"]}), 0
        super().__init__(root, self.machine.clock)
        self.measured = []
        self.watch = SleepWatch(
            self, lambda: TOPOLOGY, self.machine.clock, lambda *each: self.measured.append(each)
        )

    def read(self, cpus):
        self.readings += 1
        return super().read(cpus)

    def run(self, seconds, wakeups=0, load=0):
        """Each CPU wakes so often a second."""
        end, job = self.machine.now + seconds, self.watch.job
        while self.machine.now < end:
            step = max(0, min(job.due, end) - self.machine.now)
            self.machine.run(step, busy=load * step, C6=(round(wakeups * step), 0))
            if job.due <= self.machine.now:
                job.work()


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path)


@pytest.mark.parametrize(("wakeups", "load", "awake"), [(10, 0, 0), (15, 0, 1), (0, 1, 1)])
def test_parked_core_is_awake_if_its_siblings_together_wake_often_or_never_rest(rig, wakeups, load, awake):
    rig.watch.follow(PARKED, exporting=False)
    rig.run(7, wakeups, load)
    assert rig.watch.awake == (Core((2, 3)),) * awake


def test_windows_that_overlap_count_no_second_twice(rig):
    rig.watch.follow(PARKED, exporting=False)
    for _ in range(6):
        rig.watch.when_fresh(lambda: None)
        rig.run(2)
    assert 8 < sum(seconds for seconds, _, parked in rig.measured if parked == PARKED) <= 12


def test_no_core_is_awake_once_none_is_parked(rig):
    rig.watch.follow(PARKED, exporting=False)
    rig.run(7, 400)
    rig.watch.follow(frozenset(), exporting=False)
    assert not rig.watch.awake
    rig.run(70, 400)
    assert not rig.watch.awake


def test_figures_leave_out_the_time_before_the_plan(rig):
    rig.run(31, 400)
    rig.watch.follow(PARKED, exporting=False)
    rig.run(3, 2)
    seen = []
    rig.watch.when_fresh(lambda: seen.append(rig.watch.cpus[2].wakeups))
    rig.run(1, 2)
    assert seen == [2]


def test_status_just_after_a_change_of_plan_is_not_kept_waiting(rig):
    rig.run(31)
    rig.watch.follow(PARKED, exporting=False)
    seen = []
    rig.watch.when_fresh(lambda: seen.append(True))
    assert seen


def test_plan_that_keeps_changing_costs_few_readings_while_nobody_looks(rig):
    for change in range(150):
        rig.watch.follow(PARKED if change % 2 else frozenset(), exporting=False)
        rig.run(2)
    assert rig.readings <= 30


def test_flood_of_callers_is_answered_from_a_reading_a_second(rig):
    answers = []
    for _ in range(200):
        rig.watch.when_fresh(lambda: answers.append(True))
        rig.run(0.05)
    rig.run(1)
    assert len(answers) == 200
    assert rig.readings <= 12
