from itertools import count

import pytest

from gpenergyd.host.sensors.packets import PacketDrops
from tests.host.sysroot import Sysroot


def dropped(machine, **counts):
    rows = (f"{name}: 9 9 0 {count}{' 0' * 12}" for name, count in counts.items())
    return machine.write("proc/net/dev", "\n".join(["Inter-|", " face |", *rows]))


@pytest.fixture
def machine(tmp_path):
    machine = Sysroot(tmp_path).write_all("sys/class/net/eth0", device="", carrier=1)
    drops, seconds = PacketDrops(tmp_path), count(1)
    machine.rose = lambda: drops.rose(next(seconds))
    return machine


def test_dropped_packets_are_noticed_once_and_a_returning_cpu_is_no_drop(machine):
    def backlogs(drops):
        rows = (f"00000001 {count:08x}{' 00000000' * 10} {cpu:08x}" for cpu, count in drops.items())
        return machine.write("proc/net/softnet_stat", "\n".join(rows)).rose()

    assert not backlogs({0: 1, 2: 5})
    assert not backlogs({0: 1, 1: 90, 2: 5})
    assert backlogs({0: 2, 1: 90, 2: 5})
    assert not backlogs({0: 2, 1: 90, 2: 5})
    overruns = "sys/class/net/eth0/statistics/rx_fifo_errors"
    assert [machine.write(overruns, count).rose() for count in (4, 5, 5)] == [False, True, False]


@pytest.mark.parametrize("chatter", [[0, 0, 0, 1, 0, 9, 0], [300, 280, 500, 310, 0, 420]])
def test_cards_drops_count_when_they_leap_but_not_for_unknown_protocols(machine, chatter):
    total, noticed = 0, []
    for rise in [0, *chatter, 5000]:
        total += rise
        noticed.append(dropped(machine, eth0=total, veth1=total**2).rose())
    assert noticed == [False] * (len(chatter) + 1) + [True]
