"""A fake driver whose memory has contents. A stream does its work only when the host waits for that stream.

So a copy that is not waited for, or a buffer that is reused too soon, gives a wrong result. The simulator
runs the kernels.
"""

import collections
import contextlib
import ctypes
import threading

import numpy as np
import pytest
from cuda.bindings import driver as cu

import credit_numba as credit
from credit_numba.dispatch.placement import Simulated
from credit_numba.gpu.device import Device
from credit_numba.kernel.buffer import Buffer, aligned_empty
from credit_numba.kernel.nested import leaves
from tests.support import fake_driver
from tests.support.fake_driver import FakeDriver, _read, _Refused, device_at


def _poisoned(nbytes):
    memory = aligned_empty((nbytes,), np.dtype(np.uint8))
    memory[...] = 0xFF
    return memory


def _holder(allocations, address, nbytes):
    for start, memory in list(allocations.items()):
        if start <= address and address + nbytes <= start + len(memory):
            return memory[address - start :]
    return None


class MovingDriver(FakeDriver):
    def __init__(self):
        super().__init__()
        self.pinned, self.kernels = {}, {}
        self.copies = []  # (destination, source, bytes)
        self.most_bytes = self.most_busy_streams = 0
        self.total_bytes = 2**30
        self._memory, self._queues = {}, collections.defaultdict(list)
        self._engine = threading.RLock()

    def pinned_copy(self, array):
        memory = self.pinned[self.cuMemHostAlloc(array.nbytes, 0)]
        copy = memory.view(array.dtype).reshape(array.shape)
        copy[...] = array
        return copy

    def _queue(self, stream, work):
        self._context(stream)
        with self._engine:
            self._queues[int(stream)].append(work)
            self.most_busy_streams = max(self.most_busy_streams, sum(map(bool, self._queues.values())))

    def _on_host(self, address, nbytes):
        if device_at(address) is None:
            return address
        memory = _holder(self._memory, address, nbytes)
        assert memory is not None, "it lies outside every live allocation"
        return memory.ctypes.data

    def cuDeviceTotalMem(self, device):
        return self.total_bytes

    def cuMemAlloc(self, nbytes):
        if not nbytes:
            raise _Refused("INVALID_VALUE")
        self._memory[pointer := super().cuMemAlloc(nbytes)] = _poisoned(nbytes)
        self.most_bytes = max(self.most_bytes, sum(self.live.copy().values()))
        return pointer

    def cuMemFree(self, pointer):
        super().cuMemFree(pointer)
        del self._memory[int(pointer)]

    def cuMemHostAlloc(self, nbytes, flags):
        memory = _poisoned(nbytes)
        self.pinned[memory.ctypes.data] = memory
        return memory.ctypes.data

    def cuMemFreeHost(self, pointer):
        del self.pinned[pointer]

    def cuPointerGetAttributes(self, count, attributes, pointer):
        assert attributes == [cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE] * count
        is_pinned = _holder(self.pinned, pointer, 1) is not None
        return [int(cu.CUmemorytype.CU_MEMORYTYPE_HOST) if is_pinned else 0]

    def cuMemcpyAsync(self, destination, source, nbytes, stream):
        def move():
            ctypes.memmove(self._on_host(destination, nbytes), self._on_host(source, nbytes), nbytes)

        self.copies.append((destination, source, nbytes))
        self._queue(stream, move)

    def cuStreamSynchronize(self, stream):
        self._context(stream)
        with self._engine:
            while queue := self._queues[int(stream)]:
                queue.pop(0)()

    def cuStreamDestroy(self, stream):
        assert not self._queues[int(stream)], "the stream still has work"
        del self._streams[int(stream)]

    def cuLaunchKernelEx(self, config, function, parameters, extra):
        super().cuLaunchKernelEx(config, function, parameters, extra)
        kernel, layouts = self.kernels[int(parameters)]
        values, _ = _read(int(parameters), self._signatures[self._modules[int(function)].image])

        def placed(layout, value):
            if not isinstance(layout, Buffer):
                return value
            low, high = layout._replace(pointer=value).extent
            return layout._replace(pointer=self._on_host(low, high - low) + value - low)

        def run():
            with credit.simulate(seed=1):
                kernel(list(map(placed, layouts, values)), None)

        self._queue(config.hStream, run)


@contextlib.contextmanager
def installed():
    bind = Device.bind

    def bind_and_simulate(self, source, launch, arguments):
        launcher = bind(self, source, launch, arguments)
        simulated = Simulated(self.limits).bind(source, launch, arguments)
        fake.kernels[launcher._address] = simulated, list(leaves(arguments))
        return launcher

    with fake_driver.installed(kind=MovingDriver) as fake, pytest.MonkeyPatch.context() as patch:
        patch.setattr(Device, "bind", bind_and_simulate)
        yield fake
