"""Asking irqbalance to keep interrupts off the parked CPUs, since it would undo any mask that we wrote.

Its socket takes one command a connection. `setup` answers `SLEEP seconds ... BANNED mask`, and
`settings cpus LIST` replaces the banned CPUs, unanswered. A new ban takes effect, and shows in `setup`,
only at its next round, up to SLEEP seconds later. A restart forgets it. The list NULL brings back the ban of
its own configuration. The mask that it shows includes the CPUs that it bans for being too hot.
"""

import errno
import math
import os
import re
import socket
import struct
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gpenergyd.host.kernel.sysfs import list_folder, parse_mask, read_value
from gpenergyd.host.ledger import Ledger, Steered
from gpenergyd.model.cpus import NO_CPUS, CpuSet, format_cpus

PATIENCE_SECONDS = 0.02
"""How long a tick waits for an answer. A later one is picked up by a later tick."""

_FOLDER = "run/irqbalance"
_SOCKET = re.compile(r"irqbalance\d+\.sock")
_MAX_LIST_BYTES = 480
"""It reads 500 bytes of a command."""
_ROUNDS_BETWEEN_BANS = 3
"""Each ban costs it a round in which it places nothing."""


@dataclass(frozen=True)
class _Setup:
    round_seconds: int
    banned: CpuSet


def _send(path: Path, command: str) -> socket.socket:
    """Deliver a command without waiting. Raises OSError."""
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.setblocking(False)
        connection.connect(str(path))
        credentials = struct.pack("iII", os.getpid(), os.geteuid(), os.getegid())
        connection.sendmsg([command.encode()], [(socket.SOL_SOCKET, socket.SCM_CREDENTIALS, credentials)])
    except OSError:
        connection.close()
        raise
    return connection


def live_sockets(root: Path) -> set[str]:
    """The name of each running irqbalance's socket."""
    names = filter(_SOCKET.fullmatch, list_folder(root / _FOLDER))
    return {name for name in names if _is_bound(root / _FOLDER / name)}


def _is_bound(path: Path) -> bool:
    """Whether a process still holds the socket. A connection of the wrong type tells, without waking it."""
    # Under doctor's --sysroot the path may be too long for a socket.
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe, suppress(OSError):
        return probe.connect_ex(str(path)) == errno.EPROTOTYPE
    return False


def _ban(path: Path, cpus: CpuSet) -> None:
    # Some releases leave the list unterminated, and all end it at a space.
    _send(path, f"settings cpus {format_cpus(cpus) or 'NULL'} ").close()


def _fitted(original: CpuSet, parked: CpuSet) -> CpuSet:
    """Its own ban, with as many of the parked CPUs as one command can name."""
    extra = sorted(parked - original)
    while extra and len(format_cpus(original.union(extra))) > _MAX_LIST_BYTES:
        del extra[: max(1, len(extra) // 8)]
    return original.union(extra)


class Irqbalance:
    """The running irqbalance, if any. Ledger keys are its socket's name, which holds its process id."""

    def __init__(self, root: Path, ledger: Ledger) -> None:
        self._root = root
        self._folder = root / _FOLDER
        self._ledger = ledger
        self._name = ""
        self._question: socket.socket | None = None
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._parked = NO_CPUS
        self._settled_at: float | None = None
        self._widen_at = -math.inf
        self._overruled = False

    def find(self) -> bool:
        """Whether it runs. The ban of one that has ended is forgotten."""
        live = live_sockets(self._root)
        if self._name not in live and (self._name or live):
            self._name = max(live, default="")
            self._hang_up()
            self._start_afresh()
        self._ledger.forget(*(entry for entry in self._entries() if entry.key not in live))
        return bool(self._name)

    def ban(self, parked: CpuSet, now: float) -> None:
        """Work towards a ban on `parked`; call it each tick. Raises LedgerError."""
        if now < self._widen_at:
            parked &= self._parked
        if parked == self._parked or self._overruled or now < (self._settled_at or now):
            return
        try:
            if setup := self._ask(self._name):
                self._apply(setup, parked, now)
        except OSError:
            # Its queue is full, or it has just ended: the next tick asks again.
            self._hang_up()

    def _apply(self, setup: _Setup, parked: CpuSet, now: float) -> None:
        entry = self._ledger.get(Steered, self._name)
        if entry is None and setup.banned and self._settled_at is None:
            # This may be a ban of ours whose lifting does not show yet. Taken for its own, it would stay.
            self._settled_at = now + setup.round_seconds + 2
            return
        entry = entry or Steered(self._name, setup.banned, ())
        if not self._is_ours(entry, setup.banned):
            self._overruled = True
            self._ledger.forget(entry)
            return
        wanted = _fitted(entry.original, parked)
        if wanted != entry.original:
            # Any ban since the one that shows may yet show.
            since = entry.applied.index(setup.banned) if setup.banned in entry.applied else 0
            pending = tuple(mask for mask in entry.applied[since:] if mask != wanted)
            self._ledger.record(Steered(entry.key, entry.original, (*pending, wanted)))
            _ban(self._folder / self._name, wanted)
        elif entry.applied:
            self._lift(entry)
            self._ledger.forget(entry)
            self._settled_at = None
        self._parked, self._widen_at = parked, now + _ROUNDS_BETWEEN_BANS * setup.round_seconds

    def release(self) -> list[str]:
        """Give it its own ban back, unless someone has set another. Returns what could not be undone."""
        failures = []
        for entry in self._entries():
            try:
                setup = self._ask(entry.key)
                if setup is None or self._is_ours(entry, setup.banned):
                    self._lift(entry)
            except (ConnectionRefusedError, FileNotFoundError):
                pass
            except OSError as error:
                failures.append(f"cannot lift irqbalance's ban on parked CPUs: {error.strerror}")
                continue
            self._ledger.forget(entry)
        self._parked, self._settled_at = NO_CPUS, None
        return failures

    @cached_property
    def _has_thermal_bans(self) -> bool:
        """Whether it may. They come only from processors with Intel's Hardware Feedback Interface."""
        flags = re.search(r"^(?:flags|Features)\s*:(.*)", read_value(self._root / "proc/cpuinfo"), re.M)
        return not flags or "hfi" in flags[1].split()

    def _is_ours(self, entry: Steered, shown: CpuSet) -> bool:
        # What it shows changes only at a round, and every round after a ban of ours includes that ban.
        return shown in (entry.original, *entry.applied) or (
            any(ours <= shown for ours in entry.applied) and self._has_thermal_bans
        )

    def _lift(self, entry: Steered) -> None:
        # Sent back as a list, a thermal ban would stay for good.
        _ban(self._folder / entry.key, NO_CPUS if self._has_thermal_bans else entry.original)

    def _entries(self) -> list[Steered]:
        return [entry for entry in self._ledger.entries(Steered) if _SOCKET.fullmatch(entry.key)]

    def _ask(self, name: str) -> _Setup | None:
        """Its settings, or None if it has not told yet."""
        # An unanswered question stays open: answering into a closed socket would kill it with SIGPIPE.
        self._question = self._question or _send(self._folder / name, "setup")
        self._question.settimeout(PATIENCE_SECONDS)
        try:
            answer = self._question.recv(1 << 20)
        except TimeoutError:
            return None
        except ConnectionResetError:
            answer = b""
        self._hang_up()
        setup = re.fullmatch(rb"SLEEP (\d+) .*BANNED ([0-9a-f,]+)\s*", answer, re.DOTALL)
        return _Setup(int(setup[1]), parse_mask(setup[2].decode())) if setup else None

    def _hang_up(self) -> None:
        if self._question:
            self._question.close()
        self._question = None
