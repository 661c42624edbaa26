import socket
import tempfile
import threading

import pytest

from gpenergyd.config import ProtectConfig
from gpenergyd.host.irq import irqbalance
from gpenergyd.host.kernel.sysfs import format_mask
from gpenergyd.host.ledger import LedgerError
from gpenergyd.model.cpus import format_cpus, parse_cpus
from tests.host.steered_machine import SteeredMachine
from tests.host.sysroot import WORKQUEUES


class MockIrqbalance:
    """Speaks irqbalance's protocol. As there, a new ban shows only after the next round."""

    def __init__(self, machine, pid=100, own=""):
        self.own = self.shown = self._asked = own
        self.bans, self.too_hot = [], ""
        self.awake = threading.Event()
        self.awake.set()
        self.path = machine.root / f"run/irqbalance/irqbalance{pid}.sock"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._listener = socket.create_server(str(self.path), family=socket.AF_UNIX, backlog=8)
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def round(self):
        self.tell("round")
        return self.shown

    def tell(self, command):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(self.path))
            connection.send(command.encode())
            connection.recv(1)

    def _serve(self):
        with self._listener:
            while self.awake.wait():
                with self._listener.accept()[0] as connection:
                    self.awake.wait()
                    match connection.recv(500).decode().split():
                        case ["setup"]:
                            mask = format_mask(parse_cpus(self.shown))
                            connection.send(f"SLEEP 10 IRQ 9 LOAD 0 DIFF 0 CLASS 0 BANNED {mask}".encode())
                        case ["settings", "cpus", cpus]:
                            self.bans.append(cpus)
                            self._asked = self.own if cpus == "NULL" else cpus
                        case ["round"]:
                            self.shown = format_cpus(parse_cpus(self._asked) | parse_cpus(self.too_hot))
                        case ["die"]:
                            self._listener.close()
                            return


@pytest.fixture
def machine(monkeypatch):
    monkeypatch.setattr(irqbalance, "PATIENCE_SECONDS", 60)
    # A socket's path may have only 107 bytes.
    with tempfile.TemporaryDirectory() as root:
        yield SteeredMachine(root).add_irq(24, "0-7").add_irq(25, "5")


def test_parked_cpus_are_banned_and_its_irqs_left_to_it(machine):
    balancer = MockIrqbalance(machine)
    machine.steer("0-1", ticks=70)
    assert (balancer.round(), balancer.bans) == ("2-7", ["2-7"])
    assert (machine.irq_cpus(24), machine.read(WORKQUEUES)) == ("0-7", "03")
    assert machine.restore() == []
    assert balancer.round() == ""
    assert not machine.ledger.path.exists()


def test_its_own_ban_is_kept_and_given_back(machine):
    balancer = MockIrqbalance(machine, own="1")
    machine.steer("0-3", ticks=15)
    assert balancer.round() == "1,4-7"
    machine.restore()
    assert balancer.round() == "1"


def test_ban_set_through_its_socket_is_given_back_where_none_can_be_thermal(machine):
    balancer = MockIrqbalance(machine.write("proc/cpuinfo", "flags\t\t: fpu sse2"))
    balancer.tell("settings cpus 1")
    balancer.round()
    machine.steer("0-3", ticks=15)
    assert balancer.round() == "1,4-7"
    machine.restore()
    assert balancer.round() == "1"


@pytest.mark.parametrize("hot_at_first", [False, True])
@pytest.mark.parametrize("later", ["0-3", "0-5", "0-7"])
def test_thermal_ban_neither_keeps_ours_in_force_nor_outlasts_the_heat(machine, hot_at_first, later):
    balancer = MockIrqbalance(machine.write("proc/cpuinfo", "flags\t\t: fpu hfi sse2"))
    balancer.too_hot = "1" if hot_at_first else ""
    balancer.round()
    machine.steer("0-3", ticks=15)
    balancer.too_hot = "1-2"
    assert balancer.round() == "1-2,4-7"
    machine.steer(later)
    assert parse_cpus(balancer.round()) == parse_cpus("1-2") | parse_cpus("0-7") - parse_cpus(later)
    machine.restore()
    balancer.too_hot = ""
    assert balancer.round() == ""


def test_ban_does_not_push_irqs_onto_an_isolated_partition(machine):
    balancer = MockIrqbalance(machine.write("sys/fs/cgroup/cpuset.cpus.isolated", "6-7"))
    machine.steer("0-1,6-7")
    assert balancer.round() == "2-7"


def test_our_lifted_ban_that_still_shows_is_not_taken_for_its_own(machine):
    balancer = MockIrqbalance(machine)
    machine.steer("0-1")
    balancer.round()
    machine.restore()
    machine.steer("0-5", ticks=9)
    balancer.round()
    machine.steer("0-5", ticks=9)
    assert balancer.round() == "6-7"
    machine.restore()
    assert balancer.round() == ""


def test_ban_shrinks_at_once_but_grows_only_after_some_rounds(machine):
    balancer = MockIrqbalance(machine)
    machine.steer("0-3")
    machine.steer("0-5", ticks=1)
    assert balancer.round() == "6-7"
    machine.steer("0-1", ticks=20)
    assert balancer.round() == "6-7"
    machine.steer("0-1", ticks=15)
    assert balancer.round() == "2-7"


def test_parking_and_releasing_in_turn_still_leaves_it_rounds_to_work_in(machine):
    balancer = MockIrqbalance(machine)
    for _ in range(10):
        machine.steer("0-1")
        machine.interrupts.release()
    assert (balancer.round(), balancer.bans) == ("", ["2-7", "NULL"])


def test_cpu_of_a_protected_irq_is_not_banned(machine):
    balancer = MockIrqbalance(machine)
    machine.steer("0-1", ProtectConfig(irqs=(25,)))
    assert balancer.round() == "2-4,6-7"


def test_cpu_of_a_protected_irq_with_a_wide_mask_stays_online(machine):
    MockIrqbalance(machine.write("proc/irq/24/effective_affinity_list", "6"))
    machine.steer("0-1", ProtectConfig(irqs=(24,)))
    assert 6 in machine.interrupts.needs_online(parse_cpus("0-1"))


@pytest.mark.parametrize("replanned", [False, True])
def test_someone_elses_later_ban_stands(machine, replanned):
    balancer = MockIrqbalance(machine)
    machine.steer("0-1")
    balancer.tell("settings cpus 3")
    balancer.round()
    if replanned:
        machine.steer("0-3", ticks=70)
    machine.restore()
    assert balancer.round() == "3"


@pytest.mark.parametrize("leaves_socket", [False, True])
def test_ban_is_renewed_after_its_restart(machine, leaves_socket):
    first = MockIrqbalance(machine, pid=900)
    machine.steer("0-1")
    first.tell("die")
    if not leaves_socket:
        first.path.unlink()
    second = MockIrqbalance(machine, pid=200)
    machine.steer("0-1", ticks=12)
    assert second.round() == "2-7"
    assert machine.restore() == []
    assert second.round() == ""


def test_irqs_are_steered_directly_once_it_is_dead(machine):
    balancer = MockIrqbalance(machine)
    machine.steer("0-1")
    balancer.tell("die")
    machine.steer("0-1", ticks=12)
    assert machine.irq_cpus(24) == "0-1"


def test_frozen_irqbalance_holds_up_neither_steering_nor_release(machine, monkeypatch):
    balancer = MockIrqbalance(machine)
    machine.steer("0-1")
    balancer.round()
    balancer.awake.clear()
    monkeypatch.setattr(irqbalance, "PATIENCE_SECONDS", 0.001)
    machine.steer("0-3", ticks=10)
    assert machine.read(WORKQUEUES) == "0f"
    assert machine.interrupts.release() == []
    balancer.awake.set()
    assert balancer.round() == ""


def test_no_ban_without_a_record(machine):
    balancer = MockIrqbalance(machine)
    machine.ledger.path.parent.rmdir()
    with pytest.raises(LedgerError):
        machine.steer("0-1")
    assert (balancer.round(), balancer.bans) == ("", [])


def test_long_ban_is_cut_to_what_it_reads():
    ban = irqbalance._fitted(frozenset({0}), frozenset(range(1, 512, 2)))
    assert 0 in ban
    assert 400 < len(f"settings cpus {format_cpus(ban)} ") < 500
