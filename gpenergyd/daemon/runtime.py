"""The runtime folder: the lock that refuses a second daemon, and the ledger beside it."""

import fcntl
import os
import select
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpenergyd.host.kernel.procfs import Procfs
from gpenergyd.host.ledger import DryRunLedger, Ledger
from gpenergyd.model.errors import NotGivenBackError, UserError

ROOT = Path("/")
LEDGER_NAME, LOCK_NAME = "ledger", "lock"
_LEAVING_SECONDS = 30
"""A daemon whose command has ended takes milliseconds to leave. After this long, it is stuck."""


class AlreadyRunningError(UserError):
    pass


@contextmanager
def locked(runtime_dir: Path, command: int | None = None) -> Iterator[None]:
    """The kernel drops the lock with the process, however that ends.

    A daemon outlives its `command` by a moment. The file names that process, so that the next one waits.
    """
    runtime_dir.mkdir(mode=0o755, parents=True, exist_ok=True)
    # Only its owner can open it, or anyone could keep the daemon from starting.
    lock = os.open(runtime_dir / LOCK_NAME, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        deadline = time.monotonic() + _LEAVING_SECONDS
        while not _take(lock):
            if not _command_ended(lock) or time.monotonic() > deadline:
                raise AlreadyRunningError(
                    f"another gpenergyd is already running. "
                    f"See: gpenergyctl --runtime-dir {runtime_dir} status"
                )
            time.sleep(0.01)
        with suppress(OSError):  # A full disk must not stand in the way of a restore.
            os.ftruncate(lock, os.write(lock, b"%d" % command if command else b""))
        yield
    finally:
        os.close(lock)


def _take(lock: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _command_ended(lock: int) -> bool:
    try:
        with open(os.pidfd_open(int(os.pread(lock, 9, 0))), "rb", buffering=0) as process:
            return bool(select.select([process], [], [], 0)[0])
    except (ValueError, OSError) as error:
        return isinstance(error, ProcessLookupError)


def open_ledger(runtime_dir: Path, dry_run: bool = False) -> Ledger:
    return (DryRunLedger if dry_run else Ledger)(runtime_dir / LEDGER_NAME, Procfs().boot_id())


def restore_machine(runtime_dir: Path) -> None:
    """Undo what the ledger of a daemon that was killed holds."""
    from gpenergyd.host.restore import restore  # It loads NumPy, which a clean stop need not wait for.

    with locked(runtime_dir):
        if problems := restore(ROOT, Procfs(), open_ledger(runtime_dir)):
            raise NotGivenBackError(problems)
