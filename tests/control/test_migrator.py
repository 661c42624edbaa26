import numpy as np

from gpenergyd.control.floors import Floor
from gpenergyd.control.migrator import choose_cores
from gpenergyd.control.migrator.layout import Layout
from gpenergyd.control.reasons import Cause, Why
from gpenergyd.model.cpus import NO_CPUS
from gpenergyd.model.forecast import Forecast
from gpenergyd.model.topology import Topology
from tests.control.rig import hybrid, smt


def fresh(topology):
    """A function that chooses the active CPUs, each time from where it left off."""
    layout = Layout(topology, NO_CPUS)
    state = [layout.whole, layout.ranking]

    def fit(servers, loads, offline=NO_CPUS, sd=0.0):
        forecast = Forecast(sum(loads), 0.0, np.array(loads), np.full(len(loads), sd))
        *state[:], _ = choose_cores(
            layout, [Floor(Why(Cause.FORECAST), servers=servers)], *state, forecast, offline
        )
        return state[0].cpus

    return fit


def test_source_is_the_core_with_the_lowest_forecast():
    assert fresh(Topology.uniform(4))(3, [0.3, 0.05, 0.2, 0.4]) == {0, 2, 3}


def test_within_the_forecasts_noise_the_first_cpus_stay_active():
    assert fresh(Topology.uniform(4))(2, [0.10, 0.08, 0.11, 0.14], sd=0.04) == {0, 1}


def test_topology_outranks_the_forecast():
    assert fresh(smt(4, packages=2))(4.5, [0.0, 0.0, 0.1, 0.2] * 2) == {0, 4, 1, 5, 3, 7}


def test_siblings_and_efficiency_cores_are_less_than_a_server():
    assert len(fresh(smt(8))(4, [0.0] * 16)) == 6
    assert len(fresh(hybrid())(2, [0.0] * 16)) == 4


def test_core_parked_last_returns_first_and_offline_ones_after_all_parked():
    fit = fresh(Topology.uniform(4))
    fit(3, [0.1, 0.0, 0.1, 0.1])
    fit(2, [0.1, 0.0, 0.1, 0.05])
    assert fit(1, [0.1, 0.0, 0.05, 0.0]) == {0}
    assert fit(2, [0.5, 0.0, 0.0, 0.0]) == {0, 2}
    assert fit(3, [0.5, 0.0, 0.5, 0.0], offline=frozenset({3})) == {0, 1, 2}


def test_shifting_forecasts_do_not_shuffle_the_active_cores():
    fit, random = fresh(Topology.uniform(8)), np.random.default_rng(0)
    active = fit(4, [0.1] * 8)
    for _ in range(50):
        assert fit(random.uniform(3.1, 4), random.uniform(0, 0.3, 8).tolist()) == active
