"""One GPU as a backend."""

import functools
import weakref
from collections.abc import Sequence
from typing import Any

from cuda.bindings import driver as cu

from credit_numba.gpu.compiler import Binary, binary_of
from credit_numba.gpu.driver import checked, on_device, sparing_captures
from credit_numba.gpu.launcher import Launcher, LoadedKernel, driver_config, load
from credit_numba.kernel import writes
from credit_numba.kernel.backend import BoundKernel, Source
from credit_numba.kernel.buffer import Buffer
from credit_numba.kernel.launch import Launch
from credit_numba.kernel.limits import MAX_THREADS, WARP_SIZE, Limits
from credit_numba.kernel.nested import leaves

# The driver tells the largest cluster only for a given kernel.
_EMPTY_KERNEL = b".version 8.0\n.target sm_90\n.address_size 64\n.visible .entry empty() { ret; }\0"


class Device:
    def __init__(self, device: int) -> None:
        self.device = device
        self._loaded: weakref.WeakKeyDictionary[Binary, LoadedKernel] = weakref.WeakKeyDictionary()
        with on_device(device):
            self.name = checked(cu.cuDeviceGetName(256, device)).split(b"\0")[0].decode()
            capability = (
                self.attribute("COMPUTE_CAPABILITY_MAJOR"),
                self.attribute("COMPUTE_CAPABILITY_MINOR"),
            )
            shared_bytes = self.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
            max_cluster = _largest_cluster(shared_bytes) if capability >= (9, 0) else 1
        self.limits = Limits(capability, shared_bytes, max_cluster)

    def attribute(self, name: str) -> int:
        attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return checked(cu.cuDeviceGetAttribute(attribute, self.device))

    def bind(self, source: Source, launch: Launch, arguments: tuple[Any, ...]) -> BoundKernel:
        launch.check(self.limits)
        binary = self._binary(source, arguments)
        written = () if writes.watched.get() is None else self._written(source, arguments)
        with on_device(self.device):
            return Launcher(self.device, self.limits, binary, self.load(binary), launch, arguments, written)

    def _binary(self, source: Source, arguments: tuple[Any, ...]) -> Binary:
        with sparing_captures():
            return binary_of(source, arguments, self.limits.target)

    def _written(self, source: Source, arguments: tuple[Any, ...]) -> Sequence[int]:
        """Positions among the arguments' leaves. It refuses a read-only array."""
        written = self._binary(source.optimised, arguments).written or ()
        flat = list(leaves(arguments))
        written = [at for at in written if isinstance(flat[at], Buffer)]  # a bare address has no owner
        writes.refuse_read_only([flat[at] for at in written])
        return written

    def resident(self, source: Source, launch: Launch, arguments: tuple[Any, ...]) -> int:
        function = self.load(self._binary(source, arguments)).function
        with on_device(self.device):
            if launch.cluster_size > 1:
                return checked(cu.cuOccupancyMaxActiveClusters(function, driver_config(launch)))
            each = cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(
                function, launch.threads, launch.shared_bytes
            )
            return checked(each) * self.attribute("MULTIPROCESSOR_COUNT")

    def function_attribute(self, source: Source, arguments: tuple[Any, ...], name: str) -> int:
        loaded = self.load(self._binary(source, arguments))
        with on_device(self.device):
            return loaded.get(name)

    def load(self, binary: Binary) -> LoadedKernel:
        if binary not in self._loaded:
            with on_device(self.device):
                loaded = load(binary)
                loaded.allow(self.limits.shared_bytes, self.limits.has_clusters)
            self._loaded[binary] = loaded
        return self._loaded[binary]

    def resident_clusters(self, size: int, shared_bytes: int) -> int:
        """How many clusters of small blocks, each with this much shared memory, the GPU holds at once."""
        with on_device(self.device):
            launch = Launch((size * 1024, 1, 1), (WARP_SIZE, 1, 1), (size, 1, 1), shared_bytes)
            empty = _empty_kernel(self.limits.shared_bytes)
            return checked(cu.cuOccupancyMaxActiveClusters(empty.function, driver_config(launch)))


def _empty_kernel(shared_bytes: int) -> LoadedKernel:
    empty = LoadedKernel(_EMPTY_KERNEL, "empty")
    empty.allow(shared_bytes, clusters=True)
    return empty


def _largest_cluster(shared_bytes: int) -> int:
    """For blocks that fill a multiprocessor, so that it holds for every kernel."""
    config = driver_config(Launch((16, 1, 1), (MAX_THREADS, 1, 1), shared_bytes=shared_bytes))
    return checked(cu.cuOccupancyMaxPotentialClusterSize(_empty_kernel(shared_bytes).function, config))


@functools.cache
def open_device(device: int) -> Device:
    return Device(device)
