"""One GPU as a backend."""

import functools
import weakref
from typing import Any

from cuda.bindings import driver as cu

from credit_numba.gpu.compiler import Compiled, compile_kernel
from credit_numba.gpu.driver import checked, on_device
from credit_numba.gpu.launcher import Launcher, LoadedKernel, driver_config
from credit_numba.kernel.backend import BoundKernel, Source
from credit_numba.kernel.launch import Launch
from credit_numba.kernel.limits import MAX_THREADS, Limits

# The driver tells the largest cluster only for a given kernel.
_EMPTY_KERNEL = b".version 8.0\n.target sm_90\n.address_size 64\n.visible .entry empty() { ret; }\0"


class Device:
    def __init__(self, device: int) -> None:
        self.device = device
        self._loaded: weakref.WeakKeyDictionary[Compiled, LoadedKernel] = weakref.WeakKeyDictionary()
        with on_device(device):
            self.name = checked(cu.cuDeviceGetName(256, device)).split(b"\0")[0].decode()
            capability = (
                self._attribute("COMPUTE_CAPABILITY_MAJOR"),
                self._attribute("COMPUTE_CAPABILITY_MINOR"),
            )
            shared_bytes = self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
            max_cluster = _largest_cluster(shared_bytes) if capability >= (9, 0) else 1
        self.limits = Limits(capability, shared_bytes, max_cluster)

    def _attribute(self, name: str) -> int:
        attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return checked(cu.cuDeviceGetAttribute(attribute, self.device))

    def bind(self, source: Source, launch: Launch, arguments: tuple[Any, ...]) -> BoundKernel:
        launch.check(self.limits)
        compiled = compile_kernel(source, arguments, self.limits.arch + "a" * self.limits.has_clusters)
        with on_device(self.device):
            if compiled not in self._loaded:
                loaded = LoadedKernel(compiled.cubin, compiled.kernel.entry_name)
                loaded.allow(self.limits.shared_bytes, self.limits.has_clusters)
                self._loaded[compiled] = loaded
            return Launcher(
                self.device, self.limits, compiled.kernel, self._loaded[compiled], launch, arguments
            )


def _largest_cluster(shared_bytes: int) -> int:
    """For blocks that fill a multiprocessor, so that it holds for every kernel."""
    empty = LoadedKernel(_EMPTY_KERNEL, "empty")
    empty.allow(shared_bytes, clusters=True)
    config = driver_config(Launch((16, 1, 1), (MAX_THREADS, 1, 1), shared_bytes=shared_bytes))
    return checked(cu.cuOccupancyMaxPotentialClusterSize(empty.function, config))


@functools.cache
def open_device(device: int) -> Device:
    return Device(device)
