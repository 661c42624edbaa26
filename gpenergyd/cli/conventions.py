"""What every command does alike: shared options, JSON, colour, errors and exit statuses."""

from __future__ import annotations

import io
import os
import sys
from importlib.util import find_spec
from typing import TYPE_CHECKING

import click
import msgspec

from gpenergyd.model.errors import MissingExtraError, UserError, as_user_error
from gpenergyd.model.text import printable

if TYPE_CHECKING:
    from rich.console import Console

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
set_option = click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="KEY=VALUE",
    help="Override a setting, such as migrator.max_blocking=0.05. May be repeated.",
)


def print_json(value: object) -> None:
    """Print dataclasses, structs and plain values. NaN becomes null."""
    click.echo(msgspec.json.format(msgspec.json.encode(value)))


def console(*, stderr: bool = False) -> Console:
    """A terminal that honours NO_COLOR and pipes, and reads no markup into the text that it is given."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def require_extra(extra: str, module: str, purpose: str) -> None:
    """Fail before any work is done if an optional dependency is missing."""
    if find_spec(module) is None:
        raise MissingExtraError(
            f"{purpose} needs the {extra} extra. In gpenergyd's source folder, run: "
            f"{sys.executable} -m pip install '.[{extra}]'"
        )


def run(command: click.Command) -> None:
    """Run a program. A user's mistake ends in one message and its exit status, not in a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        color = False if os.environ.get("NO_COLOR") else None
        options = ["-h", "--help"]
        sys.exit(
            command.main(
                prog_name=command.name, standalone_mode=False, help_option_names=options, color=color
            )
        )
    except (UserError, OSError) as error:
        failure = as_user_error(error)
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        # Python now dies by SIGINT, without which a shell would go on with its script after Ctrl-C.
        sys.excepthook = lambda *_: None
        raise KeyboardInterrupt from None
    click.echo(f"{command.name}: {printable(str(failure))}", err=True)
    sys.exit(failure.exit_status)
