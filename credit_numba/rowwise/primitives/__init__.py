"""One module for each kind of node, with its type rule, NumPy meaning, gradient and lowering.

A module may also register the NumPy functions that build its nodes, so all are imported here.
"""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
