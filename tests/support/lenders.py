"""Arrays that offer DLPack and nothing else."""

import ctypes
from types import SimpleNamespace

import numpy as np

from credit_numba.dispatch import dlpack


class Lender:
    """It wraps any array with `__dlpack__`."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class OldLender(Lender):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


class StandardLender(Lender):
    """With as much of the array API standard as makes a new array."""

    device = "cpu"

    def __array_namespace__(self):
        def empty(shape, *, dtype, device):
            return StandardLender(np.empty(shape, dtype))

        return SimpleNamespace(empty=empty, float32=np.float32)


class FakeLender:
    """A float32 array on the fake driver's GPU. It notes the streams that it is asked to be ready on."""

    def __init__(self, fake, shape, device=0):
        self.memory, self.device, self.streams = fake.array(shape, device=device), device, []

    def __dlpack__(self, *, stream, max_version):
        self.streams.append(stream)
        capsule = np.empty(self.memory.shape, np.float32).__dlpack__(max_version=max_version)
        dlpack._contents(capsule)[0].data = ctypes.c_void_p(self.memory.pointer)
        return capsule

    def __dlpack_device__(self):
        return 2, self.device


class ManagedLender(FakeLender):
    def __dlpack_device__(self):
        return 13, 0
