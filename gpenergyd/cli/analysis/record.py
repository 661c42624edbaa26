"""gpenergyctl record: this machine's load, as a trace."""

from __future__ import annotations

import math
import shlex
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpenergyd.cli.conventions import json_option, print_json
from gpenergyd.cli.duration import DURATION
from gpenergyd.model.errors import InputError, UserError
from gpenergyd.model.text import printable

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_MIN_INTERVAL = 0.05
"""The shortest interval, in seconds. The kernel counts CPU time in hundredths, so this is five counts."""


def samples(
    root: Path, cpus: Sequence[int], interval: float, seconds: float
) -> Iterator[tuple[float, NDArray[np.float64]]]:
    """The Unix time and each CPU's utilization. Times rise even if the clock is set back meanwhile."""
    import numpy as np

    from gpenergyd.host.sensors.counters import Counters, utilization

    counters = Counters(root)
    before, start = counters.read(), time.monotonic()
    booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    # After a stall, ticks are skipped: catching up would record intervals too short to mean anything.
    while (due := interval * (round((time.monotonic() - start) / interval) + 1)) <= seconds + 1e-9:
        time.sleep(max(0, start + due - time.monotonic()))
        after = counters.read()
        if (shares := utilization(before, after, cpus)) is not None:
            yield booted + time.clock_gettime(time.CLOCK_BOOTTIME), np.array(shares)
        before = after


@click.command()
@click.argument("path", metavar="FILE", type=click.Path(path_type=Path))
@click.option("--for", "seconds", type=DURATION, help="Stop after this long, such as 90s, 30m or 24h.")
@click.option("--count", type=click.IntRange(1), metavar="N", help="Stop after this many rows.")
@click.option("--interval", type=DURATION, default="1s", show_default=True, help="The time between rows.")
@json_option
def record(path: Path, seconds: float | None, count: int | None, interval: float, as_json: bool) -> None:
    """Record this machine's load as a CSV trace, for replay.

    It runs until Ctrl-C unless --for or --count is given, needs neither root nor the daemon, and never
    replaces a file.
    """
    from gpenergyd.formats.recording import Recording
    from gpenergyd.host.kernel.topology import read_cpus

    if not _MIN_INTERVAL <= interval <= (seconds or math.inf):
        raise InputError(f"--interval must be at least {_MIN_INTERVAL} s, and no longer than --for")
    root = Path("/")
    # A CPU that is offline now gets a column too, since it may come back.
    cpus = tuple(sorted(read_cpus(root, "present") | read_cpus(root, "online")))
    # A closed terminal needs no handler: every row is written as it is taken.
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, signal.default_int_handler)
    with Recording(path, cpus) as recording, suppress(KeyboardInterrupt):
        click.echo(f"Recording {len(cpus)} CPUs every {interval:g} s. Ctrl-C stops.", err=True)
        for wall_time, shares in samples(root, cpus, interval, seconds or math.inf):
            recording.append(wall_time, shares)
            if recording.rows in (count, recording.max_rows):
                break
    if not recording.rows:
        raise UserError("stopped before the first row, so nothing was written")
    if recording.rows == recording.max_rows:
        click.echo("Stopped at the size limit of a trace. A longer --interval covers more time.", err=True)
    if as_json:
        print_json(
            {"file": printable(str(path)), "rows": recording.rows, "cpus": len(cpus), "interval": interval}
        )
    else:
        click.echo(
            printable(f"Rows written: {recording.rows:,}. Next: gpenergyctl replay {shlex.quote(str(path))}")
        )
