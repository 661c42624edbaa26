"""Gaussian-process regression.

Names are imported on first use, so that the daemon never pays for scipy.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpenergyd.gp.distributed import DistributedGP as DistributedGP
    from gpenergyd.gp.exact import ExactGP as ExactGP
    from gpenergyd.gp.fast import FastGP as FastGP
    from gpenergyd.gp.kernels import Kernel as Kernel
    from gpenergyd.gp.kernels import Linear as Linear
    from gpenergyd.gp.kernels import Matern as Matern
    from gpenergyd.gp.kernels import Periodic as Periodic
    from gpenergyd.gp.kernels import Radial as Radial
    from gpenergyd.gp.kernels import RationalQuadratic as RationalQuadratic
    from gpenergyd.gp.kernels import SquaredExponential as SquaredExponential
    from gpenergyd.gp.local.bagging import BaggedGP as BaggedGP
    from gpenergyd.gp.local.ddm import DDM as DDM
    from gpenergyd.gp.local.lpr import LPR as LPR
    from gpenergyd.gp.local.mesh import BalancedMesh as BalancedMesh
    from gpenergyd.gp.local.mesh import Mesh as Mesh
    from gpenergyd.gp.local.mesh import RectangularMesh as RectangularMesh
    from gpenergyd.gp.local.pic import PIC as PIC
    from gpenergyd.gp.local.tilted import TiltedMatern as TiltedMatern
    from gpenergyd.gp.model import ConvergenceError as ConvergenceError
    from gpenergyd.gp.model import NotFittedError as NotFittedError
    from gpenergyd.gp.transform import gauss_transform as gauss_transform

_MODULES = {
    "BaggedGP": "local.bagging",
    "BalancedMesh": "local.mesh",
    "ConvergenceError": "model",
    "DDM": "local.ddm",
    "DistributedGP": "distributed",
    "ExactGP": "exact",
    "FastGP": "fast",
    "Kernel": "kernels",
    "LPR": "local.lpr",
    "Linear": "kernels",
    "Matern": "kernels",
    "Mesh": "local.mesh",
    "NotFittedError": "model",
    "PIC": "local.pic",
    "Periodic": "kernels",
    "Radial": "kernels",
    "RationalQuadratic": "kernels",
    "RectangularMesh": "local.mesh",
    "SquaredExponential": "kernels",
    "TiltedMatern": "local.tilted",
    "gauss_transform": "transform",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
