"""The driver calls of a `Copy`: for each band, a wait on its semaphore, and then a copy."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings import driver as cu

from credit_numba.gpu.driver import checked
from credit_numba.kernel.backend import Backend, BoundKernel
from credit_numba.kernel.launch import Launch
from credit_numba.kernel.limits import WARP_SIZE
from credit_numba.sync import kernels

_AT_LEAST = int(cu.CUstreamWaitValue_flags.CU_STREAM_WAIT_VALUE_GEQ)


class Transfer(NamedTuple):
    bands: np.ndarray  # on the host
    check: tuple[Any, ...]  # the arguments of `kernels.check_bands`
    copy: tuple[Any, ...]  # those of `kernels.copy_bands`


class Copier:
    """Its methods take the values of a `Transfer` like this one. An array may be given as its address."""

    simulated: BoundKernel

    def __init__(self, backend: Backend, like: Transfer) -> None:
        self.check = backend.bind(kernels.CHECK_BANDS, Launch((1, 1, 1), (WARP_SIZE, 1, 1)), like.check)
        if backend.device is None:
            self.simulated = backend.bind(kernels.COPY_BANDS, Launch((1, 1, 1), (1, 1, 1)), like.copy)
        counters, _, _, step, source, _ = like.copy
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
            checked(cu.cuMemcpyAsync(destination + start, source + start, end - start, stream))

    def whole(self, values: Sequence[Any], stream: int) -> None:
        _, source, destination = _addresses(values)
        if self._bytes:
            checked(cu.cuMemcpyAsync(destination, source, self._bytes, stream))


def _addresses(values: Sequence[Any]) -> list[int]:
    counters, *_, source, destination = values
    return [each if type(each) is int else each.pointer for each in (counters, source, destination)]
