import shutil
import threading

import pytest

from gpenergyd.host.sensors import meters
from gpenergyd.host.sensors.meters import PowerMeter, find_meter
from tests.host.sysroot import Sysroot, unpack_machine

RANGE = 262_143_328_850
POWERCAP = "sys/class/powercap"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.setattr(meters, "PATIENCE_SECONDS", 60)
    return Sysroot(tmp_path)


def zone(machine, folder, name, joules):
    energy = round(joules * 1e6) % RANGE
    machine.write_all(f"{POWERCAP}/{folder}", name=name, energy_uj=energy, max_energy_range_uj=RANGE)


def packages(machine, *joules):
    for number, energy in enumerate(joules):
        zone(machine, f"intel-rapl:{number}", f"package-{number}", energy)


def test_packages_add_up_and_overlapping_zones_do_not(machine):
    def spend(seconds):
        packages(machine, 30 * seconds, 20 * seconds)
        zone(machine, "intel-rapl:0:0", "core", 25 * seconds)
        zone(machine, "intel-rapl:2", "psys", 90 * seconds)
        zone(machine, "intel-rapl-mmio:0", "package-0", 31 * seconds)

    spend(1)
    meter = find_meter(machine.root)
    assert (meter.name, meter.watts(1)) == ("RAPL", None)
    spend(3)
    assert meter.watts(3) == pytest.approx(50)


@pytest.mark.parametrize("dram_watts", [0, 7])
def test_dram_is_outside_its_package_and_may_stand_still(machine, dram_watts):
    def spend(seconds):
        packages(machine, 30 * seconds, 20 * seconds)
        for package in "01":
            zone(machine, f"intel-rapl:{package}:0", "dram", dram_watts * seconds)

    spend(1)
    meter = find_meter(machine.root)
    meter.watts(1)
    spend(3)
    assert meter.watts(3) == pytest.approx(50 + 2 * dram_watts)


@pytest.mark.parametrize("window", ["power1_average_interval", "update_interval"])
def test_sensor_that_averages_over_longer_than_a_block_settles_is_not_used(machine, window):
    folder = "sys/class/hwmon/hwmon0/device"
    machine.write_all(folder, name="power_meter", power1_average=180_000_000, **{window: 300_000})
    assert find_meter(machine.root) is None
    machine.write_all(folder, **{window: 1000})
    assert find_meter(machine.root).watts(0) == 180


def test_firmwares_word_for_unknown_is_no_reading(machine):
    machine.write_all("sys/class/hwmon/hwmon0", name="power_meter", power1_average=0xFFFFFFFF * 1000)
    assert find_meter(machine.root).watts(0) is None


def test_joules_are_right_across_a_wrap(machine):
    packages(machine, RANGE / 1e6 - 10)
    meter = find_meter(machine.root)
    meter.watts(0)
    packages(machine, RANGE / 1e6 + 30)
    assert meter.watts(1) == pytest.approx(40)


@pytest.mark.parametrize(
    ("joules", "now"),
    [(3, 2), (1100, 2), (1100 + 100 * 3000, 3001)],
    ids=["reset", "stuck", "may have wrapped unseen"],
)
def test_interval_that_the_counter_cannot_vouch_for_is_unknown(machine, joules, now):
    packages(machine, 1000)
    meter = find_meter(machine.root)
    meter.watts(0)
    packages(machine, 1100)
    assert meter.watts(1) == pytest.approx(100)
    packages(machine, joules)
    assert meter.watts(now) is None
    packages(machine, joules + 80)
    assert meter.watts(now + 1) == pytest.approx(80)


def test_vanished_package_is_no_saving_and_counts_again_under_a_new_number(machine):
    packages(machine, 0, 0)
    meter = find_meter(machine.root)
    meter.watts(0)
    shutil.rmtree(machine.root / POWERCAP / "intel-rapl:1")
    for now in (1, 2, 100):
        packages(machine, 30 * now)
        assert meter.watts(now) is None
    readings = []
    for now in (101, 102):
        packages(machine, 30 * now)
        zone(machine, "intel-rapl:5", "package-1", 20 * now)
        readings.append(meter.watts(now))
    assert readings == [None, pytest.approx(50)]


def test_unreadable_rapl_gives_way_to_the_next_meter(machine):
    machine.write(f"{POWERCAP}/intel-rapl:0/name", "package-0")
    assert find_meter(machine.root) is None
    machine.write("sys/class/power_supply/BAT0/type", "Battery")
    assert find_meter(machine.root).name == "battery"


def test_recorded_rapl_tree_has_one_zone(data_dir, tmp_path):
    root = unpack_machine(data_dir, "fragments-powercap-interrupts", tmp_path)
    assert list(meters.rapl_zones(root)) == ["package-0"]


def test_a_gpu_is_no_meter_but_the_machines_own_sensor_is(machine):
    machine.write_all("sys/class/hwmon/hwmon0", name="amdgpu", power1_average=35_000_000)
    machine.write_all("sys/class/hwmon/hwmon1", name="i915", energy1_input=5)
    assert find_meter(machine.root) is None
    machine.write_all("sys/class/hwmon/hwmon2/device", name="power_meter", power1_average=180_000_000)
    assert find_meter(machine.root).watts(0) == 180


def test_overlapping_rails_count_once(machine):
    for number, rail in enumerate(["Module", "Grace", "CPU", "SysIO"]):
        files = {"power1_oem_info": f"{rail} Power Socket 0", "power1_average": (number + 1) * 10**7}
        machine.write_all(f"sys/class/hwmon/hwmon{number}/device", name="power_meter", **files)
    assert find_meter(machine.root).watts(0) == 20


def test_hwmon_energy_counts_sockets_and_not_their_cores(machine):
    folder = "sys/class/hwmon/hwmon0"
    machine.write_all(folder, name="amd_energy", energy1_label="Ecore000", energy2_label="Esocket0")
    machine.write_all(folder, energy1_input=0, energy2_input=0)
    meter = find_meter(machine.root)
    meter.watts(0)
    machine.write_all(folder, energy1_input=2 * 10**6, energy2_input=90 * 10**6)
    assert meter.watts(2) == 45


def test_batteries_count_only_while_they_alone_power_the_machine(machine):
    supplies = "sys/class/power_supply"
    machine.write_all(f"{supplies}/BAT0", type="Battery", status="Discharging", power_now=6_000_000)
    machine.write_all(f"{supplies}/BAT1", type="Battery", status="Discharging")
    machine.write_all(f"{supplies}/BAT1", current_now=-250_000, voltage_now=12_000_000)
    machine.write_all(f"{supplies}/mouse", type="Battery", scope="Device", status="Discharging", online=1)
    machine.write_all(f"{supplies}/AC", type="Mains", online=0)
    meter = find_meter(machine.root)
    assert meter.watts(0) == pytest.approx(9)
    machine.write(f"{supplies}/AC/online", 1)
    assert meter.watts(1) is None


def test_slow_sensor_does_not_hold_up_the_caller():
    answer = threading.Event()
    meter = PowerMeter("slow", lambda: answer.wait(60) and 7.0)
    assert [meter.watts(0), meter.watts(1)] == [None, None]
    answer.set()
    while (watts := meter.watts(2)) is None:
        pass
    assert watts == 7
