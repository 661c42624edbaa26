"""The picture that `gpenergyctl regress --plot` draws."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gpenergyd.cli.analysis.plots import figure
from gpenergyd.formats.regression import Split
from gpenergyd.gp.kernels import Array
from gpenergyd.gp.scores import BAND_SDS
from gpenergyd.model.text import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_DOTS = 150_000  # about a panel's pixels: more take longer and show nothing new


def _sample(rows: Array) -> Array:
    return rows if len(rows) <= _MAX_DOTS else np.random.default_rng(0).permutation(rows)[:_MAX_DOTS]


def _band(drawing: Figure, names: list[str], train: Array, predicted: Array) -> None:
    x, mean, sd = predicted[np.argsort(predicted[:, 0])].T
    axes, margin = drawing.subplots(), BAND_SDS * sd
    axes.plot(*train.T, ".", color="0.7", markersize=2, label="training", rasterized=True, zorder=0)
    axes.fill_between(x, mean - margin, mean + margin, alpha=0.3, label="95% band", rasterized=True)
    axes.plot(x, mean, marker="." if len(x) < 50 else "", label="mean")
    axes.set(xlabel=names[0], ylabel=names[-1])
    axes.legend(loc="upper right")


def _maps(drawing: Figure, names: list[str], train: Array, predicted: Array) -> None:
    """Draw the targets, the mean and the sd over the first two inputs."""
    panels = [
        (f"training {names[-1]}", train, train[:, -1], "viridis"),
        ("predicted mean", predicted, predicted[:, -2], "viridis"),
        ("predicted sd", predicted, predicted[:, -1], "magma_r"),
    ]
    low, high = np.quantile(np.append(train[:, -1], predicted[:, -2]), [0.001, 0.999])
    for axes, (title, rows, colour, palette) in zip(
        drawing.subplots(1, 3, sharex=True, sharey=True), panels, strict=True
    ):
        size = float(np.clip(100_000 / len(rows), 1.2, 30))
        dots = axes.scatter(*rows.T[:2], c=colour, s=size, cmap=palette, linewidths=0, rasterized=True)
        if palette == "viridis":
            dots.set_clim(low, high)
        drawing.colorbar(dots)
        axes.set(title=title, xlabel=names[0], ylabel=names[1])


def draw_predictions(path: Path, split: Split, mean: Array, sd: Array) -> None:
    """A curve with its band for one input, and otherwise maps of the mean and the sd."""
    names = [printable(name)[:60] for name in split.names]
    predicted = np.column_stack([split.test[:, :-1], mean, sd])[~np.isnan(mean)]
    draw, width = (_band, 10) if len(names) == 2 else (_maps, 14)
    with figure(path, width, 4) as drawing:
        draw(drawing, names, _sample(split.train), _sample(predicted))
