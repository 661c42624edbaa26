"""What replay and forecast both do to a trace before they use it."""

from __future__ import annotations

from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpenergyd.model.errors import InputError
from gpenergyd.model.text import printable

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from gpenergyd.model.trace import Trace

_LONG = 10  # rows: beside a series this long, one of a single row stands out
_SPARSE = 1.5  # a series whose step is this many of the trace's is sampled at times of its own

values_option = click.option(
    "--values",
    type=click.Choice(["idle", "busy"]),
    help="What the values measure, where the file leaves it open. Idle is turned into busy.",
)


def note(text: str) -> None:
    click.echo(f"note: {printable(text)}", err=True)


def left_out(trace: Trace, what: str, count: int, row: int, column: int, when: str = "") -> str:
    """A note on values that are not used. The first is found by its line, or else by `when`."""
    place = when if trace.lines is None else f" on line {trace.lines[row]}"
    first = f"{trace.values[row, column]:g} in {trace.names[column]!r}{place}"
    return f"{what} are left out: {count:,}, the first {first}"


def labelled(measure: str) -> str:
    from gpenergyd.formats.files import quoted

    return f"values with the title or label {quoted(measure)}"


def unclear(path: Path, what: str) -> InputError:
    return InputError(
        f"{path}: {what} may be idle time or, after a query such as 1 - rate(...), busy time. "
        "Say which with --values idle or --values busy"
    )


def own_rows(times: NDArray[np.float64], known: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """A series' rows: all, or only those with a value if the others are the times of other series."""
    import numpy as np

    sparse = known.sum() > 1 and np.median(np.diff(times[known])) >= _SPARSE * np.median(np.diff(times))
    return known if sparse else np.ones_like(known)


def _without_lone_rows(trace: Trace) -> Trace:
    """Where series are given as rows, a name that stands in one row alone is cut or damaged."""
    import numpy as np

    counts = np.isfinite(trace.values).sum(axis=0)
    if trace.lines is not None or trace.sizes or counts.max() < _LONG or not (lone := counts == 1).any():
        return trace
    names, first = tuple(compress(trace.names, ~lone)), trace.names[lone.argmax()]
    remark = f"series of only one row are left out: {lone.sum():,}, the first {first!r}"
    return replace(trace, names=names, values=trace.values[:, ~lone], notes=(*trace.notes, remark))


def load_trace(path: Path, values: str | None, full: float = 100) -> Trace:
    """The trace without stray values, and with idle turned into busy. The two add up to `full`."""
    import numpy as np

    from gpenergyd.formats.csv_trace import IDLE
    from gpenergyd.formats.damage import strays
    from gpenergyd.formats.trace import read_trace

    trace = read_trace(path)
    if trace.meaning == "busy":
        if values == "idle":
            raise InputError(f"{path} tells idle time from busy time itself; leave out --values")
        return trace
    # A series named cpu0 does not show that its column was named idle.
    idle = [measure for measure in trace.measures if trace.cpus and IDLE.search(measure)]
    if not values and (trace.meaning or idle):
        raise unclear(path, labelled(idle[0] if idle else "idle"))
    trace = _without_lone_rows(trace)
    # A machine at rest can be fully busy for a moment, so no percentage is a stray.
    stray = (trace.values < 0) | (trace.values > 100)
    for column in np.flatnonzero(stray.any(axis=0)):
        stray[:, column] &= strays(trace.values[:, column])
    if stray.any():
        remark = left_out(trace, "values far from all others", int(stray.sum()), *np.argwhere(stray)[0])
        trace = replace(trace, values=np.where(stray, np.nan, trace.values), notes=(*trace.notes, remark))
    return replace(trace, values=full - trace.values) if values == "idle" else trace
