"""Noticing that the CPUs no longer keep up with arriving packets."""

from collections import defaultdict, deque
from collections.abc import Hashable
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil

from gpenergyd.host.kernel.procfs import psutil_at
from gpenergyd.host.kernel.sysfs import list_folder, read_number, read_value

_USUAL_CALLS = 15
_LEAP = 4.0
_TRICKLE = 32.0
"""Packets a second. Chatter stays under `_LEAP` times its usual rate plus this; a full ring loses more."""
_DROPPED_COLUMN, _CPU_COLUMN = 1, 12


class PacketDrops:
    """Watches the kernel's backlog queues and the receive rings of network cards.

    A card's drops are its ring's overruns, which drivers report as rx_missed_errors or as rx_dropped. They
    also hold packets of protocols that nobody listens to, so only a leap above their usual rate counts.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        self._rates: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_USUAL_CALLS))
        self._time = 0.0
        self._overruns: dict[Hashable, int] = {}
        self._drops: dict[str, int] = {}
        self.find_cards()

    def find_cards(self) -> None:
        """Virtual interfaces have no device, and no ring."""
        folder = self._root / "sys/class/net"
        self._cards = {name for name in list_folder(folder) if (folder / name / "device").exists()}

    def rose(self, now: float) -> bool:
        """Whether any packet was dropped for want of a CPU since the last call."""
        overruns, drops, seconds = self._overruns, self._drops, now - self._time
        self._overruns, self._drops, self._time = (
            self._read_backlogs() | self._read_overruns(),
            self._read_drops(),
            now,
        )
        leaps = [
            self._leapt(card, (self._drops[card] - drops[card]) / seconds)
            for card in self._drops.keys() & drops
        ]
        return any(leaps) or any(count > overruns.get(key, count) for key, count in self._overruns.items())

    def _leapt(self, card: str, rate: float) -> bool:
        usual = self._rates[card]
        leapt = bool(usual) and rate > _TRICKLE and rate > _LEAP * median(usual) + _TRICKLE
        usual.append(max(rate, 0.0))
        return leapt

    def _read_drops(self) -> dict[str, int]:
        with psutil_at(self._root), suppress(FileNotFoundError):
            counters = psutil.net_io_counters(pernic=True, nowrap=False) if self._cards else {}
            return {card: counters[card].dropin for card in self._cards & counters.keys()}
        return {}

    def _read_overruns(self) -> dict[Hashable, int]:
        """Some drivers count overruns apart, where psutil does not look."""
        files = (f"{self._root}/sys/class/net/{card}/statistics/rx_fifo_errors" for card in self._cards)
        return {file: count for file in files if (count := read_number(file)) is not None}

    def _read_backlogs(self) -> dict[Hashable, int]:
        rows = [line.split() for line in read_value(f"{self._root}/proc/net/softnet_stat").splitlines()]
        # Offline CPUs have no row, and before Linux 5.10 a row does not name its CPU.
        return {
            row[_CPU_COLUMN] if len(row) > _CPU_COLUMN else (position, len(rows)): int(
                row[_DROPPED_COLUMN], 16
            )
            for position, row in enumerate(rows)
        }
