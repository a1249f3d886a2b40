"""Two H100s that run nothing, in place of the `cu*` functions of `cuda.bindings.driver`.

It keeps the driver's rules about contexts, and records what it is asked to do. Device memory has addresses
and no contents, so an array of any size is free.
"""

import contextlib
import ctypes
import dataclasses
import itertools
import math
import threading
import weakref
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
from cuda.bindings import driver as cu
from numba import cuda

from credit_numba.dispatch import dlpack
from credit_numba.dispatch.launch_cache import shortcuts
from credit_numba.gpu import compiler, device, driver
from credit_numba.gpu.abi import as_passed
from credit_numba.kernel.buffer import Buffer, dense_strides

DEVICES = 2
# The calls that may wait for a stream's earlier work. The product's copies always end in such a wait.
BLOCKING = {"cuCtxSynchronize", "cuStreamSynchronize", "cuMemAlloc", "cuMemFree", "cuModuleLoadData"}
_DEVICE_BYTES = 2**56  # GPU n has the addresses from (n + 1) times this, where the host has none
_FIRST_CONTEXT = 0xC0
_ATTRIBUTES = {
    "COMPUTE_CAPABILITY_MAJOR": 9,
    "COMPUTE_CAPABILITY_MINOR": 0,
    "MULTIPROCESSOR_COUNT": 132,
    "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 232448,
    "L2_CACHE_SIZE": 52428800,
}


class Launched(NamedTuple):
    function: str
    grid: tuple
    block: tuple
    cluster: tuple
    shared_bytes: int
    starts_early: bool
    stream: int
    device: int  # of the context that was current
    arguments: tuple  # flat: the pointer of each array, and the value of each scalar
    pointers: tuple  # those of the arrays alone
    is_captured: bool
    is_cooperative: bool


class FakeArray:
    """A device array as Numba's are: it has the CUDA array interface, and may belong to a stream."""

    def __init__(self, pointer, shape, dtype, strides=None, stream=0, base=None):
        self.pointer, self.shape, self.dtype, self.stream = pointer, tuple(shape), np.dtype(dtype), stream
        self.strides, self.base = strides or dense_strides(self.shape, self.dtype.itemsize), base
        self.__cuda_array_interface__ = {
            "version": 3,
            "data": (pointer, False),
            "shape": self.shape,
            "strides": self.strides,
            "typestr": self.dtype.str,
            "stream": int(stream) or None,
        }


class _Mapped(np.ndarray):
    @property
    def __cuda_array_interface__(self):
        return self.__array_interface__


class _Refused(Exception):
    pass


class _Thread(threading.local):
    def __init__(self):
        self.devices = []  # the stack of contexts; those from DEVICES up are green
        self.capture_mode = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL


def device_at(pointer):
    """None for the host."""
    return pointer // _DEVICE_BYTES - 1 if pointer >= _DEVICE_BYTES else None


class FakeDriver:
    def __init__(self):
        self.calls = []  # the name of every driver function called
        self.launches = []
        self.loads = []  # (function, device)
        self.waits = []  # (the stream that waits, the stream that it waits for)
        self.live = {}  # the bytes allocated at each pointer
        self.capturing = set()  # streams
        self.is_managed = False  # all of the device's memory
        self.function_attributes = {"SHARED_SIZE_BYTES": 0, "MAX_THREADS_PER_BLOCK": 1024, "NUM_REGS": 32}
        self._thread, self._handles, self._lock = _Thread(), itertools.count(0x1000), threading.Lock()
        self._used = 0
        self._signatures, self._modules, self._streams, self._events, self._mapped = {}, {}, {}, {}, {}

    @property
    def current(self):
        """This thread's device, or None if it has no context."""
        return self._thread.devices[-1] % DEVICES if self._thread.devices else None

    @contextlib.contextmanager
    def on(self, ordinal):
        self._thread.devices.append(ordinal)
        try:
            yield
        finally:
            self._thread.devices.pop()

    def in_green_context(self, ordinal):
        """A context on that device which is not the primary one."""
        return self.on(DEVICES + ordinal)

    def array(self, shape, dtype=np.float32, device=0, stream=0, strides=None):
        nbytes = math.prod(shape) * np.dtype(dtype).itemsize
        array = FakeArray(self._allocate(device, nbytes) if nbytes else 0, shape, dtype, strides, stream)
        weakref.finalize(array, self.live.pop, array.pointer, None)
        return array

    def stream(self, device=0):
        self._streams[handle := next(self._handles)] = device
        return handle

    def forget(self):
        """Empty the records."""
        for record in (self.calls, self.launches, self.loads, self.waits):
            record.clear()

    def _allocate(self, ordinal, nbytes):
        with self._lock:
            pointer = (ordinal + 1) * _DEVICE_BYTES + self._used
            self._used += -(-nbytes // 512) * 512
        self.live[pointer] = nbytes
        return pointer

    def _context(self, stream=0):
        """The current device, which must be that of any stream but the default ones."""
        if self.current is None:
            raise _Refused("INVALID_CONTEXT")
        if self._streams.get(int(stream), self.current) != self.current:
            raise _Refused("INVALID_HANDLE")
        return self.current

    def _function(self, name):
        def call(*arguments):
            self.calls.append(name)
            assert hasattr(self, name), f"the fake driver has no {name}"
            try:
                value = getattr(self, name)(*arguments)
            except _Refused as refused:
                return getattr(cu.CUresult, f"CUDA_ERROR_{refused}"), None
            return (cu.CUresult.CUDA_SUCCESS, *(() if value is None else (value,)))

        return call

    def _nothing(self, *arguments):
        pass

    def _in_context(self, *arguments):
        self._context()

    def _new_handle(self, *arguments):
        self._context()
        return next(self._handles)

    cuInit = cuFuncSetAttribute = cuEventDestroy = cuStreamDestroy = cuModuleUnload = _nothing
    cuGraphDestroy = cuGraphExecDestroy = _nothing
    cuCtxSynchronize = cuStreamSynchronize = cuMemcpyAsync = cuMemsetD32Async = _in_context
    cuGraphUpload = cuGraphLaunch = _in_context
    cuEventCreate = cuGraphInstantiate = _new_handle

    def cuGetErrorName(self, error):
        return error.name.encode()

    cuGetErrorString = cuGetErrorName

    def cuDeviceGetCount(self):
        return DEVICES

    def cuDeviceGet(self, ordinal):
        if not 0 <= ordinal < DEVICES:
            raise _Refused("INVALID_DEVICE")
        return cu.CUdevice(ordinal)

    def cuDeviceGetName(self, length, ordinal):
        return b"NVIDIA H100 80GB HBM3\0"

    def cuDeviceGetAttribute(self, attribute, ordinal):
        return _ATTRIBUTES[attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def cuDevicePrimaryCtxRetain(self, ordinal):
        return cu.CUcontext(_FIRST_CONTEXT + int(ordinal))

    def cuCtxGetCurrent(self):
        return cu.CUcontext(0 if self.current is None else _FIRST_CONTEXT + self._thread.devices[-1])

    def cuCtxGetDevice(self):
        return cu.CUdevice(self._context())

    def cuCtxPushCurrent(self, context):
        self._thread.devices.append(int(context) - _FIRST_CONTEXT)

    def cuCtxPopCurrent(self):
        self._context()
        return cu.CUcontext(_FIRST_CONTEXT + self._thread.devices.pop())

    def cuCtxSetCurrent(self, context):
        self._thread.devices[-1:] = [int(context) - _FIRST_CONTEXT] if int(context) else []

    def cuPointerGetAttribute(self, attribute, pointer):
        if (ordinal := self._mapped.get(pointer, device_at(pointer))) is None:
            raise _Refused("INVALID_VALUE")
        return self.is_managed if attribute.name.endswith("IS_MANAGED") else ordinal

    def cuMemHostRegister(self, pointer, nbytes, flags):
        self._mapped[pointer] = self._context()

    def cuMemHostGetDevicePointer(self, pointer, flags):
        if pointer not in self._mapped:
            raise _Refused("INVALID_VALUE")
        return cu.CUdeviceptr(pointer)

    def cuMemAlloc(self, nbytes):
        return self._allocate(self._context(), nbytes)

    def cuMemFree(self, pointer):
        del self.live[int(pointer)]

    def cuModuleLoadData(self, image):
        self._modules[handle := next(self._handles)] = SimpleNamespace(device=self._context(), image=image)
        return cu.CUmodule(handle)

    def cuModuleGetFunction(self, module, name):
        loaded = self._modules[int(module)]
        loaded.name = name.decode()
        self.loads.append((loaded.name, loaded.device))
        return cu.CUfunction(int(module))

    def cuFuncGetAttribute(self, attribute, function):
        return self.function_attributes[attribute.name.removeprefix("CU_FUNC_ATTRIBUTE_")]

    def cuOccupancyMaxPotentialClusterSize(self, function, config):
        return 16

    def cuOccupancyMaxActiveBlocksPerMultiprocessor(self, function, threads, shared_bytes):
        self._context()
        return min(1024 // threads, 233472 // (shared_bytes + 1024))

    def cuOccupancyMaxActiveClusters(self, function, config):
        threads = config.blockDimX * config.blockDimY * config.blockDimZ
        each = self.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, threads, config.sharedMemBytes)
        return each * 128 // math.prod(_launch_attributes(config)[0])

    def cuTensorMapEncodeTiled(self, *arguments):
        self._context()
        return cu.CUtensorMap()

    cuTensorMapEncodeIm2col = cuTensorMapEncodeTiled

    def cuStreamCreate(self, flags):
        return cu.CUstream(self.stream(self._context()))

    def cuStreamIsCapturing(self, stream):
        return cu.CUstreamCaptureStatus(int(stream) in self.capturing)

    def cuStreamBeginCapture(self, stream, mode):
        self.capturing.add(int(stream))

    def cuStreamEndCapture(self, stream):
        self.capturing.remove(int(stream))
        return self._new_handle()

    def cuThreadExchangeStreamCaptureMode(self, mode):
        self._thread.capture_mode, before = mode, self._thread.capture_mode
        return before

    def cuEventRecord(self, event, stream):
        self._context(stream)
        self._events[event] = int(stream)

    def cuStreamWaitEvent(self, stream, event, flags):
        self.waits.append((int(stream), self._events[event]))

    def cuEventElapsedTime(self, start, end):
        return 1.0

    def cuLaunchKernelEx(self, config, function, parameters, extra):
        loaded, stream = self._modules[int(function)], int(config.hStream)
        if loaded.device != self._context(stream):
            raise _Refused("INVALID_HANDLE")
        grid = config.gridDimX, config.gridDimY, config.gridDimZ
        block = config.blockDimX, config.blockDimY, config.blockDimZ
        cluster, starts_early = _launch_attributes(config)
        if not all(grid) or grid[0] >= 2**31 or max(grid[1:]) >= 2**16 or math.prod(block) > 1024:
            raise _Refused("INVALID_VALUE")
        if config.sharedMemBytes > _ATTRIBUTES["MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"]:
            raise _Refused("INVALID_VALUE")
        if math.prod(cluster) > 16 or np.any(np.remainder(grid, cluster)):
            raise _Refused("INVALID_CLUSTER_SIZE")
        together = any(
            each.id.name.endswith("COOPERATIVE") and each.value.cooperative for each in config.attrs
        )
        shape = grid, block, cluster, config.sharedMemBytes, starts_early
        values = _read(int(parameters), self._signatures[loaded.image])
        self.launches.append(
            Launched(loaded.name, *shape, stream, loaded.device, *values, stream in self.capturing, together)
        )

    def _mapped_array(self, shape, dtype):
        array = np.zeros(shape, dtype).view(_Mapped)
        self._mapped[array.ctypes.data] = self._context()
        return array

    def _device_array(self, shape, dtype, strides=None, stream=0):
        return self.array(shape, dtype, self.current or 0, stream, strides)


def _launch_attributes(config):
    values = {each.id.name.removeprefix("CU_LAUNCH_ATTRIBUTE_"): each.value for each in config.attrs}
    cluster = values["CLUSTER_DIMENSION"].clusterDim if "CLUSTER_DIMENSION" in values else None
    early = values.get("PROGRAMMATIC_STREAM_SERIALIZATION")
    return (
        (1, 1, 1) if cluster is None else (cluster.x, cluster.y, cluster.z),
        early is not None and bool(early.programmaticStreamSerializationAllowed),
    )


def _read(table, signature):
    """A kernel's arguments, and its arrays' pointers. Numba passes an array as 5 + 2 * ndim parameters."""

    def parameter(position, dtype):
        address = ctypes.c_void_p.from_address(table + 8 * position).value
        return np.frombuffer(ctypes.string_at(address, dtype.itemsize), dtype)[0].item()

    values, pointers, position = [], [], 0
    for ndim, dtype in signature:
        if ndim is not None:
            pointers.append(parameter(position + 4, np.dtype(np.uint64)))
            values.append(pointers[-1])
            position += 5 + 2 * ndim
        else:
            values.append(None if dtype is None or dtype.fields else parameter(position, dtype))
            position += 2 if dtype is not None and dtype.kind == "c" else 1
    return tuple(values), tuple(pointers)


class _Gpus:
    def __init__(self, fake):
        self._fake = fake

    def __getitem__(self, ordinal):
        return self._fake.on(ordinal)


def _forget_devices():
    of_driver = driver.has_library, driver.device_count, driver.primary_context
    for cached in (*of_driver, device.open_device, dlpack.stream_of):
        cached.cache_clear()
    shortcuts.forget()


@contextlib.contextmanager
def installed(compiles=False, kind=FakeDriver):
    """Unless `compiles`, a kernel gets a blank binary, which takes no time and is kept in no cache."""
    fake, blanks, binary_of = kind(), {}, device.binary_of

    def binary_with_known_parameters(source, arguments, arch):
        if compiles:
            binary = binary_of(source, arguments, arch)
        else:
            fields = dict.fromkeys(field.name for field in dataclasses.fields(compiler.Binary))
            fields |= {"cubin": b"%d" % next(fake._handles), "entry": source.function.__name__}
            key = source, compiler.compilation_key(arguments, arch)
            binary = blanks.setdefault(key, compiler.Binary(**fields))
        fake._signatures[binary.cubin] = [
            (len(leaf.shape) if isinstance(leaf, Buffer) else None, getattr(leaf, "dtype", None))
            for leaf in as_passed(arguments)
        ]
        return binary

    with pytest.MonkeyPatch.context() as patch:
        for name in dir(cu):
            if name.startswith("cu") and name[2].isupper():
                patch.setattr(cu, name, fake._function(name))
        patch.setattr(device, "binary_of", binary_with_known_parameters)
        # Numba allocates results beside arrays such as these, and a pipeline's tables.
        patch.setattr(cuda, "gpus", _Gpus(fake))
        patch.setattr(cuda, "device_array", fake._device_array)
        patch.setattr(cuda, "mapped_array", fake._mapped_array)
        _forget_devices()
        try:
            yield fake
        finally:
            _forget_devices()


@pytest.fixture
def fake(monkeypatch):
    """Import it into a test file or a conftest."""
    with installed() as fake_driver:
        yield fake_driver
        monkeypatch.undo()  # a patch over the fake, if undone later, would put the fake's function back
