"""gpenergyctl. Each subcommand's module is imported only when it is used, so that `status` starts quickly."""

from importlib import import_module
from pathlib import Path

import click

from gpenergyd.cli.conventions import run
from gpenergyd.store import RUNTIME_DIR

_MODULES = {
    "status": "service.status",
    "top": "top",
    "why": "service.why",
    "history": "service.history",
    "pause": "service.pause",
    "resume": "service.pause",
    "hold": "service.pause",
    "reload": "service.config",
    "config": "service.config",
    "doctor": "service.doctor",
    "trial": "service.trial",
    "savings": "service.savings",
    "record": "analysis.record",
    "replay": "analysis.replay",
    "forecast": "analysis.forecast",
    "regress": "analysis.regress",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = getattr(import_module(f"gpenergyd.cli.{_MODULES[cmd_name]}"), cmd_name)
        return command


@click.group(cls=_LazyGroup)
@click.option(
    "--runtime-dir",
    type=click.Path(path_type=Path),
    metavar="DIR",
    default=RUNTIME_DIR,
    show_default=True,
    envvar="GPENERGYD_RUNTIME_DIR",
    help="Where the daemon keeps its control socket.",
)
@click.version_option(package_name="gpenergyd")
@click.pass_context
def gpenergyctl(context: click.Context, runtime_dir: Path) -> None:
    """Watch and steer gpenergyd, and try it on recorded load."""
    context.obj = runtime_dir


def main() -> None:
    run(gpenergyctl)
