"""Noticing that the CPUs no longer keep up with arriving packets."""

from collections import defaultdict, deque
from collections.abc import Hashable
from pathlib import Path
from statistics import median

from gpenergyd.host.kernel.sysfs import list_folder, read_number, read_value

_CALLS_BETWEEN_SCANS = 60
_OVERRUNS = ("rx_missed_errors", "rx_fifo_errors")
_MIXED = "rx_dropped"
"""Overruns in some drivers, such as ice; and everywhere, packets of protocols that nobody listens to."""
_USUAL_CALLS = 15
_LEAP = 4.0
_TRICKLE = 32.0
"""Packets a second. Chatter stays under `_LEAP` times its usual rate plus this; a full ring loses more."""
_DROPPED_COLUMN, _CPU_COLUMN = 1, 12


class PacketDrops:
    """Watches the kernel's backlog queues and the receive rings of network cards."""

    def __init__(self, root: Path) -> None:
        self._backlogs = str(root / "proc/net/softnet_stat")
        self._interfaces = root / "sys/class/net"
        self._rings: list[str] = []
        self._mixed: list[str] = []
        self._rates: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_USUAL_CALLS))
        self._calls, self._time = 0, 0.0
        self._counts: dict[Hashable, int] = {}

    def rose(self, now: float) -> bool:
        """Whether any packet was dropped for want of a CPU since the last call."""
        before, self._counts = self._counts, self._read()
        seconds, self._time = now - self._time, now
        rises = {key: count - before[key] for key, count in self._counts.items() if key in before}
        leaps = [self._leapt(key, rises.pop(key) / seconds) for key in self._mixed if key in rises]
        return any(leaps) or any(rise > 0 for rise in rises.values())

    def _leapt(self, counter: str, rate: float) -> bool:
        usual = self._rates[counter]
        leapt = bool(usual) and rate > _TRICKLE and rate > _LEAP * median(usual) + _TRICKLE
        usual.append(max(rate, 0.0))
        return leapt

    def _read(self) -> dict[Hashable, int]:
        if self._calls % _CALLS_BETWEEN_SCANS == 0:
            links = [self._interfaces / name for name in list_folder(self._interfaces)]
            cards = [link for link in links if (link / "device").exists() and read_number(link / "carrier")]
            self._rings = [f"{card}/statistics/{name}" for card in cards for name in _OVERRUNS]
            self._mixed = [f"{card}/statistics/{_MIXED}" for card in cards]
        self._calls += 1
        counts: dict[Hashable, int] = {
            ring: count for ring in self._rings + self._mixed if (count := read_number(ring)) is not None
        }
        rows = [line.split() for line in read_value(self._backlogs).splitlines()]
        for position, row in enumerate(rows):
            # Offline CPUs have no row, and before Linux 5.10 a row does not name its CPU.
            cpu = row[_CPU_COLUMN] if len(row) > _CPU_COLUMN else (position, len(rows))
            counts[cpu] = int(row[_DROPPED_COLUMN], 16)
        return counts
