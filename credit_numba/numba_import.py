"""Lets Numba load on a machine with no CUDA at all, where the simulator and `credit doctor` must still run.

As it loads, numba-cuda 0.30 asks the CUDA runtime library for its version, only to choose a debug format.
"""

import importlib

from cuda.bindings import runtime
from numba import config


def _import_without_the_runtime() -> None:
    ask = runtime.getLocalRuntimeVersion
    runtime.getLocalRuntimeVersion = lambda: (runtime.cudaError_t.cudaSuccess, 0)
    try:
        importlib.import_module("numba.cuda")
    finally:
        runtime.getLocalRuntimeVersion = ask


if config.ENABLE_CUDASIM:
    raise ImportError(
        "NUMBA_ENABLE_CUDASIM removes the parts of Numba that credit_numba needs; "
        "unset it, and run the program under `credit check`"
    )
try:
    runtime.getLocalRuntimeVersion()
except RuntimeError:  # the library is missing
    _import_without_the_runtime()
