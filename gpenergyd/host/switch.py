"""Switches a setting on and off with an operator's commands, and ends on off however this process ends."""

import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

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
    # In a session of its own, Ctrl-C and a lost terminal cannot cut a command short.
    shell = subprocess.Popen(arguments, bufsize=0, stdin=pipe, stdout=pipe, start_new_session=True)
    try:
        # Nothing is switched on before it is known that it can be switched off.
        _run(shell, False)
        yield partial(_run, shell)
    finally:
        shell.communicate()
        if shell.returncode:
            raise UserError(f"--off ended with status {shell.returncode}. Check the setting by hand: {off}")


def _run(shell: subprocess.Popen[bytes], on: bool) -> None:
    assert shell.stdin and shell.stdout
    name = "on" if on else "off"
    with suppress(BrokenPipeError):
        shell.stdin.write(f"{name}\n".encode())
    if (status := shell.stdout.readline().decode().strip()) != "0":
        raise UserError(f"--{name} ended with status {status}" if status else "the trial's shell was ended")
