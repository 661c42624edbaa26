import random

import pytest

from gpenergyd.model.cpus import format_cpus, parse_cpus
from gpenergyd.model.topology import Core, Topology


def test_lists_read_back():
    assert format_cpus({8, 0, 1, 2, 3}) == "0-3,8"
    seeded = random.Random(0)
    for size in range(40):
        cpus = frozenset(seeded.sample(range(48), size))
        assert parse_cpus(format_cpus(cpus) + "\n") == cpus


@pytest.mark.parametrize("text", ["3-1", "a", "1,,2", "-1", "0-99999999999"])
def test_bad_list_is_refused(text):
    with pytest.raises(ValueError, match="not a CPU number"):
        parse_cpus(text)


def test_siblings_of_a_lone_core_count_as_cores():
    topology = Topology((Core((0, 2)), Core((1, 3))))
    assert topology.within(frozenset({0, 1, 2})).cores == (Core((0, 2)), Core((1,)))
    assert topology.within(frozenset({1, 3})).cores == (Core((1,)), Core((3,)))
