"""gpenergyctl config and reload."""

import time
from pathlib import Path

import click

from gpenergyd.cli.conventions import json_option, print_json
from gpenergyd.config import Config, config_files, load_config, to_toml
from gpenergyd.daemon.client import ask, fetch_status
from gpenergyd.daemon.protocol import Request
from gpenergyd.model.errors import NotRunningError
from gpenergyd.model.status import Status
from gpenergyd.model.text import printable

_OUTLET_SECONDS = 5.0
"""The longest that `reload` waits for a thread to write the metrics file, whose disk may have stalled."""


@click.command()
@json_option
@click.pass_obj
def reload(runtime_dir: Path, as_json: bool) -> None:
    """Have the daemon read its settings again. If they are bad, the old ones stay."""
    status = ask(runtime_dir, Request("reload"), Status)
    deadline = time.monotonic() + _OUTLET_SECONDS
    while status.metrics_down is None and time.monotonic() < deadline:
        time.sleep(_OUTLET_SECONDS / 100)
        status = fetch_status(runtime_dir)
    down = ("the metrics file is not written yet",) if status.metrics_down is None else status.metrics_down
    lines = [f"Reloaded, but {printable(each)}." for each in down] or ["Reloaded."]
    print_json(status) if as_json else click.echo("\n".join(lines))


@click.group()
def config() -> None:
    """Check or show the settings."""


@config.command()
@click.argument("file", required=False, type=click.Path(path_type=Path))
@json_option
def check(file: Path | None, as_json: bool) -> None:
    """Check FILE, or the installed settings, with the drop-ins in conf.d beside it.

    What [protect] or [pack] names and this machine lacks just now is a warning, and the status stays 0.
    """
    # Imported here, so that `reload` and `config show` answer at once.
    from gpenergyd.host.doctor.unmatched import check_machine

    files = config_files(file)
    settings, names = load_config(files), [printable(str(path)) for path in files]
    warnings = check_machine(Path("/"), settings)
    if as_json:
        print_json({"valid": True, "files": names, "warnings": warnings, "settings": settings})
        return
    click.echo(f"{', '.join(names)}: valid" if files else "There is no settings file, so the defaults apply.")
    for warning in warnings:
        click.echo(f"warning: {warning}")


@config.command()
@json_option
@click.pass_obj
def show(runtime_dir: Path, as_json: bool) -> None:
    """Print the running daemon's settings or, if there is none, the installed ones, and who set each."""
    try:
        settings, source = ask(runtime_dir, Request("config"), Config), "In force in the running daemon."
    except NotRunningError:
        settings, source = (
            load_config(config_files(None)),
            "gpenergyd is not running. It would start with these.",
        )
    print_json(settings) if as_json else click.echo(f"# {source}\n\n{to_toml(settings)}", nl=False)
