"""gpenergyctl pause, resume and hold: asking for the whole machine."""

from pathlib import Path

import click

from gpenergyd.cli.conventions import json_option, print_json
from gpenergyd.cli.duration import DURATION
from gpenergyd.daemon.client import ask
from gpenergyd.daemon.command import become
from gpenergyd.daemon.protocol import Request
from gpenergyd.model.errors import NotRunningError
from gpenergyd.model.status import Status


@click.command()
@click.option("--for", "seconds", type=DURATION, help="Resume by itself after this: 90s, 45m, 1h30m, 2d.")
@json_option
@click.pass_obj
def pause(runtime_dir: Path, seconds: float | None, as_json: bool) -> None:
    """Give the whole machine back until resumed, across restarts too."""
    status = ask(runtime_dir, Request("pause", seconds), Status)
    print_json(status) if as_json else click.echo(status.reason)


@click.command()
@json_option
@click.pass_obj
def resume(runtime_dir: Path, as_json: bool) -> None:
    """End a pause."""
    status = ask(runtime_dir, Request("resume"), Status)
    print_json(status) if as_json else click.echo(f"Resumed. {status.reason}")


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND...")
@click.pass_obj
def hold(runtime_dir: Path, command: tuple[str, ...]) -> None:
    """Run COMMAND with the whole machine, from before it starts until it ends."""
    try:
        ask(runtime_dir, Request("hold"), Status)
    except NotRunningError:
        click.echo("gpenergyctl: gpenergyd is not running, so there is nothing to hold back", err=True)
    # This process becomes the command, so the hold lasts exactly as long as the command does.
    become(command, {})
