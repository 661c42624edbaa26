"""gpenergyd: manage the whole machine or one command's processes, or restore what a killed daemon left."""

import logging
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import click

from gpenergyd.cli.conventions import require_extra, run, set_option
from gpenergyd.config import DEFAULT_FILE, Config, config_files, load_config
from gpenergyd.daemon import systemd
from gpenergyd.daemon.command import Command, run_command
from gpenergyd.daemon.runtime import LEDGER_NAME, LOCK_NAME, restore_machine
from gpenergyd.model.errors import InputError, NotPermittedError
from gpenergyd.store import RUNTIME_DIR

log = logging.getLogger(__name__)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--config",
    "file",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help=f"The settings, with drop-ins in conf.d beside them.  [default: {DEFAULT_FILE}]",
)
@set_option
@click.option(
    "--runtime-dir",
    type=click.Path(path_type=Path, file_okay=False, readable=False),
    metavar="DIR",
    help=f"The folder of the socket and the ledger.  [default: {RUNTIME_DIR}; for COMMAND, a temporary one]",
)
@click.option("--dry-run", is_flag=True, help="Decide and report, but change nothing. Needs no root.")
@click.option(
    "--restore", is_flag=True, help="Undo what the ledger of a daemon that was killed holds, and exit."
)
@click.version_option(package_name="gpenergyd")
@click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="[-- COMMAND...]")
def gpenergyd(
    file: Path | None,
    assignments: tuple[str, ...],
    runtime_dir: Path | None,
    dry_run: bool,
    restore: bool,
    command: tuple[str, ...],
) -> None:
    """Save energy by putting idle CPU cores to sleep.

    It manages the whole machine, as root. Given a COMMAND, it runs that as nice would, and manages its
    process tree alone for as long as it runs, without root, hotplug or interrupts.
    """
    if restore and (command or dry_run):
        raise click.UsageError("--restore goes with neither --dry-run nor a COMMAND.")
    # BLAS and OpenMP threads spin after each call. They read this as numpy is imported.
    os.environ.update(dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1"))
    as_service = systemd.wants_notification() and not (command or restore)
    if as_service:
        require_extra("systemd", "systemd", "Running as a service")
    systemd.start_logging(as_service)
    if restore:
        return _restore(runtime_dir or RUNTIME_DIR)

    if (command or dry_run) and not file:
        # The metrics port and folder in the installed settings belong to the running service.
        assignments = ("metrics.port=0", "metrics.textfile_dir=", *assignments)
    if dry_run:
        assignments = (*assignments, "migrator.mode=observe")

    def settings() -> Config:
        return load_config(config_files(file), assignments)

    config = settings()
    if os.geteuid() and not (command or dry_run):
        raise NotPermittedError(
            "managing the whole machine needs root. Try: sudo systemctl start gpenergyd, "
            "or without root: gpenergyd --dry-run, or gpenergyd -- COMMAND"
        )
    if runtime_dir and runtime_dir.exists() and not os.access(runtime_dir, os.W_OK):
        raise NotPermittedError(f"cannot write in {runtime_dir}: choose another --runtime-dir")
    manage = partial(_manage, config, settings, runtime_dir, dry_run, as_service)
    return run_command(command, manage) if command else manage(None)


def _manage(
    config: Config,
    settings: Callable[[], Config],
    runtime_dir: Path | None,
    dry_run: bool,
    as_service: bool,
    command: Command | None,
) -> None:
    from gpenergyd.daemon.launch import Launch, run_beside, run_machine

    with ExitStack() as stack:
        if runtime_dir is None and (command or os.geteuid()):
            runtime_dir = Path(tempfile.mkdtemp(prefix="gpenergyd-"))
            stack.callback(_remove_unless_needed, runtime_dir)
            log.info("to watch it: gpenergyctl --runtime-dir %s top", runtime_dir)
        launch = Launch(config, settings, (runtime_dir or RUNTIME_DIR).absolute(), dry_run, as_service)
        return run_beside(launch, command) if command else run_machine(launch)


def _remove_unless_needed(runtime_dir: Path) -> None:
    if (runtime_dir / LEDGER_NAME).exists():
        log.warning("to try again: gpenergyd --restore --runtime-dir %s", runtime_dir)
    else:
        shutil.rmtree(runtime_dir, ignore_errors=True)


def _restore(runtime_dir: Path) -> None:
    if not (runtime_dir / LEDGER_NAME).exists():
        # Every daemon leaves its lock behind. The default folder is right even if none has run yet.
        if (runtime_dir / LOCK_NAME).exists() or runtime_dir.resolve() == RUNTIME_DIR.resolve():
            return
        raise InputError(f"{runtime_dir} is no daemon's runtime folder: it has neither a ledger nor a lock")
    restore_machine(runtime_dir)
    log.info("gave back what the ledger held")


def main() -> None:
    run(gpenergyd)
