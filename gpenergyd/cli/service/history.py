"""gpenergyctl history: what the daemon did, by hour or by day."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import reduce
from itertools import groupby
from pathlib import Path
from typing import Literal

import click

from gpenergyd.cli.conventions import json_option, print_json
from gpenergyd.cli.duration import DURATION
from gpenergyd.daemon.client import ask
from gpenergyd.daemon.protocol import Request
from gpenergyd.model.errors import InputError, NotRunningError
from gpenergyd.model.history import KEPT_DAYS, SLOT_SECONDS, Effects, History, Totals
from gpenergyd.model.savings import Interval, SavingsRecord
from gpenergyd.model.text import printable
from gpenergyd.store import RUNTIME_DIR, STATE_DIR

Unit = Literal["hour", "day"]
_HOURLY_SECONDS = 2 * 86400
"""Up to this, rows are hours: 48 of them fit a tall terminal."""
_JOULES_PER_KWH = 3.6e6


@dataclass(frozen=True)
class Period:
    """An hour, a day or their total. Where the daemon did not run, `seconds` is 0 and the shares are None."""

    start: datetime
    end: datetime
    seconds: float
    """For which the daemon ran."""
    observing_seconds: float
    paused_seconds: float
    parked_seconds: float
    """With at least one core parked or offline."""
    parked_share: float | None
    """Of all CPU time."""
    parked_deep_sleep: float | None
    active_deep_sleep: float | None
    bursts: int
    saved_kwh: Interval | None


@dataclass(frozen=True)
class Summary:
    by: Unit
    meter: str | None
    periods: Sequence[Period]
    total: Period | None
    """None if nothing is recorded."""


def summarize(stored: History, effects: Effects | None, start: float, now: float, by: Unit) -> list[Period]:
    """The local hours or days from the one that holds `start` until `now`, then their total.

    Those before the first record are left out; with no record until now, so is the total.
    """

    def name(slot: int) -> tuple[int, ...]:
        # The offset tells apart the two hours of one name when summer time ends.
        local = time.localtime(slot * SLOT_SECONDS)
        return local[:3] if by == "day" else (*local[:4], local.tm_gmtoff)

    def period(slots: Sequence[int]) -> Period:
        totals = reduce(Totals.plus, (stored.slots[each] for each in slots if each in stored.slots), Totals())
        return _period(totals, effects, slots[0] * SLOT_SECONDS, min(now, (slots[-1] + 1) * SLOT_SECONDS))

    last = int(now // SLOT_SECONDS)
    first = max(int(start // SLOT_SECONDS), min(stored.slots, default=last + 1))
    if first > last:
        return []
    while name(first - 1) == name(first):
        first -= 1
    slots = range(first, last + 1)
    return [*(period(list(group)) for _, group in groupby(slots, name)), period(slots)]


def _period(totals: Totals, effects: Effects | None, start: float, end: float) -> Period:
    def share(part: float, whole: float) -> float | None:
        return part / whole if whole else None

    joules = effects.joules(totals) if effects and totals.seconds else None
    return Period(
        start=datetime.fromtimestamp(int(start)).astimezone(),
        end=datetime.fromtimestamp(int(end)).astimezone(),
        seconds=round(totals.seconds, 1),
        observing_seconds=round(totals.observing_seconds, 1),
        paused_seconds=round(totals.paused_seconds, 1),
        parked_seconds=round(totals.parked_seconds, 1),
        parked_share=share(totals.parked_cpu_seconds, totals.cpu_seconds),
        parked_deep_sleep=share(totals.parked_deep, totals.parked_measured),
        active_deep_sleep=share(totals.active_deep, totals.active_measured),
        bursts=round(totals.bursts),
        saved_kwh=Interval(*(each / _JOULES_PER_KWH for each in joules)) if joules else None,
    )


def render(summary: Summary) -> str:
    if not (total := summary.total):
        return "There is no history yet. gpenergyd records one while it runs."
    form = "%a %Y-%m-%d" if summary.by == "day" else "%a %m-%d %H:%M"
    rows = [(f"{each.start:{form}}", each) for each in summary.periods] + [("total", total)]
    saved = total.saved_kwh
    unit, scale = ("kWh", 1) if saved and max(saved.high, -saved.low) >= 1 else ("Wh", 1000)
    table = [
        ["", "", "time", "CPUs", "parked:", "active:", "", *[f"{unit} saved"] * bool(saved)],
        [summary.by, "ran", "parked", "parked", "asleep", "asleep", "bursts", *["(95% range)"] * bool(saved)],
        *([name, *_cells(each, scale)] for name, each in rows),
    ]
    widths = [max(len(row[column]) for row in table if row[column:]) for column in range(len(table[0]))]
    remarks = ["", "", *(", ".join(_remarks(each)) for _, each in rows)]
    lines = [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:]), remark]).rstrip()
        for row, remark in zip(table, remarks, strict=True)
    ]
    return "\n".join([*lines, "", _source(summary.meter, saved)] if total.seconds else lines)


def _cells(period: Period, scale: float) -> Iterator[str]:
    if not period.seconds:
        return
    yield from map(_length, (period.seconds, period.parked_seconds))
    for share in (period.parked_share, period.parked_deep_sleep, period.active_deep_sleep):
        yield "-" if share is None else f"{share:.0%}"
    yield str(period.bursts)
    if saved := period.saved_kwh:
        yield f"{saved.mean * scale:z.2f} ({saved.low * scale:z.2f} to {saved.high * scale:z.2f})"


def _remarks(period: Period) -> Iterator[str]:
    if not period.seconds:
        yield "no record"
    for state, seconds in (("observing", period.observing_seconds), ("paused", period.paused_seconds)):
        if seconds:
            yield state if seconds >= period.seconds else f"{state} {_length(seconds)}"


def _length(seconds: float) -> str:
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m" if seconds >= 60 else f"{seconds:.0f}s"


def _source(meter: str | None, saved: Interval | None) -> str:
    if saved and meter:
        cost = " It is negative: parking cost energy." * (saved.high < 0)
        return f"Energy saved is the time parked times the watts measured by {printable(meter)}.{cost}"
    if meter:
        return "No energy saved is shown: none has been measured yet. See: gpenergyctl savings"
    return "No energy saved is shown: there is no meter to measure it."


def _fetch(runtime_dir: Path, state_dir: Path | None) -> tuple[History, SavingsRecord]:
    from gpenergyd.daemon.history import history_file
    from gpenergyd.daemon.savings import savings_file

    if not state_dir:
        try:
            stored = ask(runtime_dir, Request("history"), History)
            return stored, ask(runtime_dir, Request("savings"), SavingsRecord)
        except NotRunningError:
            state_dir = STATE_DIR if runtime_dir == RUNTIME_DIR else runtime_dir
    return history_file(state_dir).read() or History(), savings_file(state_dir).read() or SavingsRecord()


@click.command()
@click.option(
    "--since",
    type=DURATION,
    default="7d",
    show_default=True,
    metavar="DURATION",
    help=f"How far back to look, up to {KEPT_DAYS}d.",
)
@click.option(
    "--by", type=click.Choice(["hour", "day"]), help="What a row covers.  [default: hour, up to --since 2d]"
)
@click.option(
    "--state-dir",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help=f"Read the history stored there.  [default: ask the daemon, or else {STATE_DIR}]",
)
@json_option
@click.pass_obj
def history(runtime_dir: Path, since: float, by: Unit | None, state_dir: Path | None, as_json: bool) -> None:
    """Show time parked, sleep, bursts and energy saved, by day or hour.

    Each row tells how long the daemon ran, how long any core was parked, the share of all CPU time that was
    parked, and how much of their time parked and active CPUs spent in deep sleep. Times are local.
    """
    from gpenergyd.daemon.history import measured_effects

    if since > KEPT_DAYS * 86400:
        raise InputError(f"--since: the history keeps {KEPT_DAYS} days, so ask for {KEPT_DAYS}d at most")
    stored, savings = _fetch(runtime_dir, state_dir)
    now, by = time.time(), by or ("hour" if since <= _HOURLY_SECONDS else "day")
    periods = summarize(stored, measured_effects(savings), now - since, now, by)
    summary = Summary(by, savings.meter, periods[:-1], periods[-1] if periods else None)
    print_json(summary) if as_json else click.echo(render(summary))
