"""Switches a setting on and off with an operator's commands, and ends on off however this process ends."""

import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from tempfile import TemporaryFile
from typing import IO

from gpenergyd.model.errors import UserError

_SCRIPT = """
trap : HUP INT PIPE TERM
run() { /bin/sh -c "$1" </dev/null >/dev/null; }
while read -r wanted; do
    if [ "$wanted" = on ]; then run "$2"; else run "$1"; fi
    echo $?
done
run "$1"
"""
"""One shell runs every command in turn. Its input ends when we do, even by SIGKILL."""


@contextmanager
def command_switch(off: str, on: str) -> Iterator[Callable[[bool], None]]:
    """Yields a function that runs `on` or `off` and waits for it. Raises UserError if a command fails."""
    pipe, arguments = subprocess.PIPE, ["/bin/sh", "-c", _SCRIPT, "gpenergyctl", off, on]
    # In a session of its own and with a file to complain to, no command is cut short by a lost terminal.
    with TemporaryFile("a+b") as errors:
        shell = subprocess.Popen(arguments, 0, stdin=pipe, stdout=pipe, stderr=errors, start_new_session=True)
        try:
            # Nothing is switched on before it is known that it can be switched off.
            _run(shell, errors, False)
            yield partial(_run, shell, errors)
        finally:
            shell.communicate()
            if shell.returncode:
                raise UserError(f"{_failure('off', shell.returncode, errors)}. Check the setting by hand")


def _run(shell: subprocess.Popen[bytes], errors: IO[bytes], on: bool) -> None:
    assert shell.stdin and shell.stdout
    name = "on" if on else "off"
    errors.truncate(0)
    with suppress(BrokenPipeError):
        shell.stdin.write(f"{name}\n".encode())
    if (status := shell.stdout.readline().decode().strip()) != "0":
        raise UserError(_failure(name, status or "unknown", errors))


def _failure(name: str, status: object, errors: IO[bytes]) -> str:
    errors.seek(0)
    last_words = errors.read().decode(errors="replace").strip().splitlines()[-1:]
    return ": ".join([f"--{name} ended with status {status}", *last_words])
