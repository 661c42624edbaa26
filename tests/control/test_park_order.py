from itertools import groupby

from gpenergyd.control.migrator.park_order import park_order
from gpenergyd.model.topology import Core, Topology
from tests.control.rig import hybrid, smt


def runs(cores, field):
    return [value for value, _ in groupby(getattr(core, field) for core in cores)]


def test_whole_packages_and_cache_groups_are_emptied_in_turn():
    order = park_order(smt(16, packages=2, caches=2))
    assert runs(order, "package") == [1, 0]
    assert runs(order, "cache_group") == [3, 2, 1, 0]
    assert order[-1].cpus == (0, 16)


def test_packages_with_interleaved_cpu_numbers_are_still_emptied_whole():
    cores = tuple(Core((cpu,), package=cpu % 4, cache_group=cpu % 4) for cpu in range(16))
    assert runs(park_order(Topology(cores)), "package") == [3, 2, 1, 0]


def test_efficiency_cores_are_kept_although_their_numbers_are_highest():
    order = park_order(hybrid())
    assert runs(order, "efficiency") == [False, True]
    assert order[3].cpus == (0, 1)


def test_cluster_of_efficiency_cores_is_kept_to_the_last():
    cores = [Core((cpu,), cache_group=cpu // 2, efficiency=cpu in (2, 3)) for cpu in range(6)]
    assert runs(park_order(Topology(tuple(cores))), "cache_group") == [2, 0, 1]


def test_core_that_cannot_be_removed_goes_last_whatever_its_number():
    cores = tuple(Core((cpu,), package=cpu // 2, removable=cpu != 3) for cpu in range(4))
    assert [core.cpus[0] for core in park_order(Topology(cores))] == [1, 0, 2, 3]
