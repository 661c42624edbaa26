import re

import pytest

from gpenergyd.model.cpus import parse_cpus
from gpenergyd.model.sample import Constraints, Workload
from tests.control.rig import Rig, hybrid, smt

EAGER = ("offline=always", "offline_after=0")


class RiseAt:
    """A rhythm that expects a rise at one moment."""

    def __init__(self, time):
        self.wall_time = 1.7e9 + time

    def observe(self, wall_time, demand):
        pass

    def expected_peak(self, wall_time, horizon):
        return 12.0 if wall_time <= self.wall_time <= wall_time + horizon else 0.2


def test_core_goes_offline_only_after_staying_parked():
    plans = Rig(8, "offline=always", "offline_after=30").run(70, 0.2)
    parked = next(tick for tick, plan in enumerate(plans) if plan.parked)
    offline = next(tick for tick, plan in enumerate(plans) if plan.offline)
    assert 30 <= offline - parked <= 35


def test_at_most_the_allowed_share_goes_offline_of_cores_and_of_cpus():
    plan = Rig(smt(8, packages=2), *EAGER).settle(0.1)
    assert plan.offline == {3, 5, 6, 7, 11, 13, 14, 15}
    assert "CPUs 4,12 stay online, because they are the last of their package" in plan.offline_note
    assert "migrator.max_offline" in plan.offline_note
    assert len(Rig(hybrid(), *EAGER).settle(0.1).offline) == 8
    assert not Rig(8, *EAGER, "max_offline=0").settle(0.1).offline


def test_cores_that_cannot_be_removed_or_that_pins_need_stay_online():
    rig = Rig(hybrid(), *EAGER, "max_offline=1")
    plan = rig.settle(0.1)
    assert {0, 1} <= plan.parked and {6, 7} <= plan.offline
    assert "CPUs 0-1 stay online, because the kernel cannot" in plan.offline_note
    plan = rig.step(0.1, workload=Workload(keep_online=frozenset({7})))
    assert {
        6,
        7,
    } <= plan.parked and "CPUs 6-7 stay online, because an interrupt or a pin" in plan.offline_note


@pytest.mark.parametrize("topology", [8, hybrid(), smt(8, packages=2)])
def test_every_parked_cpu_that_stays_online_has_a_note(topology):
    rig, named = Rig(topology, "offline=always", "offline_after=5"), set()
    for demand in [0.1] * 40 + [8] * 3 + [0.1] * 100:
        plan = rig.step(demand)
        lists = re.findall(r"CPUs (\S+) stay online", plan.offline_note)
        assert parse_cpus(",".join(lists)) == plan.parked
        named |= set(re.findall(r"migrator\.(\w+)", plan.offline_note))
    assert named == {"offline_after", "offline_interval", "max_offline"}


def test_onlining_is_immediate_but_a_core_goes_offline_once_in_ten_minutes():
    rig, offlined = Rig(8, *EAGER), []
    for tick in range(700):
        before = rig.plan.offline
        if tick % 100 == 99:
            assert not rig.controller.burst(rig.time, 8).offline
        offlined += [(cpu, tick) for cpu in rig.step(0.1).offline - before]
    again = [
        late - early for cpu, early in offlined for other, late in offlined if other == cpu and late > early
    ]
    assert again and min(again) >= 600


def test_cores_do_not_go_offline_shortly_before_an_expected_rise():
    plan = Rig(16, *EAGER, rhythm=RiseAt(400)).settle(0.2)
    assert not plan.offline and "forecast to be needed" in plan.offline_note
    assert Rig(16, *EAGER, "rhythm=false", rhythm=RiseAt(400)).settle(0.2).offline


def test_cores_come_online_ahead_of_an_expected_rise():
    rig = Rig(16, *EAGER, "tick=10", rhythm=RiseAt(1500))
    assert len(rig.run(130, 0.2)[-1].offline) == 8
    plan = rig.run(15, 0.2)[-1]
    assert not plan.offline and len(plan.parked) > 8


@pytest.mark.parametrize(
    ("setting", "constraints", "cause"),
    [
        ("never", Constraints(), '"never"'),
        ("auto", Constraints(), "no energy meter"),
        ("auto", Constraints(guests="containers are running"), "containers"),
        ("always", Constraints(no_hotplug="a kubelet is running"), "kubelet"),
    ],
)
def test_note_names_the_setting_and_the_cause_when_nothing_goes_offline(setting, constraints, cause):
    plan = Rig(8, f"offline={setting}", "offline_after=0").settle(0.1, constraints=constraints)
    assert not plan.offline
    assert "migrator.offline" in plan.offline_note and cause in plan.offline_note


def test_offline_cores_return_when_hotplug_becomes_unsafe():
    rig = Rig(8, *EAGER)
    assert rig.settle(0.1).offline
    assert not rig.step(0.1, constraints=Constraints(no_hotplug="a kubelet is running")).offline
