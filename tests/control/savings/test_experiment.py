from itertools import pairwise

import numpy as np
import pytest

from gpenergyd.control.savings.comparison import Block, compare
from gpenergyd.control.savings.experiment import PATIENCE_SECONDS, Experiment, seconds_to_go
from gpenergyd.control.savings.interval import interval
from gpenergyd.control.savings.readings import MAX_READINGS, Readings
from gpenergyd.model.sample import Constraints
from gpenergyd.model.savings import Comparison, Evidence
from tests.control.rig import Rig
from tools.bench.simulated_meter import CONFIG, DAY, NOISES, Machine, Noise, run_alone


def alone(machine, seconds, seed=0):
    experiment = Experiment(Evidence(), seed)
    running = [experiment.running for _ in run_alone(experiment, machine, seconds, seed)]
    return experiment.evidence, running


class Metered(Rig):
    def __init__(self, *settings, evidence=None, topology=8):
        self.experiment = Experiment(evidence or Evidence(), seed=0)
        super().__init__(topology, "tick=10", *settings, experiment=self.experiment)
        self.evidence, self.random = self.experiment.evidence, np.random.default_rng(0)

    def live(self, hours, parking=0.0, offlining=0.0, offline_waiting=0.0, deep_sleep=0.5, **fields):
        machine, plans = Machine(NOISES["server"], parking, offlining), []
        for _ in range(int(hours * 360)):
            watts = machine.watts(self.random.normal(50, 0.5), self.plan)
            waiting = offline_waiting * bool(self.plan.offline)
            plans.append(self.step(0.5, watts=watts, waiting=waiting, deep_sleep=deep_sleep, **fields))
        return plans


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize(("effect", "verdict"), [(0.05, "saves"), (-0.05, "costs")])
def test_planted_effect_of_parking_is_found_within_a_day(noise, effect, verdict):
    evidence, _ = alone(Machine(NOISES[noise], parking=effect), DAY)
    found = interval(evidence.parking.saving)
    assert evidence.parking.verdict == verdict
    assert found.low < effect * evidence.parking.control_watts < found.high


def test_treatment_that_only_stretches_the_same_work_is_not_taken_for_a_saving():
    random, comparisons = np.random.default_rng(0), [Comparison() for _ in range(20)]
    for comparison in comparisons * 45:
        control, treated = Block(), Block()
        for block, stretch in ((control, 1), (treated, 1.1)):
            work = random.normal(4, 0.8)
            block.add(15, random.normal(30 + 8 * work, 0.5), stretch * work, None)
        compare(comparison, control, treated)
    assert [each.verdict for each in comparisons].count("saves") <= 1


def test_no_effect_is_not_taken_for_a_saving_although_bursts_end_only_treated_blocks():
    verdicts = [alone(Machine(NOISES["server"]), DAY / 4, seed)[0].parking.verdict for seed in range(20)]
    assert verdicts.count("saves") <= 1


def test_experiments_take_under_two_percent_once_the_answers_are_clear():
    evidence, running = alone(Machine(NOISES["server"], 0.05, 0.05), 2 * DAY)
    assert evidence.parking.verdict == evidence.offlining.verdict == "saves"
    assert 0 < np.mean(running[len(running) // 4 :]) <= 0.02


def test_experiments_take_under_two_percent_after_two_days_without_an_answer():
    evidence, running = alone(Machine(Noise(0.5, 20)), PATIENCE_SECONDS + DAY)
    assert evidence.parking.verdict == "unknown"
    assert np.mean(running[: len(running) // 2]) > 0.9
    assert 0 < np.mean(running[-len(running) // 3 + 100 :]) <= 0.02


def test_parking_that_costs_is_dropped():
    rig = Metered()
    plans = rig.live(2, parking=-0.05)
    assert np.mean([len(plan.active) < 8 for plan in plans[360:]]) < 0.02
    assert "parking costs energy" in plans[-1].reason


def test_auto_offlines_once_that_is_shown_to_save_and_obeys_the_hotplug_limit():
    rig = Metered()
    plans = rig.live(8, parking=0.05, offlining=0.05)
    assert np.mean([bool(plan.offline) for plan in plans[:720]]) < 0.2
    assert np.mean([bool(plan.offline) for plan in plans[-360:]]) > 0.9
    for cpu in range(8):
        ticks = [tick for tick, (a, b) in enumerate(pairwise(plans)) if cpu in b.offline - a.offline]
        assert all(late - early >= 60 for early, late in pairwise(ticks))


def test_auto_does_not_offline_if_that_saves_by_delaying_work():
    rig = Metered()
    plans = rig.live(8, parking=0.05, offlining=0.05, offline_waiting=0.3)
    assert not any(plan.offline for plan in plans[-100:])


@pytest.mark.parametrize("deep_sleep", [None, 0.97])
def test_auto_does_not_try_offlining_unless_parked_cores_are_measured_to_sleep_badly(deep_sleep):
    rig = Metered()
    plans = rig.live(2, parking=0.05, offlining=0.05, deep_sleep=deep_sleep)
    assert rig.evidence.parking.verdict == "saves" and not any(plan.offline for plan in plans)
    assert ("sleep deeply as it is" in plans[-1].offline_note) == bool(deep_sleep)


def test_restless_moments_among_deep_sleep_take_no_core_offline():
    rig, plans = Metered(), []
    for _ in range(6):
        plans += rig.live(0.5, parking=0.05, deep_sleep=0.99) + rig.live(0.01, parking=0.05, deep_sleep=0.7)
    assert not any(plan.offline for plan in plans)


SHALLOW = Constraints(no_deep_sleep="deep sleep (C6) is disabled")


@pytest.mark.parametrize(
    ("settings", "offlining", "observes"),
    [
        ([], "unknown", False),
        ([], "saves", False),
        ([], "no difference", True),
        (["offline=always"], "costs", False),
        (["offline=never"], "saves", True),
        (["max_offline=0"], "saves", True),
        (["experiments=false"], "unknown", True),
    ],
)
def test_without_deep_sleep_it_only_observes_unless_cores_may_go_offline(settings, offlining, observes):
    rig = Metered(*settings, evidence=Evidence(offlining=Comparison(offlining)))
    plan = rig.live(0.1, constraints=SHALLOW)[-1]
    assert plan.enforce != observes
    assert ("C6) is disabled, and no core may go offline" in plan.reason) == observes


def test_without_deep_sleep_or_a_meter_it_only_observes_until_deep_sleep_is_allowed():
    rig = Rig(8)
    assert not rig.settle(0.5, constraints=SHALLOW).resting
    assert rig.step(0.5).resting


def test_trial_overrules_the_mode_the_evidence_and_the_daemons_own_experiment():
    evidence = Evidence(parking=Comparison("costs"))
    rig = Metered("mode=observe", "offline=always", "offline_after=0", evidence=evidence)
    rig.live(0.1)
    rig.controller.follow_trial(True)
    assert all(plan.resting and not plan.offline for plan in rig.live(0.1))
    rig.controller.follow_trial(False)
    assert all(not plan.resting and "trial" in plan.reason for plan in rig.live(0.1))
    assert not rig.controller.follow_trial(None).enforce and not evidence.parking.pairs


def proven():
    return Evidence(parking=Comparison("saves", due=1e9), offlining=Comparison("saves", due=1e9))


@pytest.mark.parametrize("evidence", [Evidence, proven])
def test_auto_never_offlines_beside_containers(evidence):
    plans = Metered(evidence=evidence()).live(0.5, constraints=Constraints(guests="containers are running"))
    assert not any(plan.offline for plan in plans)


@pytest.mark.parametrize("setting", ["experiments=false", "mode=observe"])
def test_no_experiment_runs_when_switched_off_or_observing(setting):
    rig = Metered(setting)
    assert all(plan.parked and not plan.offline for plan in rig.live(0.5)[20:])
    assert rig.evidence.parking.pairs == 0 and rig.evidence.readings


def test_burst_ends_the_treatment_and_the_pair_still_counts():
    rig = Metered()
    while not rig.plan.offline:
        rig.live(1 / 360)
    assert not rig.controller.burst(rig.time, 1).offline
    assert not any(plan.offline for plan in rig.live(0.1))
    assert rig.evidence.offlining.pairs == 1


def test_pause_suspend_or_a_silent_meter_abandons_the_pair():
    def pause(rig):
        rig.controller.give_back("Paused.")

    def suspend(rig):
        rig.time += 3600
        rig.step(0.5)

    for interruption in (pause, suspend, lambda rig: rig.run(10, 0.5)):
        rig = Metered()
        while not rig.experiment.running:
            rig.live(1 / 360)
        interruption(rig)
        assert not rig.experiment.running and rig.evidence.parking.pairs == 0


def test_readings_stay_bounded_and_keep_rare_loads():
    evidence = Evidence()
    readings = Readings(evidence)
    readings.add(15, 7.0, 8, 8, 90.0)
    for count in range(3 * MAX_READINGS):
        readings.add(15, 0.5, 2, 8, count)
    assert len(evidence.readings) <= MAX_READINGS
    assert evidence.readings[0] == (7, 8, 90) and evidence.readings[-1].watts == 3 * MAX_READINGS - 1


def test_always_offlines_while_parking_is_still_being_tested():
    rig = Metered("offline=always")
    plans = rig.live(1)
    assert rig.evidence.parking.verdict == "unknown" and rig.evidence.parking.pairs >= 5
    assert np.mean([bool(plan.offline) for plan in plans]) > 0.7


@pytest.mark.parametrize("parking", [0.02, 0.05])
def test_time_to_an_answer_is_foretold_within_a_factor_of_three_in_the_median(parking):
    ratios = []
    for seed in range(7):
        experiment, foretold = Experiment(evidence := Evidence(), seed), []
        for _ in run_alone(experiment, Machine(NOISES["server"], parking=parking), 86400, seed):
            if evidence.parking.verdict != "unknown":
                break
            foretold.append((evidence.seconds, seconds_to_go(evidence, CONFIG)))
        then, to_go = foretold[len(foretold) // 2]
        ratios.append(to_go / (evidence.seconds - then))
        assert seconds_to_go(evidence, CONFIG) is None
    assert 1 / 3 < np.median(ratios) < 3
