"""A call's new arrays: its results, and the scratch that it drops on return."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from credit_numba.dispatch.launch_cache.recording import listening
from credit_numba.dispatch.libraries import CuPy, Numba, NumPy, Torch, owner_library
from credit_numba.errors import ArgumentError
from credit_numba.gpu import driver
from credit_numba.kernel.buffer import Buffer, dense_strides


def model_among(buffers: Iterable[Buffer]) -> Buffer:
    """The array that a call allocates beside: the first on a device, or else the first."""
    return max(buffers, key=lambda buffer: buffer.device is not None)


def can_permute(like: Buffer) -> bool:
    """Whether `allocate` takes axes in any order. DLPack has no way to ask for that."""
    return like.owner is None or isinstance(owner_library(like), NumPy | Torch | CuPy | Numba)


def allocate(like: Buffer, shape: tuple[int, ...], dtype: np.dtype, axes: Sequence[int] = ()) -> Buffer:
    """A dense array of the same library as `like`, and beside it. `axes` are as in `dense_strides`."""
    if all(shape):
        check_scratch(like)
    library: Any = owner_library(like)
    strides = dense_strides(shape, dtype.itemsize, axes)
    permuted = () if list(axes) == sorted(axes) else (strides,)
    array, pointer = library.empty(like, shape, dtype, *permuted)
    made = Buffer(pointer, shape, strides, dtype, like.device, True, array)
    if (recording := listening.get()) is not None:
        recording.allocations.append(made)
    return made


def model_for_scratch(buffers: Iterable[Buffer]) -> Buffer:
    check_scratch(model := model_among(buffers))
    return model


def refuses_captured_scratch(model: Buffer) -> bool:
    """Whether a CUDA graph can capture a call beside this array, but only if the call allocates nothing."""
    return (
        model.device is not None
        and model.owner is not None
        and isinstance(owner_library(model), CuPy | Numba)
    )


def check_scratch(model: Buffer) -> None:
    """Only PyTorch keeps new memory for a CUDA graph. Elsewhere a replay would write to its next owner."""
    if model.device is None or isinstance(library := owner_library(model), Torch):
        return
    if stream := library.stream(model):  # the default stream cannot be captured
        with driver.on_device(model.device):
            if driver.is_capturing(stream):
                raise ArgumentError(
                    "a CUDA graph is being captured, and only PyTorch would keep this call's new results and "
                    "scratch memory for it; pass out= for every result of a call that needs no scratch, "
                    "pass PyTorch tensors, or call it outside the graph"
                )
