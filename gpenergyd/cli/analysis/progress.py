"""Progress on standard error: a bar on a terminal, or a line now and then in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from gpenergyd.cli.conventions import console

_QUIET_SECONDS = 1.0  # before anything is shown: a shorter wait needs no explaining
_LOG_SECONDS = 3.0  # between lines in a log: enough to show life without filling it


@contextmanager
def progress(doing: str, unit: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a callback that takes how many `unit` are done and their total. A short run shows nothing."""
    from rich.progress import Progress

    terminal, due = console(stderr=True), time.monotonic() + _QUIET_SECONDS
    bar = Progress(console=terminal, transient=True, disable=not terminal.is_interactive)
    task = bar.add_task(doing)

    def show(done: int, total: int) -> None:
        nonlocal due
        bar.update(task, completed=done, total=total)
        if time.monotonic() >= due and done < total:
            due = time.monotonic() + _LOG_SECONDS
            if bar.disable:
                click.echo(f"{doing}: {done:,} of {total:,} {unit} ({done / total:.0%})", err=True)
            else:
                bar.start()

    try:
        yield show
    finally:
        if not bar.disable:
            bar.stop()
