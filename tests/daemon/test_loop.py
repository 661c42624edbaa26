"""The Daemon's own loop, on a fake clock and a machine that obeys it."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from gpenergyd.config import Config
from gpenergyd.control.controller import Controller
from gpenergyd.daemon.history import HistoryKeeper
from gpenergyd.daemon.loop import Daemon
from gpenergyd.daemon.pauses import Pauses
from gpenergyd.daemon.systemd import Notifier
from gpenergyd.host.sensors.sleep import SleepSensor
from gpenergyd.model.savings import SavingsRecord
from gpenergyd.model.topology import Topology
from gpenergyd.replay.machine import run_controller, simulate
from tests.host.test_sampler import Counted

CPUS = 16


class World:
    """The clock, the host and the burst watch. `demand` has a value for each second."""

    obstacle, hotplug_threads, is_whole = "", 0, True
    stuck = troubles = offline = ()
    tasks = SimpleNamespace(repinned_threads=0)

    def __init__(self, demand, lateness, bursts):
        self.demand, self._lateness, self._bursts = demand, lateness, bursts
        self.topology = Topology.uniform(CPUS)
        self.time = self._sampled = 0.0
        self.active, self.ticks, self.changes = [], [], []
        self.due, self.watch = math.inf, SimpleNamespace(due=math.inf, watch=self._watch, look=self._look)

    def build(self, folder, events):
        Counted(folder).count({0: [0]})
        self.history = HistoryKeeper(folder / "state", SavingsRecord(), self.now, self.now)
        self.daemon = Daemon(
            config=Config(),
            load_config=Config,
            host=self,
            controller=Controller(self.topology, Config()),
            keepers=[],
            history=self.history,
            bursts=self.watch,
            sleep=SleepSensor(folder),
            wakers=None,
            pauses=Pauses(folder / "state"),
            holds=SimpleNamespace(reason=""),
            events=events,
            notifier=Notifier(False),
        )
        return self.daemon

    def run(self, folder):
        self.build(folder, events=self).run()
        return self

    def now(self):
        return self.time

    def wait(self, until):
        self.time = max(self.time, until + self._lateness())

    def handlers(self):
        return {}

    def review(self):
        pass

    def reconcile(self, plan):
        self.plan = plan
        self.changes.append((self.time, len(plan.active)))

    def sample(self):
        self.ticks.append(self.time)
        self.active.append(len(self.plan.active))
        if len(self.ticks) == len(self.demand):
            self.daemon.stop()
        interval, self._sampled = self.time - self._sampled, self.time
        return simulate(self.plan, self.demand[len(self.ticks) - 1], self.time, self.time, interval)

    def _watch(self, cpus, now):
        if not (cpus and self._bursts):
            self.watch.due = math.inf
        elif self.watch.due == math.inf:
            self.watch.due = now + 0.1

    def _look(self, now, _):
        self.watch.due, offered = now + 0.1, self.demand[min(len(self.ticks), len(self.demand) - 1)]
        return offered if offered >= len(self.plan.active) else None


@pytest.fixture
def play(tmp_path):
    def play(demand, lateness=lambda: 0.0, bursts=False):
        return World(demand, lateness, bursts).run(tmp_path)

    return play


def test_daemon_and_replay_make_the_same_plans(play):
    demand = np.repeat(np.random.default_rng(0).gamma(2, 1.5, 12), 50)
    replayed = run_controller(demand, CPUS, 1.0 + np.arange(len(demand)), Config())
    assert play(demand).active == replayed.active.tolist()
    assert len(set(replayed.active)) > 5


def test_ticks_keep_to_their_grid_however_steady_the_plan_and_late_the_wake_ups(play):
    random = np.random.default_rng(0)
    world = play([0.3] * 600, lateness=lambda: random.uniform(0, 0.02))
    assert np.abs(np.array(world.ticks) - np.arange(1, 601)).max() < 0.1


def test_job_that_comes_every_four_minutes_is_foreseen_and_cores_are_parked_between_runs(play):
    seconds = np.arange(12 * 240)
    job = (seconds % 240 >= 200) & (seconds % 240 < 210)
    demand = np.where(job, 6.0, 0.3) * np.random.default_rng(0).lognormal(0, 0.05, len(job))
    world = play(demand, bursts=True)
    before_runs = [
        [count for time, count in world.changes if time <= start][-1] for start in seconds[200::240]
    ]
    assert before_runs[0] < 6 and min(before_runs[4:]) > 6
    assert np.mean(np.array(world.active)[~job & (seconds > 960)] <= 3) > 0.9


def test_sample_is_dropped_if_the_review_after_it_finds_other_cpus(tmp_path):
    world = World([0.3] * 3, lambda: 0.0, bursts=False)
    world.review = lambda: setattr(world, "topology", Topology.uniform(CPUS // 2))
    assert len(world.run(tmp_path).plan.active) == CPUS // 2


def test_history_has_the_time_parked_and_the_bursts_as_they_happened(play):
    world = play([0.3] * 40 + [12.0] * 3, bursts=True)
    [totals] = world.history.history().slots.values()
    times, active = np.transpose([*world.changes, (world.time, CPUS)])
    assert (totals.seconds, totals.bursts) == (pytest.approx(43), 1)
    assert totals.parked_cpu_seconds == pytest.approx(np.diff(times) @ (CPUS - active[:-1]))
    assert totals.parked_seconds > 5


def test_burst_has_every_cpu_before_the_next_tick(play):
    world = play([0.3] * 40 + [12.0] * 3, bursts=True)
    assert min(time for time, count in world.changes if time >= 40 and count == CPUS) < 40.2
