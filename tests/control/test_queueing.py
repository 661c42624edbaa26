import math

import numpy as np
import pytest

from gpenergyd.control.sizing.queueing import erlang_c, exact_servers, servers_needed
from gpenergyd.replay.scores import erlang_c_rows, servers_needed_rows


def textbook(servers, demand):
    queued = demand**servers / math.factorial(servers) * servers / (servers - demand)
    return queued / (queued + sum(demand**k / math.factorial(k) for k in range(servers)))


@pytest.mark.parametrize(("servers", "demand"), [(1, 0.3), (2, 1.0), (4, 3.0), (32, 20.5), (100, 99.0)])
def test_erlang_c_is_the_textbook_formula(servers, demand):
    assert erlang_c(servers, demand) == pytest.approx(textbook(servers, demand))


def test_no_demand_never_blocks_and_too_much_always_does():
    assert [erlang_c(4, 0), erlang_c(4, 4), erlang_c(4, 9), erlang_c(0, 1)] == [0, 1, 1, 1]


def test_part_of_a_server_counts_in_part():
    assert erlang_c(1.5, 0.5) == pytest.approx((0.5 + 0.1) / 2)
    assert erlang_c(1.5, 1.2) == pytest.approx((1 + textbook(2, 1.2)) / 2)


def test_rows_agree_with_single_values():
    random = np.random.default_rng(0)
    servers, demand = random.integers(1, 40, 200), random.uniform(0, 40, 200)
    assert erlang_c_rows(servers, demand) == pytest.approx(list(map(erlang_c, servers, demand)))


@pytest.mark.parametrize("demand", [0.0, 0.05, 3.0, 400.0])
def test_servers_needed_are_the_fewest_that_do(demand):
    servers = servers_needed(demand, 0.1)
    assert erlang_c(servers, demand) <= 0.1
    assert servers == 1 or erlang_c(servers - 1, demand) > 0.1


@pytest.mark.parametrize("demand", [0.3, 3.0, 400.0])
def test_exact_servers_block_just_the_limit(demand):
    assert erlang_c(exact_servers(demand, 0.1), demand) == pytest.approx(0.1)


@pytest.mark.parametrize("most", [1, 2, 40])
def test_servers_needed_for_many_demands_are_those_for_each(most):
    demands = np.linspace(0, most, 81)
    each = [min(most, servers_needed(demand, 0.1)) for demand in demands]
    assert servers_needed_rows(demands, 0.1, most).tolist() == each
