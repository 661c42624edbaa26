"""Noticing that the CPUs no longer keep up with arriving packets."""

from collections.abc import Hashable
from pathlib import Path

from gpenergyd.host.kernel.sysfs import list_folder, read_number, read_value

_CALLS_BETWEEN_SCANS = 60
# Not rx_dropped, which also counts packets of protocols that nobody listens to.
_OVERRUNS = ("rx_missed_errors", "rx_fifo_errors")
_DROPPED_COLUMN, _CPU_COLUMN = 1, 12


class PacketDrops:
    """Watches the kernel's backlog queues and the receive rings of network cards."""

    def __init__(self, root: Path) -> None:
        self._backlogs = str(root / "proc/net/softnet_stat")
        self._interfaces = root / "sys/class/net"
        self._rings: list[str] = []
        self._calls = 0
        self._counts: dict[Hashable, int] = {}

    def rose(self) -> bool:
        """Whether any packet was dropped since the last call."""
        before, self._counts = self._counts, self._read()
        return any(count > before.get(key, count) for key, count in self._counts.items())

    def _read(self) -> dict[Hashable, int]:
        if self._calls % _CALLS_BETWEEN_SCANS == 0:
            links = [self._interfaces / name for name in list_folder(self._interfaces)]
            cards = [link for link in links if (link / "device").exists() and read_number(link / "carrier")]
            self._rings = [f"{card}/statistics/{name}" for card in cards for name in _OVERRUNS]
        self._calls += 1
        counts: dict[Hashable, int] = {
            ring: count for ring in self._rings if (count := read_number(ring)) is not None
        }
        rows = [line.split() for line in read_value(self._backlogs).splitlines()]
        for position, row in enumerate(rows):
            # Offline CPUs have no row, and before Linux 5.10 a row does not name its CPU.
            cpu = row[_CPU_COLUMN] if len(row) > _CPU_COLUMN else (position, len(rows))
            counts[cpu] = int(row[_DROPPED_COLUMN], 16)
        return counts
