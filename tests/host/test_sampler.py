import numpy as np
import pytest

from gpenergyd.host.sensors.sampler import Clocks, Sampler
from tests.host.sysroot import Sysroot


class Counted(Sysroot):
    """Each CPU's row is user, nice, system, idle, iowait, irq, softirq, steal, guest."""

    clocks = Clocks(100.0, 100.0, 1e9)

    def count(self, rows):
        lines = (f"cpu{cpu} {' '.join(map(str, [*row, *[0] * 10][:10]))}\n" for cpu, row in rows.items())
        return self.write("proc/stat", f"cpu  9 9 9 9\n{''.join(lines)}intr 0 0\nctxt 1\nprocesses 7")

    def start(self):
        self.sampler = Sampler(self.root, None, lambda: self.clocks)
        return self

    def sample(self, cpus, passed=(1, 1, 1)):
        self.clocks = Clocks(*np.add(self.clocks, passed))
        return self.sampler.sample(cpus)


def test_sparse_cpus_are_keyed_by_number_and_offline_ones_are_missing(tmp_path):
    machine = Counted(tmp_path).count({0: [0], 2: [0], 5: [0]}).start()
    machine.count({0: [10, 5, 5, 70, 0, 5, 5], 5: [50, 0, 0, 25, 25]})
    np.testing.assert_allclose(machine.sample((0, 2, 5)).utilization, [0.3, np.nan, 0.5])


def test_guest_time_counts_once_and_steal_not_at_all(tmp_path):
    machine = Counted(tmp_path).count({0: [0]}).start().count({0: [40, 0, 0, 40, 0, 0, 0, 20, 30]})
    assert machine.sample((0,)).utilization.tolist() == [0.5]


def test_iowait_that_turns_into_idle_is_no_step_back(tmp_path):
    machine = Counted(tmp_path).count({0: [0, 0, 0, 0, 30]}).start().count({0: [50, 0, 0, 70, 10]})
    assert machine.sample((0,)).utilization.tolist() == [0.5]


@pytest.mark.parametrize("row", [[5, 0, 0, 600], [600, 0, 0, 5]])
def test_counter_that_steps_back_drops_that_sample_only(tmp_path, row):
    machine = Counted(tmp_path).count({0: [500, 0, 0, 500]}).start().count({0: row})
    assert machine.sample((0,)) is None
    machine.count({0: np.add(row, [25, 0, 0, 75])})
    assert machine.sample((0,)).utilization.tolist() == [0.25]


@pytest.mark.parametrize("passed", [(1, 3600, 3600), (1, 1, 3600), (1, 1, -3600)])
def test_suspend_or_clock_step_gives_no_sample(tmp_path, passed):
    machine = Counted(tmp_path).count({0: [0]}).start().count({0: [1, 0, 0, 99]})
    assert machine.sample((0,), passed) is None
    assert machine.sampler.slept == (passed[1] > 1)


def test_waiting_comes_from_schedstat_else_from_psi_else_is_unknown(tmp_path):
    def waiting(name, before, after):
        machine = (
            Counted(tmp_path / name.replace("/", "-")).count({0: [0], 1: [0]}).write(name, before).start()
        )
        machine.count({0: [100], 1: [100]}).write(name, after)
        return machine.sample((0, 1), (2, 2, 2)).waiting

    schedstat = "version 15\ncpu0 0 0 0 0 0 0 9 {} 9\ndomain0 3 1 2 3 4 5 6 7 8\ncpu1 0 0 0 0 0 0 9 {} 9"
    assert waiting("proc/schedstat", schedstat.format(0, 10**9), schedstat.format(10**9, 3 * 10**9)) == 1.5
    psi = "some avg10=0.00 avg60=0.00 avg300=0.00 total={}\nfull avg10=0.00 avg60=0.00 avg300=0.00 total=0"
    assert waiting("proc/pressure/cpu", psi.format(0), psi.format(500_000)) == 0.5
    assert waiting("proc/other", "", "") is None


def test_wakeups_are_the_turns_in_schedstat(tmp_path):
    schedstat = "version 15\ncpu0 0 0 0 0 0 0 9 0 {}\ncpu1 0 0 0 0 0 0 9 0 {}"
    machine = Counted(tmp_path).count({0: [0]}).write("proc/schedstat", schedstat.format(5, 5)).start()
    machine.count({0: [100]}).write("proc/schedstat", schedstat.format(105, 305))
    assert machine.sample((0,), (2, 2, 2)).wakeups == 200
