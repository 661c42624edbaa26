"""A pickle names each class by its module, so the modules of earlier releases must still lead to them."""

import sys
from functools import partial
from importlib import import_module
from types import ModuleType

_MODULES = {
    "blocks": "seasonal.experts",
    "distributed": "seasonal.distributed",
    "kernel_algebra": "kernels.algebra",
    "local.tilted": "kernels.tilted",
}
_CLASSES = {"Block": "Expert", "ToeplitzBlock": "ToeplitzExpert"}


def find(module: str, name: str) -> object:
    """The class that was called `name`, from the module of this package that holds it now."""
    if not name[:1].isupper():
        raise AttributeError(name)
    return getattr(import_module(f"{__package__}.{module}"), _CLASSES.get(name, name))


def register() -> None:
    for old, new in _MODULES.items():
        alias = sys.modules[f"{__package__}.{old}"] = ModuleType(f"{__package__}.{old}")
        vars(alias)["__getattr__"] = partial(find, new)
