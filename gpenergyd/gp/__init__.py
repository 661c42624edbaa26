"""Gaussian-process regression.

The names that `__init__.pyi` lists are imported on first use, so that the daemon never loads scipy.
"""

import lazy_loader

from gpenergyd.gp import moved

moved.register()
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
