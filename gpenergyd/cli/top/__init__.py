"""gpenergyctl top: the daemon's status, live."""

from __future__ import annotations

import os
import select
import signal
import sys
import termios
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpenergyd.cli.conventions import console, json_option, print_json
from gpenergyd.daemon.client import fetch_status
from gpenergyd.model.errors import UserError

if TYPE_CHECKING:
    from rich.console import Console

    from gpenergyd.model.status import Status

_RESIZE_SECONDS = 0.25  # between checks of the terminal's size, so that a resize seems immediate
_PIPED_HEIGHT = 60  # lines, for output that has no height of its own: about a page


@click.command()
@click.option(
    "--interval",
    type=click.FloatRange(0.1, 3600),
    default=1.0,
    show_default=True,
    metavar="SECONDS",
    help="Time between updates.",
)
@json_option
@click.pass_obj
def top(runtime_dir: Path, interval: float, as_json: bool) -> None:
    """Watch each core's load and sleep, the forecast and the latest decisions. q quits.

    Into a pipe, or with --json, it prints once.
    """
    status = fetch_status(runtime_dir, history=True)
    if as_json:
        print_json(status)
        return
    from gpenergyd.cli.top.screen import draw

    terminal = console()
    if terminal.is_dumb_terminal or not sys.stdout.isatty():
        terminal.print(draw(status, terminal.width, _PIPED_HEIGHT))
        return
    # SIGTERM then raises an exception, so that the terminal is restored on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), _full_screen(terminal):
        _watch(terminal, runtime_dir, status, interval)


def _watch(terminal: Console, runtime_dir: Path, status: Status, interval: float) -> None:
    from rich.control import Control
    from rich.screen import Screen

    from gpenergyd.cli.top.screen import draw

    stale_reason = ""
    while True:
        due, drawn = time.monotonic() + interval, None
        while drawn is None or time.monotonic() < due:
            if terminal.size != drawn:
                drawn = terminal.size
                frame = draw(status, *drawn, stale_reason=stale_reason, keys="q quits")
                terminal.print(Control.home(), Screen(frame), end="")
            if _quit_within(min(_RESIZE_SECONDS, max(0, due - time.monotonic()))):
                return
        try:
            status, stale_reason = fetch_status(runtime_dir, history=True), ""
        except UserError as error:
            stale_reason = str(error)


@contextmanager
def _full_screen(terminal: Console) -> Iterator[None]:
    """The alternate screen, with keys arriving at once and unechoed. Ctrl-Z gives the terminal back too."""
    saved = termios.tcgetattr(sys.stdin) if sys.stdin.isatty() else None

    def set_full_screen(on: bool) -> None:
        # A terminal that has hung up needs no restoring.
        with suppress(termios.error, OSError):
            if saved and on:
                tty.setcbreak(sys.stdin, termios.TCSANOW)
            elif saved:
                termios.tcsetattr(sys.stdin, termios.TCSANOW, saved)
            terminal.set_alt_screen(on)
            terminal.show_cursor(not on)

    def suspend(*_: object) -> None:
        set_full_screen(False)
        signal.raise_signal(signal.SIGSTOP)
        set_full_screen(True)

    signal.signal(signal.SIGTSTP, suspend)
    try:
        set_full_screen(True)
        yield
    finally:
        set_full_screen(False)


def _quit_within(seconds: float) -> bool:
    keyboards = [sys.stdin] if sys.stdin.isatty() else []
    if not select.select(keyboards, [], [], seconds)[0]:
        return False
    keys = os.read(sys.stdin.fileno(), 64)
    return not keys or b"q" in keys.lower()
