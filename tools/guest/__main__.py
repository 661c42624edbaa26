"""A guest that stays up between commands, for trying things by hand: python -m tools.guest --help"""

import sys
from pathlib import Path

import click

from tools.guest import parts
from tools.guest.qemu import KERNELS, Guest, Hardware


@click.group()
@click.option(
    "--folder",
    type=click.Path(path_type=Path, resolve_path=True),
    envvar="GPENERGYD_GUEST",
    default=parts.CACHE / "live",
    help="Where the guest keeps its socket and console log.",
)
@click.pass_context
def main(context: click.Context, folder: Path) -> None:
    """Run the service on a real kernel, in QEMU."""
    context.obj = Guest(folder)


@main.command()
@click.option("--kernel", type=click.Choice(KERNELS), default=KERNELS[0], show_default=True)
@click.option("--cores", default=Hardware.cores, show_default=True, help="Of two threads each.")
@click.option("--dilation", default=Hardware.dilation, show_default=True, help="Real seconds a guest second.")
@click.pass_obj
def up(guest: Guest, kernel: str, cores: int, dilation: int) -> None:
    """Boot afresh and run `make install` there. The checkout is at /mnt/source."""
    guest.halt()
    guest.boot(Hardware(kernel, cores, dilation))
    click.echo(guest.install())


@main.command()
@click.option("--sync", is_flag=True, help="First copy the checkout's code and unit over the installed ones.")
@click.option("--timeout", default=600.0, show_default=True, help="Seconds.")
@click.argument("script")
@click.pass_obj
def run(guest: Guest, sync: bool, timeout: float, script: str) -> None:
    """Run SCRIPT as root, in sh -e."""
    if not (guest.folder / "qemu.pid").exists():
        raise click.ClickException("No guest is up. Run: python -m tools.guest up")
    if sync:
        guest.sync()
    result = guest.attempt(script, timeout)
    sys.stdout.write(result.out)
    sys.stderr.write(result.err)
    sys.exit(result.status)


@main.command()
@click.pass_obj
def down(guest: Guest) -> None:
    """End the guest. Nothing that was written in it is kept."""
    guest.halt()


if __name__ == "__main__":
    main()
