"""A loaded kernel, and a checked launch of it that costs one driver call."""

import ctypes
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from cuda.bindings import driver as cu
from cuda.core import ObjectCode

from credit_numba.errors import ArgumentError
from credit_numba.gpu.compiler import Binary
from credit_numba.gpu.driver import checked, copy, on_device, primary_context
from credit_numba.gpu.tensor_maps import parameters_of
from credit_numba.kernel.launch import Launch
from credit_numba.kernel.limits import Limits
from credit_numba.kernel.writes import mark_written


class LoadedKernel:
    def __init__(self, image: bytes, name: str, code: Any = None) -> None:
        """`code` is the image as cuda.core's `ObjectCode`, if linked code's callbacks have to see that."""
        self.name, self._code = name, code
        self.module = checked(
            cu.cuModuleLoadData(image) if code is None else cu.cuLibraryGetModule(code.handle)
        )
        self.function = checked(cu.cuModuleGetFunction(self.module, name.encode()))

    def get(self, attribute: str) -> int:
        return checked(cu.cuFuncGetAttribute(_function_attribute(attribute), self.function))

    def set(self, attribute: str, value: int) -> None:
        checked(cu.cuFuncSetAttribute(self.function, _function_attribute(attribute), value))

    def allow(self, shared_bytes: int, clusters: bool) -> None:
        """Opt in to all that the device has, once, so that launches of any size can share the function."""
        self.set("MAX_DYNAMIC_SHARED_SIZE_BYTES", shared_bytes - self.get("SHARED_SIZE_BYTES"))
        if clusters:
            self.set("NON_PORTABLE_CLUSTER_SIZE_ALLOWED", 1)


def load(binary: Binary) -> LoadedKernel:
    if not (binary.setups or binary.teardowns):
        return LoadedKernel(binary.cubin, binary.entry)
    code = ObjectCode.from_cubin(binary.cubin)
    loaded = LoadedKernel(binary.cubin, binary.entry, code)
    for setup in binary.setups:
        setup(code)
    for teardown in binary.teardowns:
        weakref.finalize(loaded, teardown, code)
    return loaded


def _function_attribute(name: str) -> Any:
    return getattr(cu.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")


def driver_config(launch: Launch, cooperative: bool = False) -> Any:
    attributes = []

    def attribute(name: str) -> Any:
        attributes.append(cu.CUlaunchAttribute())
        attributes[-1].id = getattr(cu.CUlaunchAttributeID, f"CU_LAUNCH_ATTRIBUTE_{name}")
        return attributes[-1].value

    if launch.cluster_size > 1:
        cluster = attribute("CLUSTER_DIMENSION").clusterDim
        cluster.x, cluster.y, cluster.z = launch.cluster
    if launch.starts_early:
        attribute("PROGRAMMATIC_STREAM_SERIALIZATION").programmaticStreamSerializationAllowed = 1
    if cooperative or launch.is_cooperative:
        attribute("COOPERATIVE").cooperative = 1
    config = cu.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = launch.grid
    config.blockDimX, config.blockDimY, config.blockDimZ = launch.block
    config.sharedMemBytes = launch.shared_bytes
    if attributes:
        config.attrs = attributes
    config.numAttrs = len(attributes)
    return config


class Launcher:
    def __init__(
        self,
        device: int,
        limits: Limits,
        binary: Binary,
        loaded: LoadedKernel,
        launch: Launch,
        arguments: Any,
        written: Sequence[int],
    ) -> None:
        launch.check(limits, loaded.get("SHARED_SIZE_BYTES"))
        if launch.threads > (most := loaded.get("MAX_THREADS_PER_BLOCK")):
            raise ArgumentError(
                f"block has {launch.threads} threads, over the limit of {most} at this kernel's "
                f"{loaded.get('NUM_REGS')} registers a thread; use a smaller block, "
                f"or pass launch_bounds={launch.threads}"
            )
        if binary.carveout is not None:
            loaded.set("PREFERRED_SHARED_MEMORY_CARVEOUT", binary.carveout)
        self.written = written  # positions among the values, of arrays that autograd must hear of
        self._device = device
        self._context = int(primary_context(device))
        self._exception_of = binary.exception_of
        self._loaded = loaded
        self._config = driver_config(launch, binary.cooperative)
        self._parameters = parameters_of(arguments)
        self._set_words: Any = self._parameters.set_words
        self.takes_words = self._set_words is not None and not self._exception_of
        self._function, self._address, self._stream = loaded.function, self._parameters.address, 0
        # The driver reads the parameters with the interpreter's lock released.
        self._lock = threading.Lock()

    def __call__(self, values: Sequence[Any], stream: int) -> None:
        """An array may be given as its address."""
        if int(cu.cuCtxGetCurrent()[1]) != self._context:
            with on_device(self._device):
                return self(values, stream)
        with self._lock:
            self._parameters.set(values)
            self._config.hStream = self._stream = stream
            checked(cu.cuLaunchKernelEx(self._config, self._function, self._address, 0))
        if self.written:
            mark_written([values[at] for at in self.written])
        if self._exception_of:
            self._raise_kernel_exception(self._exception_of, stream)

    def send(self, words: Sequence[Any], stream: int) -> None:
        """The least that a launch can cost, if it `takes_words` and its device is the current one."""
        self._lock.acquire()  # `with` takes twice as long
        try:
            self._set_words(*words)
            if stream != self._stream:
                self._config.hStream = self._stream = stream
            outcome = cu.cuLaunchKernelEx(self._config, self._function, self._address, 0)
        finally:
            self._lock.release()
        if outcome[0]:
            checked(outcome)

    def _raise_kernel_exception(self, exception_of: Callable[[int], Any], stream: int) -> None:
        """Under `debug=True`, Numba records a kernel's first exception in a global of its module."""
        symbol, nbytes = checked(
            cu.cuModuleGetGlobal(self._loaded.module, f"{self._loaded.name}__errcode__".encode())
        )
        code = ctypes.c_int32()
        copy(ctypes.addressof(code), int(symbol), nbytes, stream)
        if code.value:
            checked(cu.cuMemsetD32Async(symbol, 0, 1, stream))
            exception, details, _ = exception_of(code.value)
            raise exception(*(details or ()))
