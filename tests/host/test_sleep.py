from pathlib import Path

import pytest

from gpenergyd.host.sensors.sleep import SleepSensor
from tests.host.sleepers import XEON, Sleepers, finish
from tests.host.sysroot import CPU


def measure(machine, happen, cpu=0, sensor=None):
    sensor = sensor or SleepSensor(machine.root, machine.clock)
    before = finish(sensor.read(machine.cpus))
    happen()
    return sensor.between(cpu, before[cpu], finish(sensor.read(machine.cpus))[cpu])


def test_wakeups_leave_out_polling_and_deep_sleep_leaves_out_shallow_states(tmp_path):
    machine = Sleepers(tmp_path)
    sleep = measure(machine, lambda: machine.run(10, busy=1, POLL=(999, 1), C1E=(900, 2), C6=(100, 6)))
    assert (sleep.wakeups, sleep.deep, sleep.busy) == pytest.approx((100, 0.6, 0.1))


def test_cpu_that_slept_through_the_whole_window_is_in_deep_sleep(tmp_path):
    machine = Sleepers(tmp_path)
    sleep = measure(machine, lambda: machine.run(10))
    assert (sleep.wakeups, sleep.deep) == (0, 1)


def test_sleep_that_began_before_the_window_counts_only_within_it(tmp_path):
    machine = Sleepers(tmp_path)
    assert measure(machine, lambda: machine.run(10, busy=2, C6=(1, 500))).deep == pytest.approx(0.8)


@pytest.mark.parametrize(
    "setting",
    [
        ("cpuidle/state3/disable", 1),
        ("power/pm_qos_resume_latency_us", 50),
        ("power/pm_qos_resume_latency_us", "n/a"),
    ],
)
def test_cpu_barred_from_deep_states_has_no_deep_sleep(tmp_path, setting):
    machine = Sleepers(tmp_path).write(f"{CPU}/cpu0/{setting[0]}", setting[1])
    assert measure(machine, lambda: machine.run(10)).deep == 0


def test_machine_with_only_c1_has_no_deep_sleep(tmp_path):
    machine = Sleepers(tmp_path, states={"C1": XEON["C1"]})
    assert measure(machine, lambda: machine.run(10, C1=(500, 1))).deep == 0


def test_machine_wide_latency_limit_shows_in_long_shallow_sleeps_until_it_is_lifted(tmp_path):
    machine = Sleepers(tmp_path)
    sensor = SleepSensor(tmp_path, machine.clock)
    rounds = [{"C1": (2, 6)}, {}, {"C6": (2, 6)}, {}]
    deep = [measure(machine, lambda r=each: machine.run(10, **r), sensor=sensor).deep for each in rounds]
    assert deep == [0, 0, 1, 1]


def test_without_idle_states_interrupts_are_the_wakeups(tmp_path):
    machine = Sleepers(tmp_path, states={})
    machine.interrupts(LOC=[0, 0, 0, 0], CAL=[0, 0, 0, 0], TLB=[0, 0, 0, 0])

    def happen():
        machine.run(10)
        machine.interrupts(LOC=[0, 300, 0, 0], CAL=[9, 100, 0, 0], TLB=[0, 80, 0, 0])

    sleep = measure(machine, happen, cpu=1)
    assert (sleep.wakeups, sleep.deep) == (40, None)


def test_table_of_interrupts_that_loses_a_column_while_it_is_read_gives_no_figure(tmp_path):
    machine = Sleepers(tmp_path, states={})
    machine.interrupts(LOC=[5, 5, 5, 5], CAL=[7, 7, 7])
    assert finish(SleepSensor(tmp_path).read(machine.cpus)) == {}


def test_reset_counter_gives_no_figure(tmp_path):
    machine = Sleepers(tmp_path)
    assert measure(machine, lambda: machine.run(10, C6=(-1, 0))) is None


def test_offline_cpu_is_left_out(tmp_path):
    machine = Sleepers(tmp_path)
    machine.cpus.remove(2)
    machine.run(1)
    assert list(finish(SleepSensor(tmp_path).read(range(4)))) == [0, 1, 3]


def test_this_machine_can_be_read():
    assert finish(SleepSensor(Path("/")).read(range(8192)))
