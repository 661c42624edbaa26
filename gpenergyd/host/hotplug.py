"""Takes CPUs offline and brings them back, one at a time, off the loop's thread."""

import errno
import logging
import math
import os
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from gpenergyd.host.kernel.sysfs import read_value, write_value
from gpenergyd.host.kernel.topology import CPU_FOLDER, read_cpus
from gpenergyd.host.ledger import Ledger, Offlined
from gpenergyd.model.cpus import CpuSet

_RETRY_ONLINE_SECONDS = 5.0
_RETRY_OFFLINE_SECONDS = 3600.0
_CAUSES = {errno.ENOSPC: "too few interrupt vectors", errno.EBUSY: "the kernel needs it"}

log = logging.getLogger(__name__)


def switch(root: Path, cpu: int, online: bool) -> str:
    """Block until a CPU is online or offline. Returns why it is not, or nothing."""
    try:
        write_value(root / CPU_FOLDER / f"cpu{cpu}/online", str(int(online)))
    except OSError as error:
        code = error.errno or errno.EIO
        if online and code == errno.EPERM and read_value(root / CPU_FOLDER / "smt/control").endswith("off"):
            return ""  # Someone has turned SMT off meanwhile, so this sibling is theirs to bring back.
        cause = _CAUSES.get(code, os.strerror(code))
        return f"cannot {'online' if online else 'offline'} CPU {cpu}: {cause} ({errno.errorcode[code]})"
    return ""


class Hotplug:
    def __init__(self, root: Path, ledger: Ledger) -> None:
        self._root = root
        self._ledger = ledger
        self._worker = ThreadPoolExecutor(1)
        self._running: tuple[int, bool, Future[str]] | None = None
        self._done = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._left_alone: dict[int, tuple[float, str]] = {}
        """CPUs not to be switched until a time, with the cause."""
        self.offlined: CpuSet = frozenset(entry.key for entry in ledger.entries(Offlined))
        """The CPUs that are offline on our account, or on their way down or up."""

    def fileno(self) -> int:
        """Readable when it is time to `collect`."""
        return self._done

    @property
    def switching(self) -> CpuSet:
        """The CPU that is on its way down or up, if any."""
        return frozenset(self._running[:1] if self._running else ())

    @property
    def troubles(self) -> dict[int, str]:
        return {cpu: cause for cpu, (_, cause) in self._left_alone.items()}

    def accept(self, online: CpuSet, now: float) -> None:
        """Leave alone, from now on, any CPU of ours that someone else brought online."""
        for cpu in (self.offlined & online) - self.switching:
            self._forget(cpu)
            self._leave_alone(cpu, math.inf, f"someone else brought CPU {cpu} online, so it stays online")
        self._left_alone = {cpu: held for cpu, held in self._left_alone.items() if held[0] > now}

    def start_online(self, cpus: CpuSet) -> None:
        # One that someone else has just brought online is left for `accept` to find.
        if cpus and (wanted := cpus - self._left_alone.keys() - read_cpus(self._root, "online")):
            self._start(min(wanted), True)

    def offlinable(self, cpus: CpuSet) -> CpuSet:
        return cpus - self.offlined - self._left_alone.keys()

    def start_offline(self, cpu: int) -> None:
        """Raises LedgerError."""
        # One that someone else has just taken offline is theirs to bring back.
        if cpu in read_cpus(self._root, "online"):
            self._ledger.record(Offlined(cpu))
            self.offlined |= {cpu}
            self._start(cpu, False)

    def collect(self, now: float) -> None:
        assert self._running
        os.eventfd_read(self._done)
        (cpu, online, future), self._running = self._running, None
        if failure := future.result():
            self._leave_alone(
                cpu, now + (_RETRY_ONLINE_SECONDS if online else _RETRY_OFFLINE_SECONDS), failure
            )
        if online != bool(failure):
            self._forget(cpu)

    def release(self) -> dict[int, str]:
        """Finish, and bring every CPU back. Returns the failures. The entries stay until `forget`."""
        self._worker.shutdown()
        os.close(self._done)
        return {cpu: failure for cpu in sorted(self.offlined) if (failure := switch(self._root, cpu, True))}

    def _start(self, cpu: int, online: bool) -> None:
        future = self._worker.submit(switch, self._root, cpu, online)
        self._running = cpu, online, future
        future.add_done_callback(lambda _: os.eventfd_write(self._done, 1))

    def _forget(self, cpu: int) -> None:
        self._ledger.forget(Offlined(cpu))
        self.offlined -= {cpu}

    def _leave_alone(self, cpu: int, until: float, cause: str) -> None:
        log.warning("%s", cause)
        self._left_alone[cpu] = until, cause
