"""NumPy's functions on tracers, written in terms of the primitives."""

import importlib
import pkgutil

from credit_numba.rowwise import primitives  # noqa: F401

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
