"""The runtime folder: the lock that refuses a second daemon, and the ledger beside it."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpenergyd.host.kernel.procfs import Procfs
from gpenergyd.host.ledger import DryRunLedger, Ledger
from gpenergyd.model.errors import UserError

ROOT = Path("/")
LEDGER_NAME = "ledger"


class AlreadyRunningError(UserError):
    pass


@contextmanager
def locked(runtime_dir: Path) -> Iterator[None]:
    """The kernel drops the lock with the process, however that ends."""
    runtime_dir.mkdir(mode=0o755, parents=True, exist_ok=True)
    # Only its owner can open it, or anyone could keep the daemon from starting.
    lock = os.open(runtime_dir / "lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise AlreadyRunningError(
                f"another gpenergyd is already running. See: gpenergyctl --runtime-dir {runtime_dir} status"
            ) from None
        yield
    finally:
        os.close(lock)


def open_ledger(runtime_dir: Path, dry_run: bool = False) -> Ledger:
    return (DryRunLedger if dry_run else Ledger)(runtime_dir / LEDGER_NAME, Procfs().boot_id())
