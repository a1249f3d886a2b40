"""Lets Numba load on a machine with no CUDA at all, where the simulator and `credit doctor` must still run.

As it loads, numba-cuda 0.30 asks the CUDA runtime library for its version, only to choose a debug format.
"""

import importlib

from cuda.bindings import runtime


def _import_without_the_runtime() -> None:
    ask = runtime.getLocalRuntimeVersion
    runtime.getLocalRuntimeVersion = lambda: (runtime.cudaError_t.cudaSuccess, 0)
    try:
        importlib.import_module("numba.cuda")
    finally:
        runtime.getLocalRuntimeVersion = ask


try:
    runtime.getLocalRuntimeVersion()
except RuntimeError:  # the library is missing
    _import_without_the_runtime()
