"""The --plot option that commands share: checking its path, styling the figure and writing it safely."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpenergyd.cli.conventions import require_extra
from gpenergyd.formats.output import check_outputs, write_output
from gpenergyd.model.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMATS = (".png", ".svg", ".pdf")

plot_option = click.option(
    "--plot",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help=f"Draw the result in FILE ({', '.join(FORMATS)}).",
)


def check_plot(path: Path | None, *inputs: Path) -> None:
    """Fail before any work is done if the plot, where one is asked for, could not be written."""
    if path is None:
        return
    require_extra("plot", "matplotlib", "--plot")
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"--plot {path}: the name must end in one of {', '.join(FORMATS)}")
    check_outputs([path], inputs)


@contextmanager
def figure(path: Path, width: float, height: float) -> Iterator[Figure]:
    """A figure, sized in inches, that replaces `path` once the block has drawn it without an error."""
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(), warnings.catch_warnings():
        # With parse_math, a column named "$x^$" would be read as a formula.
        matplotlib.rc("text", parse_math=False)
        matplotlib.rc("axes.spines", top=False, right=False)
        matplotlib.rc("font", size=9)
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        drawing = Figure(figsize=(width, height), dpi=120, layout="constrained")
        yield drawing
        content = BytesIO()
        drawing.savefig(content, format=path.suffix[1:].lower())
    write_output(path, content.getvalue())
