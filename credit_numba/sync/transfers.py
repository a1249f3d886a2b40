"""The driver calls of a `Copy`: for each band, a wait on its semaphore, and then a copy."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings import driver as cu

from credit_numba.gpu.driver import checked, primary_context
from credit_numba.kernel.backend import Backend, BoundKernel
from credit_numba.kernel.launch import Launch
from credit_numba.kernel.limits import WARP_SIZE
from credit_numba.sync import kernels

_IS_MANAGED = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_IS_MANAGED
_AT_LEAST = int(cu.CUstreamWaitValue_flags.CU_STREAM_WAIT_VALUE_GEQ)


class Transfer(NamedTuple):
    bands: np.ndarray  # on the host
    check: tuple[Any, ...]  # the arguments of `kernels.check_bands`
    copy: tuple[Any, ...]  # those of `kernels.copy_bands`


class Copier:
    """Submits one `Copy`. Its methods take the leaves of a `Transfer`'s arguments, or arrays' addresses."""

    simulated: BoundKernel

    def __init__(self, backend: Backend, like: Transfer) -> None:
        self.check = backend.bind(kernels.CHECK_BANDS, Launch((1, 1, 1), (WARP_SIZE, 1, 1)), like.check)
        if backend.device is None:
            self.simulated = backend.bind(kernels.COPY_BANDS, Launch((1, 1, 1), (1, 1, 1)), like.copy)
        counters, _, _, step, source, destination = like.copy
        self._contexts: list[Any] = []  # of the destination and the source, if they are on two GPUs
        if backend.device is not None and destination.device not in (None, backend.device):
            self._contexts = [primary_context(destination.device), primary_context(backend.device)]
        self._bytes, step = source.size * source.dtype.itemsize, int(step) * source.dtype.itemsize
        self._bands = [
            (semaphore * counters.dtype.itemsize, posts, first * step, min((last + 1) * step, self._bytes))
            for semaphore, posts, first, last in like.bands.tolist()
            if self._bytes
        ]

    def in_bands(self, values: Sequence[Any], stream: int) -> None:
        counters, source, destination = _addresses(values)
        for semaphore, posts, start, end in self._bands:
            checked(cu.cuStreamWaitValue32(stream, counters + semaphore, posts, _AT_LEAST))
            self._copy(destination + start, source + start, end - start, stream)

    def whole(self, values: Sequence[Any], stream: int) -> None:
        _, source, destination = _addresses(values)
        if self._bytes:
            self._copy(destination, source, self._bytes, stream)

    def _copy(self, destination: int, source: int, nbytes: int, stream: int) -> None:
        # Without peer access, a plain copy fails on pooled memory, such as PyTorch's expandable segments.
        if self._contexts:
            there, here = self._contexts
            checked(cu.cuMemcpyPeerAsync(destination, there, source, here, nbytes, stream))
        else:
            checked(cu.cuMemcpyAsync(destination, source, nbytes, stream))


def can_wait_for_bands(values: Sequence[Any]) -> bool:
    """A stream cannot wait on managed memory, which is where some allocators put the counters."""
    return not checked(cu.cuPointerGetAttribute(_IS_MANAGED, _addresses(values)[0]))


def _addresses(values: Sequence[Any]) -> list[int]:
    counters, *_, source, destination = values
    return [each if type(each) is int else each.pointer for each in (counters, source, destination)]
