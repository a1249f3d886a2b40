"""Where a check runs. Neither place lets a row function take the NumPy route."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

from credit_numba import sim
from credit_numba.dispatch.placement import select_kernel_backend
from credit_numba.errors import ArgumentError, DeviceError
from credit_numba.gpu import driver
from credit_numba.kernel.limits import ARCHITECTURES
from credit_numba.sim.options import Options

_SIMULATOR_OPTIONS = sorted({field.name for field in dataclasses.fields(Options)} - {"seed", "checks"})
_MAX_SIMULATED_LENGTH, _MAX_GPU_LENGTH = 1100, 70_000
# Of a case whose sizes follow the launch.
_MAX_SIMULATED_ELEMENTS, _MAX_GPU_ELEMENTS = 2**18, 2**24
_MAX_SIMULATED_THREADS, _MAX_GPU_THREADS = 2**15, 2**24


class Target:
    def __init__(self, backend: str, simulator: Mapping[str, Any] | None) -> None:
        if backend not in ("simulator", "gpu"):
            raise ArgumentError(f"backend is {backend!r}; use 'simulator' or 'gpu'")
        self.is_gpu, self._options = backend == "gpu", dict(simulator or {})
        if unknown := sorted(self._options.keys() - _SIMULATOR_OPTIONS):
            raise ArgumentError(
                f"simulator sets {unknown[0]!r}; the seed is drawn and the checks stay on, so set only "
                f"{', '.join(_SIMULATOR_OPTIONS)}"
            )
        self._limits = Options(**self._options)
        if self.is_gpu and sim.active() is not None:
            raise ArgumentError("backend is 'gpu' inside credit.simulate(); move the check out of that block")
        if self.is_gpu and not driver.device_count():
            raise DeviceError(
                "backend is 'gpu', and the driver finds no GPU; use 'simulator', or skip this test unless "
                "numba.cuda.is_available()"
            )

    @property
    def max_length(self) -> int:
        return _MAX_GPU_LENGTH if self.is_gpu else _MAX_SIMULATED_LENGTH

    @property
    def max_elements(self) -> int:
        return _MAX_GPU_ELEMENTS if self.is_gpu else min(_MAX_SIMULATED_ELEMENTS, self._limits.max_elements)

    @property
    def max_threads(self) -> int:
        return _MAX_GPU_THREADS if self.is_gpu else min(_MAX_SIMULATED_THREADS, self._limits.max_threads)

    @property
    def arch(self) -> str:
        """A GPU that is newer than any in the table takes the default's launches."""
        with self.running():
            arch = select_kernel_backend({}).limits.arch
        return arch if arch in ARCHITECTURES else Options.arch

    def running(self, interleaving: int = 0) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext() if self.is_gpu else sim.simulate(interleaving, **self._options)
