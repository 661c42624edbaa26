"""gpenergyctl why. Like status, it loads neither numpy nor rich."""

import shutil
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

import click

from gpenergyd.cli.conventions import json_option, print_json
from gpenergyd.daemon.client import ask
from gpenergyd.daemon.protocol import Request
from gpenergyd.model.cpus import format_cpus
from gpenergyd.model.errors import InputError
from gpenergyd.model.text import printable
from gpenergyd.model.why import Row, Unit, Why

_COLOURS = {"packed": "green", "wide": "yellow"}
_HEADINGS = "state   load  wake/s  on parked  delay ms  "
_OBSERVING_HEADINGS = "would be  load  wake/s  delay ms  "
_MAX_NAME_WIDTH = 32
"""A longer name, such as a container's, gets a line to itself."""
_MIN_REASON_WIDTH = 30
"""With less room than this beside the figures, reasons go below them."""
_MAX_INTERRUPTS = 5
"""The interrupts that are listed. A machine may have hundreds, and the first few do the waking."""
_KERNEL_NAME_LENGTH = 15
"""The kernel cuts a process's name to this many characters."""
_UNLIMITED = 10_000
"""A width at which no line wraps."""


def select(report: Why, name: str) -> Why:
    """Only the units that `name` means. Raises InputError if there are none."""

    def is_meant(unit: Unit) -> bool:
        names = {unit.name, unit.name.removesuffix(".service"), *(each.name for each in unit.processes)}
        return not names.isdisjoint((name, name[:_KERNEL_NAME_LENGTH])) or any(
            fnmatchcase(each, name) for each in names
        )

    if units := tuple(filter(is_meant, report.units)):
        return replace(report, units=units)
    raise InputError(f'no unit or program that gpenergyd manages matches "{name}". See: gpenergyctl why')


def render(report: Why, screen_width: int, *, processes: bool) -> str:
    rows: list[tuple[str, Row]] = []
    for unit in report.units:
        rows.append((printable(unit.name), unit))
        if processes:
            rows += [(f"  {each.pid} {printable(each.name)}", each) for each in unit.processes]
    heading, observing = "unit or program", report.mode == "observing"
    headings = _OBSERVING_HEADINGS if observing else _HEADINGS
    width = max([len(heading), *(len(name) for name, _ in rows if len(name) <= _MAX_NAME_WIDTH)])
    beside = screen_width - width - 2 - len(headings) >= _MIN_REASON_WIDTH
    lines = [*textwrap.wrap(_situation(report), screen_width), ""]
    lines.append(click.style(f"{heading:<{width}}  {headings}{'because' * beside}".rstrip(), bold=True))
    for name, row in rows:
        lines += _row(name, row, width, screen_width, beside, observing)
    for unit in report.units:
        lines += _advice(unit, screen_width, observing)
    if report.interrupts and not processes:
        lines += ["", "Interrupts on parked CPUs, a second:"]
        lines += [
            f"{each.parked_wakeups:7.0f}  {printable(each.irq):>4}  {printable(each.name)}"
            for each in report.interrupts[:_MAX_INTERRUPTS]
        ]
    return "\n".join(lines)


def _situation(report: Why) -> str:
    if report.parked:
        parked = f"CPU{'s' * (len(report.parked) > 1)} {format_cpus(report.parked)}"
        state = f'Parked: {parked}. What is "packed" is re-pinned to the others; what is "wide" is not.'
    else:
        cause = {"managing": "No CPU is parked", "observing": "gpenergyd only observes"}
        state = (
            f"{cause.get(report.mode, f'gpenergyd is {report.mode}')}, so nothing is re-pinned now: "
            '"packed" tells what would be.'
        )
    return f"{state} Measured over {report.seconds:.1f} s."


def _row(name: str, row: Row, width: int, screen_width: int, beside: bool, observing: bool) -> Iterator[str]:
    if len(name) > width:
        yield name
        name = ""
    delay = f"{row.delay_ms:.2f}" if row.wakeups else "-"
    state = click.style(f"{row.state:<6}", _COLOURS[row.state])
    load = f"{row.cpu:5.2f} {row.wakeups:7.0f}"
    load = f"  {load}" if observing else f"{load} {row.parked_wakeups:10.0f}"
    figures = f"{name:<{width}}  {state} {load} {delay:>9}"
    indent = len(click.unstyle(figures)) + 2 if beside else 4
    reason = textwrap.wrap(printable(row.reason), max(1, screen_width - indent))
    yield f"{figures}  {reason.pop(0)}" if beside else figures
    yield from (" " * indent + click.style(line, dim=not beside) for line in reason)


def _advice(unit: Unit, screen_width: int, observing: bool) -> list[str]:
    if not unit.advice:
        return []
    cores = "the cores that would be parked" if observing else "parked cores"
    sentence = printable(f"To keep {unit.name} off {cores}: {unit.advice}{':' if unit.fix else '.'}")
    fix = [f"    {printable(line)}" for line in unit.fix.split("\n")] if unit.fix else []
    return ["", *textwrap.wrap(sentence, screen_width, break_long_words=False, break_on_hyphens=False), *fix]


@click.command()
@click.argument("name", required=False)
@json_option
@click.pass_obj
def why(runtime_dir: Path, name: str | None, as_json: bool) -> None:
    """Show who is re-pinned, who is not and why, and who wakes parked cores.

    Each unit, or program outside any, is measured for a second or two: its load in CPUs, its wake-ups a
    second, those of them on parked CPUs, and its mean wait for a CPU. One that can keep parked cores awake
    comes with the line that would fix it.

    NAME picks units and lists their processes too. It is a unit's name, with or without ".service", a
    process's name, or a glob of either.
    """
    report = ask(runtime_dir, Request("why"), Why)
    if name is not None:
        report = select(report, name)
    # In a pipe each row stays on one line, for grep.
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else _UNLIMITED
    print_json(report) if as_json else click.echo(render(report, width, processes=name is not None))
