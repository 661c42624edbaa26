"""The program that `gpenergyd -- COMMAND` starts, and ends with."""

import ctypes
import os
import signal
from collections.abc import Mapping
from contextlib import suppress

from gpenergyd.model.errors import CannotExecuteError

_PR_SET_CHILD_SUBREAPER = 36


class Command:
    def __init__(self, arguments: tuple[str, ...], environment: Mapping[str, str]) -> None:
        # Orphans come to us rather than to init, and so stay in the tree that we manage.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        try:
            # Python ignores these two signals, and a child would inherit that.
            self._pid = os.posix_spawnp(
                arguments[0], arguments, environment, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ)
            )
        except OSError as error:
            raise CannotExecuteError(arguments[0], error) from None
        self.exit_status: int | None = None
        """As a shell would give it, once the command has ended."""

    def forward(self, number: signal.Signals) -> None:
        # A terminal sends its signals to the command as well, and a second Ctrl-C often means more than one.
        from_terminal = number in (signal.SIGINT, signal.SIGQUIT) and _in_foreground()
        if self.exit_status is None and not from_terminal:
            os.kill(self._pid, number)

    def reap(self) -> None:
        """Collect the children that have ended."""
        while self.exit_status is None:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid == self._pid:
                code = os.waitstatus_to_exitcode(status)
                self.exit_status = code if code >= 0 else 128 - code
            elif not pid:
                return


def _in_foreground() -> bool:
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
