"""Switches parking on and off for a trial: through the running daemon, or else through one of its own."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from gpenergyd.config import Config, config_files, load_config
from gpenergyd.daemon.client import ask, fetch_status
from gpenergyd.daemon.launch import Launch, run_machine
from gpenergyd.daemon.launchers import LAUNCHERS_NAME
from gpenergyd.daemon.protocol import Request
from gpenergyd.daemon.runtime import restore_machine
from gpenergyd.model.errors import NotPermittedError, NotRunningError, UserError
from gpenergyd.model.status import Status
from gpenergyd.store import RUNTIME_DIR, STATE_DIR

_OWN_SETTINGS = "migrator.mode=observe", "metrics.port=0", "metrics.textfile_dir="
_NICE = -10
"""As in the service's unit."""


class ParkingSwitch:
    def __init__(self, runtime_dir: Path) -> None:
        self._runtime_dir = runtime_dir
        self.parked: list[int] = []
        """The CPUs that were parked each time it was switched on."""

    def __call__(self, on: bool) -> None:
        status = ask(self._runtime_dir, Request("trial", parks=on), Status)
        if status.mode != "managing":
            raise UserError(f"parking cannot be tried. {status.reason}")
        if on:
            self.parked.append(sum(cpu.state != "active" for cpu in status.cpus))


@contextmanager
def parking_switch(runtime_dir: Path) -> Iterator[ParkingSwitch]:
    """Either daemon ends the trial by itself if this process dies."""
    with ExitStack() as stack:
        try:
            fetch_status(runtime_dir)
        except NotRunningError:
            if runtime_dir != RUNTIME_DIR:
                raise
            stack.enter_context(_own_daemon())
        try:
            yield ParkingSwitch(runtime_dir)
        finally:
            with suppress(NotRunningError):
                ask(runtime_dir, Request("trial"), Status)


@contextmanager
def _own_daemon() -> Iterator[None]:
    """It has the installed settings, and keeps nothing that it learns."""
    if os.geteuid():
        raise NotPermittedError("a trial of parking needs root. Try: sudo gpenergyctl trial")
    config = load_config(config_files(None), _OWN_SETTINGS)
    daemon = get_context("fork").Process(target=_run, args=(config, os.getpid()))
    daemon.start()
    try:
        # By its first tick it knows what else runs here.
        while not _has_ticked():
            if not daemon.is_alive():
                raise UserError("the trial's daemon did not start")
            time.sleep(0.2)
        yield
    finally:
        daemon.terminate()
        daemon.join()
        if daemon.exitcode:
            restore_machine(RUNTIME_DIR)


def _run(config: Config, owner: int) -> None:
    os.setsid()  # Or Ctrl-Z would stop it with cores parked.
    os.setpriority(os.PRIO_PROCESS, 0, _NICE)
    with TemporaryDirectory(prefix="gpenergyd-") as folder:
        with suppress(FileNotFoundError):
            shutil.copy(STATE_DIR / LAUNCHERS_NAME, folder)
        run_machine(Launch(config, lambda: config, RUNTIME_DIR, False, state_dir=Path(folder), owner=owner))


def _has_ticked() -> bool:
    with suppress(NotRunningError):
        return fetch_status(RUNTIME_DIR).ticks > 0
    return False
