"""gpenergyctl regress: train a Gaussian process on one CSV file and test it on another."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpenergyd.cli.analysis import regress_model
from gpenergyd.cli.analysis.cluster import executor, scheduler_option
from gpenergyd.cli.analysis.plots import check_plot, plot_option
from gpenergyd.cli.analysis.progress import progress
from gpenergyd.cli.conventions import json_option, print_json
from gpenergyd.model.errors import InputError
from gpenergyd.model.text import printable

if TYPE_CHECKING:
    from gpenergyd.formats.regression import Split
    from gpenergyd.gp.kernels import Array
    from gpenergyd.gp.local.base import StageProgress
    from gpenergyd.gp.model import Model

_FILE = click.Path(dir_okay=False, path_type=Path)
_ROWS_PER_JOB = 10_000  # With fewer rows, starting a process takes longer than it saves.


@dataclass(frozen=True)
class Result:
    """What the command reports. The scores are None if the test set has no targets."""

    method: str
    inputs: tuple[str, ...]
    target: str
    train_points: int
    test_points: int
    kernel: str
    noise: float
    train_seconds: float
    test_seconds: float
    mse: float | None = None
    nlpd: float | None = None
    coverage: float | None = None


@contextmanager
def _progress() -> Iterator[StageProgress]:
    """A progress callback that shows a bar for each stage in turn."""
    current: dict[str, Callable[[int, int], None]] = {}
    with ExitStack() as display:

        def report(stage: str, done: int, total: int) -> None:
            if stage not in current:
                display.close()
                current.clear()
                current[stage] = display.enter_context(progress(stage.capitalize(), "steps"))
            current[stage](done, total)

        yield report


def _run(method: str, model: Model, split: Split) -> tuple[Result, Array, Array]:
    """The result, with a mean and an sd for every test row."""
    import numpy as np

    from gpenergyd.gp import scores

    X, y = split.test[:, :-1], split.test[:, -1]
    asked = ~np.isnan(X).any(axis=1)
    mean, sd = np.full((2, len(X)), np.nan)
    start = time.perf_counter()
    model.fit(split.train[:, :-1], split.train[:, -1])
    trained = time.perf_counter()
    mean[asked], sd[asked] = model.predict(X[asked], return_std=True)
    seconds = trained - start, time.perf_counter() - trained
    known = asked & ~np.isnan(y)
    scored = y[known], mean[known], sd[known]
    quality = (
        [scores.mean_squared_error(*scored[:2]), scores.nlpd(*scored), scores.coverage(*scored)]
        if known.any()
        else []
    )
    sizes = len(split.train), int(asked.sum())
    fitted = repr(model.kernel_), model.noise_
    return Result(method, split.names[:-1], split.names[-1], *sizes, *fitted, *seconds, *quality), mean, sd


def _describe(result: Result) -> Iterator[str]:
    yield f"{result.method}: {result.target} from {', '.join(result.inputs)}"
    yield f"  kernel    {result.kernel}"
    yield f"  noise     {result.noise:.4g}"
    yield f"  training  {result.train_points:,} points in {result.train_seconds:.2f} s"
    yield f"  testing   {result.test_points:,} points in {result.test_seconds:.2f} s"
    if result.mse is None:
        yield "  The test set has no targets to score. --predictions FILE keeps the predictions."
    else:
        yield f"  MSE       {result.mse:.5g} (RMSE {result.mse**0.5:.4g})"
        yield f"  NLPD      {result.nlpd:.4f}"
        yield f"  95% band  covers {result.coverage:.1%}"


@click.command()
@click.argument("train", type=_FILE, metavar="TRAIN.csv")
@click.option("--test", type=_FILE, required=True, metavar="TEST.csv", help="The points to predict.")
@regress_model.options
@click.option(
    "--jobs", type=click.IntRange(1, 1024), metavar="N", help="Processes. [default: up to one a CPU]"
)
@scheduler_option
@click.option("--predictions", type=_FILE, metavar="FILE", help="Write each test row's mean and sd as CSV.")
@plot_option
@json_option
def regress(
    train: Path,
    test: Path,
    jobs: int | None,
    scheduler: str | None,
    predictions: Path | None,
    plot: Path | None,
    as_json: bool,
    **choices: Any,
) -> None:
    """Train a Gaussian process on a CSV file and test it.

    The last column is the target, and the other columns of numbers are the inputs.
    """
    from gpenergyd.cli.analysis.regress_plot import draw_predictions
    from gpenergyd.formats.output import check_outputs
    from gpenergyd.formats.regression import read_split
    from gpenergyd.formats.table import write_table

    check_outputs([predictions, plot], [train, test])
    check_plot(plot)
    choice = regress_model.ModelOptions(**choices)
    split = read_split(train, test)
    for note in split.notes:
        click.echo(printable(note), err=True)
    jobs = jobs or min(
        len(os.sched_getaffinity(0)), 1 + (len(split.train) + len(split.test)) // _ROWS_PER_JOB
    )
    with executor(scheduler, jobs) as pool, _progress() as report:
        try:
            model = choice.model(split.train, pool, report)
            result, mean, sd = _run(choice.method, model, split)
        except ValueError as error:
            raise InputError(f"--method {choice.method}: {error}") from None
        except MemoryError as error:
            raise InputError(
                f"--method {choice.method} ran out of memory: {error}. "
                "Use fewer rows, or small blocks with --method pic"
            ) from None
        except OverflowError:
            raise InputError("the targets, --scale or --noise are too large to square") from None
    if predictions:
        names = [f"{name} (given)" if name in ("mean", "sd") else name for name in split.names]
        write_table(predictions, [*names, "mean", "sd"], [*split.test.T, mean, sd])
    if plot:
        draw_predictions(plot, split, mean, sd)
    if as_json:
        print_json(result)
    else:
        click.echo("\n".join(map(printable, _describe(result))))
