"""gpenergyctl status. It loads neither numpy nor rich, so that it answers at once."""

import shutil
from pathlib import Path

import click

from gpenergyd.cli.conventions import json_option, print_json
from gpenergyd.cli.states import COLOURS, by_core, core_sleep, demand_line, headline, sleep_columns
from gpenergyd.daemon.client import fetch_status
from gpenergyd.model.cpus import format_cpus
from gpenergyd.model.status import CpuStatus, Status
from gpenergyd.model.text import printable

_ROWS_BEFORE_COLUMNS = 16  # so that the table and the lines above it fit a terminal of 24 lines
_GUTTER = " " * 4


def _row(core: list[CpuStatus], width: int) -> str:
    """One core's row, in which its CPUs' loads are averaged and their wake-ups added."""
    state = core[0].state
    load, forecast, sd = (
        sum(values) / len(core)
        for values in zip(*((c.utilization, c.forecast, c.forecast_sd) for c in core), strict=True)
    )
    numbers = (
        f"{'-':>4}  {'-':>4}{'':5} {'-':>6} {'-':>4}"
        if state == "offline"
        else f"{load:4.0%}  {forecast:4.0%} {f'±{sd:.0%}':<4} {sleep_columns(*core_sleep(core))}"
    )
    name = format_cpus(cpu.cpu for cpu in core)
    return f"{name:<{width}}  {click.style(f'{state:<7}', COLOURS[state])}  {numbers}"


def render(status: Status, screen_width: int) -> str:
    cores = by_core(status.actual_cpus)
    width = max(len("CPUs"), *(len(format_cpus(cpu.cpu for cpu in core)) for core in cores))
    header = f"{'CPUs':<{width}}  {'state':<7}  load  {'forecast':<9} wake/s deep"
    fitting = max(1, (screen_width + len(_GUTTER)) // (len(header) + len(_GUTTER)))
    columns = min(fitting, -(-len(cores) // _ROWS_BEFORE_COLUMNS))
    height = -(-len(cores) // columns)
    rows = [_row(core, width) for core in cores]
    table = [[header] * columns, *(rows[start::height] for start in range(height))]
    lines = [
        f"gpenergyd: {headline(status)}",
        *map(printable, (status.reason, *status.notes)),
        demand_line(status),
        "",
    ]
    return "\n".join([*lines, *(_GUTTER.join(cells).rstrip() for cells in table)])


@click.command()
@json_option
@click.pass_obj
def status(runtime_dir: Path, as_json: bool) -> None:
    """Show each core's state, load, forecast and sleep, and why.

    wake/s is the core's measured wake-ups a second, and deep the share of the time that it spent in deep idle
    states ("-" where the kernel has none). Where parked cores do not sleep, notes name who wakes them.

    While the daemon only observes, "spare" marks the active cores that it would park.
    """
    current = fetch_status(runtime_dir)
    print_json(current) if as_json else click.echo(render(current, shutil.get_terminal_size().columns))
