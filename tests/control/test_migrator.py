import numpy as np

from gpenergyd.control.migrator import Migrator
from gpenergyd.model.cpus import NO_CPUS
from gpenergyd.model.forecast import Forecast
from gpenergyd.model.topology import Topology
from tests.control.rig import hybrid, smt


def fit(migrator, servers, loads, offline=NO_CPUS):
    forecast = Forecast(sum(loads), 0.0, np.array(loads), np.zeros(len(loads)))
    migrator.fit(servers, (), forecast, offline)
    return set(migrator.active)


def fresh(topology):
    return Migrator(topology, NO_CPUS, NO_CPUS)


def test_source_is_the_core_with_the_lowest_forecast():
    assert fit(fresh(Topology.uniform(4)), 3, [0.3, 0.05, 0.2, 0.4]) == {0, 2, 3}


def test_topology_outranks_the_forecast():
    assert fit(fresh(smt(4, packages=2)), 4.5, [0.0, 0.0, 0.1, 0.2] * 2) == {0, 4, 1, 5, 3, 7}


def test_migration_is_cancelled_until_the_load_fits():
    migrator = fresh(Topology.uniform(3))
    assert fit(migrator, 2, [1.0, 0.7, 0.5]) == {0, 1, 2}
    assert "would not fit" in migrator.why
    assert fit(migrator, 2, [1.0, 0.6, 0.3]) == {0, 1}


def test_siblings_and_efficiency_cores_are_less_than_a_server():
    assert len(fit(fresh(smt(8)), 4, [0.0] * 16)) == 6
    assert len(fit(fresh(hybrid()), 2, [0.0] * 16)) == 4


def test_core_parked_last_returns_first_and_offline_ones_after_all_parked():
    migrator = fresh(Topology.uniform(4))
    fit(migrator, 3, [0.1, 0.0, 0.1, 0.1])
    fit(migrator, 2, [0.1, 0.0, 0.1, 0.05])
    assert fit(migrator, 1, [0.1, 0.0, 0.05, 0.0]) == {0}
    assert fit(migrator, 2, [0.5, 0.0, 0.0, 0.0]) == {0, 2}
    assert fit(migrator, 3, [0.5, 0.0, 0.5, 0.0], offline=frozenset({3})) == {0, 1, 2}


def test_shifting_forecasts_do_not_shuffle_the_active_cores():
    migrator, random = fresh(Topology.uniform(8)), np.random.default_rng(0)
    active = fit(migrator, 4, [0.1] * 8)
    for _ in range(50):
        assert fit(migrator, random.uniform(3.1, 4), random.uniform(0, 0.3, 8).tolist()) == active
