"""The CUDA driver's calls, as Numba makes them, on the simulated device."""

import itertools
import threading
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np
from cuda.bindings import driver as binding
from numba import cuda
from numba.cuda.cudadrv import driver as numbas

from credit_numba.check.allocations import CAPACITY, Allocation, HostAllocation, bytes_at
from credit_numba.check.device import Device
from credit_numba.check.streams import DEFAULT, Clock
from credit_numba.errors import CreditError
from credit_numba.kernel.limits import MAX_BLOCK_SHAPE, MAX_GRID_SHAPE, MAX_THREADS, WARP_SIZE
from credit_numba.sim.scheduling import residency

_CONTEXT = binding.CUcontext(1)
_FIRST_HANDLE = 3  # after those of the default streams
# An H100's.
_ATTRIBUTES = {
    "MAX_THREADS_PER_BLOCK": MAX_THREADS,
    "WARP_SIZE": WARP_SIZE,
    **{f"MAX_BLOCK_DIM_{axis}": size for axis, size in zip("XYZ", MAX_BLOCK_SHAPE, strict=True)},
    **{f"MAX_GRID_DIM_{axis}": size for axis, size in zip("XYZ", MAX_GRID_SHAPE, strict=True)},
    "MULTIPROCESSOR_COUNT": residency.MULTIPROCESSORS,
    "MAX_BLOCKS_PER_MULTIPROCESSOR": residency.BLOCKS_PER_MULTIPROCESSOR,
    "MAX_THREADS_PER_MULTIPROCESSOR": residency.WARPS_PER_MULTIPROCESSOR * WARP_SIZE,
    "MAX_SHARED_MEMORY_PER_BLOCK": 48 << 10,
    "TOTAL_CONSTANT_MEMORY": 64 << 10,
    "MAX_REGISTERS_PER_BLOCK": 64 << 10,
    "MAX_REGISTERS_PER_MULTIPROCESSOR": 64 << 10,
    "L2_CACHE_SIZE": 50 << 20,
    "CLOCK_RATE": 1_980_000,
    "MEMORY_CLOCK_RATE": 2_619_000,
    "GLOBAL_MEMORY_BUS_WIDTH": 5120,
    "ASYNC_ENGINE_COUNT": 3,
    "SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO": 2,
    **dict.fromkeys(("CAN_MAP_HOST_MEMORY", "CONCURRENT_KERNELS", "COOPERATIVE_LAUNCH", "GPU_OVERLAP"), 1),
    **dict.fromkeys(("MANAGED_MEMORY", "CONCURRENT_MANAGED_ACCESS", "UNIFIED_ADDRESSING"), 1),
    **dict.fromkeys(("KERNEL_EXEC_TIMEOUT", "TCC_DRIVER", "INTEGRATED", "COMPUTE_MODE", "ECC_ENABLED"), 0),
    **dict.fromkeys(("PCI_DOMAIN_ID", "PCI_BUS_ID", "PCI_DEVICE_ID", "MULTI_GPU_BOARD"), 0),
}


class _Contexts(threading.local):
    depth = 0


class _Stream(int):
    """Numba reads `handle` when it pickles a configured launch."""

    @property
    def handle(self) -> int:
        return int(self)


class Driver:
    """Each method whose name starts with `cu` stands for the driver's function of that name."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._contexts = _Contexts()
        self._handles = itertools.count(_FIRST_HANDLE)
        self._events: dict[int, tuple[Clock, float]] = {}
        self._queried: set[int] = set()  # events, since their last record

    def install(self) -> None:
        """For the rest of the process."""
        calls = {name: getattr(self, name) for name in dir(self) if name.startswith("cu")}
        vars(numbas.driver).update(
            calls,
            is_initialized=True,
            initialization_error=None,
            _cuda_python_wrap_fn=lambda name: lambda *_: self.refuse(f"the driver's {name}"),
        )
        numbas._logger = numbas.make_logger()
        numbas.ExperimentalDevice = self._describe_device
        numbas._to_core_stream = lambda stream: _Stream(numbas._stream_handle(stream or DEFAULT))
        numbas.load_module_image = lambda *_: self.refuse("compiled modules, or queries of them")
        numbas.Stream.add_callback = lambda stream, callback, arg=None: self._call_back(stream, callback, arg)
        cuda.is_available = lambda: True  # with no toolkit too

    def refuse(self, what: str) -> NoReturn:
        with self.device.journal.reporting("a host call"):
            raise CreditError(f"credit check does not simulate {what}; run that part on a GPU")

    @property
    def _capability(self) -> tuple[int, int]:
        return divmod(int(self.device.limits.arch.removeprefix("sm_").removesuffix("a")), 10)

    def _describe_device(self, number: int) -> SimpleNamespace:
        return SimpleNamespace(
            device_id=number,
            compute_capability=self._capability,
            name=f"Simulated {self.device.limits.arch}",
            uuid="00000000-0000-0000-0000-000000000000",
            set_current=lambda: None,
            context=SimpleNamespace(handle=_CONTEXT, _handle=_CONTEXT),
        )

    def _call_back(self, stream: Any, callback: Callable[..., None], argument: Any) -> None:
        self.device.add_callback(int(stream.handle), lambda: callback(stream, 0, argument))

    def _nothing(self, *_: Any) -> None:
        pass

    cuProfilerStart = cuProfilerStop = cuStreamDestroy = _nothing
    cuDevicePrimaryCtxRelease = cuDevicePrimaryCtxReset = _nothing

    # The device and its context

    def cuDriverGetVersion(self) -> int:
        return binding.CUDA_VERSION

    def cuDeviceGetCount(self) -> int:
        return 1

    def cuDeviceGetAttribute(self, attribute: Any, device: int) -> int:
        name = attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_")
        shared_bytes = self.device.limits.shared_bytes
        known = _ATTRIBUTES | {
            "COMPUTE_CAPABILITY_MAJOR": self._capability[0],
            "COMPUTE_CAPABILITY_MINOR": self._capability[1],
            "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": shared_bytes,
            "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": shared_bytes + 1024,
        }
        return known[name] if name in known else self.refuse(f"the device attribute {name}")

    def cuCtxGetDevice(self) -> int:
        return 0

    def cuCtxGetCurrent(self) -> Any:
        return _CONTEXT if self._contexts.depth else binding.CUcontext(0)

    def cuCtxPushCurrent(self, context: Any) -> None:
        self._contexts.depth += 1

    def cuCtxPopCurrent(self) -> Any:
        self._contexts.depth -= 1
        return _CONTEXT

    def cuCtxSynchronize(self) -> None:
        self.cuStreamSynchronize(DEFAULT)

    # Memory

    def cuMemGetInfo(self) -> tuple[int, int]:
        return self.device.heap.free_bytes, CAPACITY

    def cuMemAlloc(self, size: int) -> Any:
        return binding.CUdeviceptr(self._allocate(size, Allocation))

    def cuMemAllocManaged(self, size: int, flags: int) -> Any:
        return binding.CUdeviceptr(self._allocate(size, lambda data: HostAllocation(data, is_mapped=True)))

    def cuMemHostAlloc(self, size: int, flags: int) -> int:
        is_mapped = bool(flags & binding.CU_MEMHOSTALLOC_DEVICEMAP)
        return self._allocate(size, lambda data: HostAllocation(data, is_mapped))

    def _allocate(self, size: int, kind: Callable[[np.ndarray], Allocation]) -> int:
        with self.device.lock, self.device.journal.reporting("an allocation"):
            return self.device.heap.add(kind(self.device.heap.allocate(size)))

    def cuMemHostRegister(self, address: int, size: int, flags: int) -> None:
        is_mapped = bool(flags & binding.CU_MEMHOSTREGISTER_DEVICEMAP)
        with self.device.lock:
            self.device.heap.add(HostAllocation(bytes_at(address, size), is_mapped))

    def cuMemHostUnregister(self, address: int) -> None:
        try:
            self.cuCtxSynchronize()
        finally:
            self.cuMemFree(address)

    def cuMemHostGetDevicePointer(self, address: int, flags: int) -> Any:
        return binding.CUdeviceptr(address)

    def cuMemFree(self, address: Any) -> None:
        with self.device.lock:
            self.device.heap.remove(int(address))

    cuMemFreeHost = cuMemFree

    def cuMemcpyDtoDAsync(self, destination: Any, source: Any, size: int, stream: Any = DEFAULT) -> None:
        if size:
            self.device.copy(int(destination), int(source), size, int(stream))

    cuMemcpyDtoD = cuMemcpyHtoDAsync = cuMemcpyDtoHAsync = cuMemcpyDtoDAsync

    def cuMemcpyHtoD(self, destination: Any, source: Any, size: int) -> None:
        self.cuMemcpyDtoD(destination, source, size)
        self.cuCtxSynchronize()

    cuMemcpyDtoH = cuMemcpyHtoD

    def cuMemsetD8Async(self, address: Any, value: int, size: int, stream: Any = DEFAULT) -> None:
        if size:
            self.device.assign(bytes_at(int(address), size), np.array(value & 0xFF, np.uint8), int(stream))

    cuMemsetD8 = cuMemsetD8Async

    # Streams and events

    def cuStreamCreate(self, flags: int) -> Any:
        return binding.CUstream(next(self._handles))

    def cuStreamSynchronize(self, stream: Any) -> None:
        with self.device.lock:
            self.device.wait(self.device.streams.tail(int(stream)))

    def cuStreamWaitEvent(self, stream: Any, event: Any, flags: int) -> None:
        with self.device.lock:
            self.device.streams.follow(int(stream), self._recorded(event)[0])

    def cuEventCreate(self, flags: int) -> Any:
        return binding.CUevent(next(self._handles))

    def cuEventDestroy(self, event: Any) -> None:
        self._events.pop(int(event), None)
        self._queried.discard(int(event))

    def cuEventRecord(self, event: Any, stream: Any) -> None:
        with self.device.lock:
            self._queried.discard(int(event))
            self._events[int(event)] = self.device.streams.follow(int(stream), {}), time.perf_counter()

    def cuEventSynchronize(self, event: Any) -> None:
        self.device.wait(self._recorded(event)[0])

    def cuEventQuery(self, event: Any) -> None:
        if int(event) not in self._queried and not self.device.seems_over(self._recorded(event)[0]):
            self._queried.add(int(event))
            raise numbas.CudaAPIError(binding.CUresult.CUDA_ERROR_NOT_READY, "the event is not over")
        self.cuEventSynchronize(event)

    def cuEventElapsedTime(self, start: Any, end: Any) -> float:
        if not {int(start), int(end)} <= self._events.keys():
            code = binding.CUresult.CUDA_ERROR_INVALID_HANDLE
            raise numbas.CudaAPIError(code, "elapsed_time needs two events that have been recorded")
        return 1000 * (self._recorded(end)[1] - self._recorded(start)[1])

    def _recorded(self, event: Any) -> tuple[Clock, float]:
        return self._events.get(int(event), ({}, 0.0))
