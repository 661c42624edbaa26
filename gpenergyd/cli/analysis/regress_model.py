"""The options of `gpenergyctl regress` that choose the model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click
import msgspec

from gpenergyd import gp

if TYPE_CHECKING:
    from gpenergyd.gp.kernels import Array
    from gpenergyd.gp.local.base import StageProgress
    from gpenergyd.gp.model import Model
    from gpenergyd.gp.workers import AnyExecutor

_MODELS = {"ddm": "DDM", "pic": "PIC", "lpr": "LPR", "bagging": "BaggedGP", "exact": "ExactGP"}
_KERNELS = {
    "se": ("SquaredExponential",),
    "matern12": ("Matern", 0.5),
    "matern32": ("Matern", 1.5),
    "matern52": ("Matern", 2.5),
    "rq": ("RationalQuadratic",),
    "linear": ("Linear",),
}
_MESH = {"cells": list[int], "cell_size": list[float], "grid_points": list[int]}
_SETTINGS: dict[str, dict[str, Any]] = {
    "ddm": {**_MESH, "p": int, "q": int, "shared": bool, "published": bool},
    "pic": {"inducing": int, "blocks": int, "halo": int},
    "lpr": {"experts": int, "neighbours": int, "sites": int, "shared": bool},
    "bagging": {"bags": int, "size": int, "pool": int, "replace": bool, "weighted": bool, "shared": bool},
    "exact": {},
}
_SET_HELP = "; ".join(f"{method}: {', '.join(keys)}" for method, keys in _SETTINGS.items() if keys)


def options(command: Callable[..., None]) -> Callable[..., None]:
    """Add an option to the command for each field of `ModelOptions`."""
    for option in reversed(
        [
            click.option("--method", type=click.Choice(list(_MODELS)), default="pic", show_default=True),
            click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", help=f"{_SET_HELP}."),
            click.option(
                "--kernel", type=click.Choice(list(_KERNELS)), help="[default: suited to the method]"
            ),
            click.option("--length", metavar="L[,L...]", help="The kernel's length, or one an input."),
            click.option("--scale", type=float, metavar="SD", help="The kernel's standard deviation."),
            click.option("--noise", type=float, metavar="SD", help="The noise's standard deviation."),
            click.option("--fixed", is_flag=True, help="Keep these values, rather than learn from them."),
            click.option(
                "--max-iter", type=click.IntRange(1), metavar="N", help="The most steps of learning."
            ),
            click.option(
                "--learn-fraction", type=float, metavar="F", help="The share of rows to learn from."
            ),
            click.option(
                "--seed", type=click.IntRange(0), metavar="N", help="The seed of every random choice."
            ),
        ]
    ):
        command = option(command)
    return command


def _parse(name: str, text: str, kind: Any) -> Any:
    try:
        return msgspec.convert(text.split(",") if kind in _MESH.values() else text, kind, strict=False)
    except msgspec.ValidationError:
        expected = {int: "a whole number", bool: "true or false"}.get(kind, "numbers, such as 8 or 8,6")
        raise ValueError(f"{name} must be {expected}, not {text!r}") from None


@dataclass(frozen=True)
class ModelOptions:
    method: str
    settings: tuple[str, ...]
    kernel: str | None
    length: str | None
    scale: float | None
    noise: float | None
    fixed: bool
    max_iter: int | None
    learn_fraction: float | None
    seed: int | None

    def model(self, train: Array, executor: AnyExecutor, progress: StageProgress) -> Model:
        """The model that the options describe. Raises ValueError if they do not suit each other."""
        arguments = {
            "noise": self.noise,
            "optimize": not self.fixed,
            "max_iter": self.max_iter,
            "progress": progress,
        }
        local = {"learn_fraction": self.learn_fraction, "seed": self.seed, "executor": executor}
        if self.method == "exact" and self.learn_fraction is not None:
            raise ValueError("it learns from every row, so --learn-fraction does not apply")
        given = arguments | self._settings() | ({} if self.method == "exact" else local)
        kind: type[Model] = getattr(gp, _MODELS[self.method])
        return kind(self._kernel(train)).set_params(**{k: v for k, v in given.items() if v is not None})

    def _kernel(self, train: Array) -> gp.Kernel | None:
        from gpenergyd.gp.model import extent

        if self.kernel is None and self.length is None and self.scale is None:
            return None
        name, *shape = _KERNELS[self.kernel or "se"]
        length = (
            extent(train[:, :-1]) / 10
            if self.length is None
            else _parse("--length", self.length, list[float])
        )
        scale = (train[:, -1].std() or 1.0) if self.scale is None else self.scale
        kernel: gp.Kernel = getattr(gp, str(name))(*shape, length=length, scale=scale)
        return kernel

    def _settings(self) -> dict[str, Any]:
        known, values = _SETTINGS[self.method], {}
        for key, _, text in (setting.partition("=") for setting in self.settings):
            if key not in known:
                raise ValueError(f"there is no setting {key!r}; it has {', '.join(known) or 'none'}")
            values[key] = _parse(key, text, known[key])
        if mesh := {key.removeprefix("cell_"): values.pop(key) for key in _MESH if key in values}:
            values["mesh"] = gp.RectangularMesh(**mesh)
        return values
