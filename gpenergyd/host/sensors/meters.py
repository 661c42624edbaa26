"""Measured power: from RAPL, from a hwmon sensor of the CPUs or the machine, or from a discharging battery.

A meter that cannot vouch for an interval answers None. A partial reading would look like a saving.
"""

import re
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

from gpenergyd.host.kernel.sysfs import list_folder, read_number, read_value

PATIENCE_SECONDS = 0.005
"""How long a tick waits for a sensor. One behind IPMI or an embedded controller can take far longer."""
_MAX_WATTS = 2000.0
"""More than any package draws: a counter that implies this was reset, and did not wrap."""
_MAX_MACHINE_WATTS = 20_000.0
"""More than any machine draws. Firmware that does not know answers 0xFFFFFFFF mW, or 4,294,967 W."""
_MAX_WINDOW_MS = 5000
"""A block of the experiment settles for this long. A sensor that averages over longer blurs the blocks."""
_RESCAN_SECONDS = 60.0
SUBSYSTEMS = frozenset({"powercap", "hwmon", "power_supply"})
"""Those in which a meter may appear."""

_HWMON_LABELS = {
    "amd_energy": r"Esocket\d+",
    "zenergy": r"Esocket\d+",
    "amd_hsmp_hwmon": r".*",
    "fam15h_power": r".*",
    "apm_xgene": r"CPU power",
    "smpro_hwmon": r"power\d+ (CORE|SoC)",
    "ibmpowernv": r"System",
    "macsmc_hwmon": r"Total System Power",
    # NVIDIA Grace has one for each rail of each socket; other servers have one, for the whole machine.
    "power_meter": r"Grace Power Socket \d+|(?!.* Power Socket \d).*",
}
"""The drivers that measure CPUs or the whole machine, best first, and their channels that do not overlap."""


class Meter(Protocol):
    name: str

    def watts(self, now: float) -> float | None:
        """The power since the last call, or None if it is not known. `now` is in seconds."""


@dataclass(frozen=True)
class Counter:
    """A file that counts microjoules."""

    path: Path
    wraps_at: int | None = None
    optional: bool = False
    """It may stand still, as the DRAM zone of a desktop CPU does."""


class EnergyMeter:
    """The sum of the counters that `find` names."""

    def __init__(self, name: str, find: Callable[[], dict[str, Counter]]) -> None:
        self.name = name
        self._find = find
        self._counters = find()
        self._rescan_at = 0.0
        self._time = 0.0
        self._readings: dict[str, int] = {}
        self._peak_watts = 0.0

    def watts(self, now: float) -> float | None:
        before, seconds = self._readings, now - self._time
        self._readings, self._time = self._read(now), now
        if not before or before.keys() != self._readings.keys() or seconds <= 0:
            return None
        parts = [self._part(zone, self._readings[zone] - before[zone], seconds) for zone in before]
        return None if None in parts else sum(filter(None, parts))

    def _read(self, now: float) -> dict[str, int]:
        """Every counter that was ever seen, or none."""
        if now >= self._rescan_at or not self._readings:
            # A RAPL zone vanishes with its package's last CPU, and may return under another number.
            found = self._find()
            if not found.keys() >= self._counters.keys():
                return {}
            self._counters, self._rescan_at = found, now + _RESCAN_SECONDS
        readings = {zone: read_number(counter.path) for zone, counter in self._counters.items()}
        known = {zone: reading for zone, reading in readings.items() if reading is not None}
        return known if len(known) == len(readings) else {}

    def _part(self, zone: str, microjoules: int, seconds: float) -> float | None:
        if wraps_at := self._counters[zone].wraps_at:
            if self._peak_watts * seconds * 1e6 > wraps_at:
                return None
            microjoules %= wraps_at
        watts = microjoules / 1e6 / seconds
        # A hypervisor may offer a counter that never moves.
        if not (0 < watts < _MAX_WATTS or (not watts and self._counters[zone].optional)):
            return None
        self._peak_watts = max(watts, self._peak_watts * 0.99)
        return watts


class PowerMeter:
    """A sensor that tells watts. It is read on a thread, and a slow answer counts for the next call."""

    def __init__(self, name: str, read: Callable[[], float | None]) -> None:
        self.name = name
        self._read = lambda: watts if (watts := read()) and watts < _MAX_MACHINE_WATTS else None
        self._reader = ThreadPoolExecutor(1, thread_name_prefix="meter")
        self._late: Future[float | None] | None = None

    def watts(self, now: float) -> float | None:
        late = self._late
        if late and not late.done():
            return None
        reading = self._reader.submit(self._read)
        self._late = reading if wait([reading], PATIENCE_SECONDS).not_done else None
        if self._late:
            return late.result() if late else None
        return reading.result()


def find_meter(root: Path) -> Meter | None:
    """The best meter that this user may read."""
    if (zones := rapl_zones(root)) and all(read_number(zone.path) is not None for zone in zones.values()):
        return EnergyMeter("RAPL", partial(rapl_zones, root))
    for driver in _HWMON_LABELS:
        if _hwmon_counters(root, driver):
            return EnergyMeter(f"hwmon {driver}", partial(_hwmon_counters, root, driver))
        if sensors := list(_hwmon_channels(root, driver, r"power\d+_(?:input|average)").values()):
            return PowerMeter(f"hwmon {driver}", partial(_sensor_watts, sensors))
    if batteries(root):
        return PowerMeter("battery", partial(_battery_watts, root))
    return None


def rapl_zones(root: Path) -> dict[str, Counter]:
    """The packages and their DRAM. Every other zone overlaps them, so psys serves only alone."""
    folder, zones = root / "sys/class/powercap", {}
    for path in (folder / name for name in list_folder(folder) if name.startswith("intel-rapl:")):
        name, energy = read_value(path / "name"), path / "energy_uj"
        if is_dram := name == "dram":
            name = f"{read_value(folder / path.name.rpartition(':')[0] / 'name')} dram"
        zones[name] = Counter(energy, read_number(path / "max_energy_range_uj"), optional=is_dram)
    packages = {name: zone for name, zone in zones.items() if name.startswith("package-")}
    return packages or {name: zone for name, zone in zones.items() if name == "psys"}


def _hwmon_counters(root: Path, driver: str) -> dict[str, Counter]:
    return {name: Counter(path) for name, path in _hwmon_channels(root, driver, r"energy\d+_input").items()}


def _hwmon_channels(root: Path, driver: str, files: str) -> dict[str, Path]:
    """One readable file for each of the driver's wanted channels."""
    channels = {}
    for folder in _hwmon_folders(root, driver):
        for name in filter(re.compile(files).fullmatch, list_folder(folder)):
            channel = f"{folder}/{name.partition('_')[0]}"
            label = read_value(f"{channel}_label") or read_value(f"{channel}_oem_info")
            window = read_number(f"{channel}_average_interval") if name.endswith("average") else None
            if max(window or 0, read_number(folder / "update_interval") or 0) > _MAX_WINDOW_MS:
                continue
            if re.fullmatch(_HWMON_LABELS[driver], label) and read_number(folder / name) is not None:
                channels[channel] = folder / name
    return channels


def _hwmon_folders(root: Path, driver: str) -> Iterator[Path]:
    for name in list_folder(root / "sys/class/hwmon"):
        # Older drivers, the ACPI power meter among them, keep their files with the device.
        for folder in (root / "sys/class/hwmon" / name, root / "sys/class/hwmon" / name / "device"):
            if read_value(folder / "name") == driver:
                yield folder


def _sensor_watts(sensors: list[Path]) -> float | None:
    microwatts = [read_number(sensor) or 0 for sensor in sensors]
    return sum(microwatts) / 1e6 if min(microwatts) > 0 else None


def _supplies(root: Path) -> list[Path]:
    """The machine's own power supplies: not those of a mouse or a headset."""
    folder = root / "sys/class/power_supply"
    return [folder / name for name in list_folder(folder) if read_value(folder / name / "scope") != "Device"]


def batteries(root: Path) -> list[Path]:
    return [supply for supply in _supplies(root) if read_value(supply / "type") == "Battery"]


def _battery_watts(root: Path) -> float | None:
    # On a weak charger a battery discharges too, but supplies only a part of the power.
    if any(read_number(supply / "online") for supply in set(_supplies(root)).difference(batteries(root))):
        return None
    draws = [_draw(battery) for battery in batteries(root) if read_value(battery / "status") == "Discharging"]
    return sum(draws) if draws and all(draws) else None


def _draw(battery: Path) -> float:
    """Watts, or 0 if unknown. Drivers disagree on the sign."""
    microwatts = read_number(battery / "power_now") or (
        (read_number(battery / "current_now") or 0) * (read_number(battery / "voltage_now") or 0) / 1e6
    )
    return abs(microwatts) / 1e6
