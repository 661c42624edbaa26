"""Runs a COMMAND as `nice` does: the process that the caller started becomes it.

So its signals, job control and exit status are its own. The daemon that manages it is a process apart,
neither its parent nor its child, in a session of its own.
"""

import ctypes
import logging
import os
import signal
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO, NoReturn

from gpenergyd.model.errors import CannotExecuteError, UserError, as_user_error

DAEMON_VARIABLE = "GPENERGYD_PID"

log = logging.getLogger(__name__)


class Command:
    """The command as its daemon sees it. Until `start`, its process waits."""

    def __init__(self, pid: int, pidfd: int, pipe: BinaryIO) -> None:
        self.pid, self.pidfd, self._pipe = pid, pidfd, pipe

    @property
    def waits(self) -> bool:
        return not self._pipe.closed

    def start(self, runtime_dir: Path) -> None:
        self._tell(0, f"{os.getpid()} {runtime_dir}")

    def refuse(self, error: UserError) -> None:
        self._tell(error.exit_status, str(error))

    def _tell(self, exit_status: int, text: str) -> None:
        with suppress(BrokenPipeError), self._pipe:  # A signal may have ended it already.
            self._pipe.write(bytes([exit_status]) + os.fsencode(text))


def run_command(arguments: tuple[str, ...], manage: Callable[[Command], None]) -> None:
    """Become the command once `manage`, which runs in the daemon's process, starts it. Only that returns."""
    _stop_catching_interrupts()
    # These fill any standard descriptor that the caller closed, so that no other lands there.
    *_, null = (os.open(os.devnull, os.O_RDWR) for _ in range(3))
    pid, pidfd, (reader, writer) = os.getpid(), os.pidfd_open(os.getpid()), os.pipe()
    if not _fork_apart():
        _close_inherited(null, keep=(pidfd, writer))
        _manage(arguments[0], Command(pid, pidfd, os.fdopen(writer, "wb")), manage)
        return
    os.close(writer)
    with open(reader, "rb") as pipe:
        answer = pipe.read() or b"\1the daemon ended before the command could start"
    exit_status, text = answer[0], os.fsdecode(answer[1:])
    if exit_status:
        error = UserError(text)
        error.exit_status = exit_status
        raise error
    daemon, runtime_dir = text.split(" ", 1)
    become(arguments, {DAEMON_VARIABLE: daemon, "GPENERGYD_RUNTIME_DIR": runtime_dir})


def become(arguments: tuple[str, ...], variables: Mapping[str, str]) -> NoReturn:
    """Execute a program in this process, with the caller's environment and these variables."""
    _stop_catching_interrupts()
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    # Not os.environ, to which Python adds LC_CTYPE in the C locale.
    inherited = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")[:-1]
    environment = [entry for entry in inherited if entry.partition("=")[0] not in variables]
    environment += [f"{name}={value}" for name, value in variables.items()]
    argv, envp = (
        (ctypes.c_char_p * (len(words) + 1))(*map(os.fsencode, words)) for words in (arguments, environment)
    )
    # Unlike Python's, the C library's gives a script without `#!` to the shell.
    ctypes.CDLL(None, use_errno=True).execvpe(argv[0], argv, envp)
    raise CannotExecuteError(arguments[0], ctypes.get_errno())


def _stop_catching_interrupts() -> None:
    """Python's handler only takes a note, which `exec` would lose."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)


def _fork_apart() -> bool:
    """Make a process that is in no job and no child of this one. Returns False in that process."""
    if go_between := os.fork():
        with suppress(ChildProcessError):  # The caller ignores SIGCHLD.
            os.waitpid(go_between, 0)
        signal.sigtimedwait([signal.SIGCHLD], 0)  # If the caller blocks it, it would be left pending.
        return True
    os.setsid()
    if os.fork():
        os._exit(0)
    return False


def _close_inherited(null: int, keep: tuple[int, ...]) -> None:
    """All but standard error, or a pipe or a lock that the command closes would stay open."""
    os.dup2(null, 0)
    os.dup2(null, 1)
    for below, above in pairwise([2, *sorted(keep), os.sysconf("SC_OPEN_MAX")]):
        os.closerange(below + 1, above)


def _manage(program: str, command: Command, manage: Callable[[Command], None]) -> None:
    try:
        manage(command)
    except (UserError, OSError) as error:
        if command.waits:
            command.refuse(as_user_error(error))
        else:
            log.error("stopped managing %s: %s", program, error, exc_info=isinstance(error, OSError))
