"""What the pipelined ops ask of their arrays."""

import itertools
import math
import sys
from collections.abc import Sequence
from typing import Any

from credit_numba.dispatch.allocation import allocate
from credit_numba.dispatch.libraries import ANY_ARRAY, describe_input
from credit_numba.dispatch.torch_private import is_loaded
from credit_numba.errors import ArgumentError, ArgumentTypeError, brief
from credit_numba.intrinsics.convert import FLOAT32, HALF_DTYPES
from credit_numba.intrinsics.vector import VECTOR_BYTES
from credit_numba.kernel.buffer import Buffer
from credit_numba.ops.pipelined.workload import STATISTICS
from credit_numba.rowwise.frontend.refusals import refusal
from credit_numba.rowwise.frontend.tracer import Tracer
from credit_numba.rowwise.runtime import containers

_VECTOR_ELEMENTS = 8
# The copy engine takes 32-bit coordinates.
_MAX_LENGTH = 2**31 - 1
_PER_COLUMN = ("bias", *STATISTICS)


def check_choice(name: str, value: Any, choices: tuple[str | None, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ArgumentError(f"{name} is {brief(value)}; use one of {', '.join(map(repr, choices))}")


def is_per_column(name: str) -> bool:
    """Whether it names a bias or a norm's statistic, which may have any stride, and may be float32."""
    return name.startswith(_PER_COLUMN)


def take(given: dict[str, Any]) -> dict[str, Buffer]:
    """Describes the arrays, and refuses other objects, gradients and wrong dtypes."""
    named: dict[str, Buffer] = {}
    for name, value in given.items():
        if (array := describe_input(name, value)) is None:
            if isinstance(value, Tracer):
                raise refusal("a pipelined op takes whole matrices, so call it outside the row function")
            if containers.has_dask({name: value}) or containers.has_xarray({name: value}):
                raise ArgumentTypeError(
                    f"{name} is Dask's or xarray's, which only row ops take; pass np.asarray({name})"
                )
            raise ArgumentTypeError(f"{name} is a {type(value).__name__}; pass {ANY_ARRAY}")
        if getattr(value, "requires_grad", False) and sys.modules["torch"].is_grad_enabled():
            refuse_gradients([name], [value])
        named[name] = array
    refuse_tangents(list(given), list(given.values()))
    check_dtypes(named)
    return named


def refuse_gradients(names: Sequence[str], values: Sequence[Any]) -> None:
    for name, value in zip(names, values, strict=False):
        if value is not None and value.requires_grad:
            raise ArgumentError(
                f"{name} requires a gradient, which this op lacks; call it under torch.no_grad(), "
                f"or pass {name}.detach()"
            )


def refuse_tangents(names: Sequence[str], values: Sequence[Any]) -> None:
    for name, value in zip(names, values, strict=True):
        if _has_tangent(value):
            raise ArgumentError(
                f"{name} has a forward-mode tangent, which this op would lose; pass {name}.detach()"
            )


def check_dtypes(named: dict[str, Buffer]) -> None:
    dtype = named["x"].dtype
    for name, array in named.items():
        if is_per_column(name):
            if array.dtype not in (dtype, FLOAT32):
                raise ArgumentTypeError(f"{name} holds {array.dtype}; make it {dtype} like x, or float32")
        elif array.dtype not in HALF_DTYPES or array.dtype != dtype:
            raise ArgumentTypeError(
                f"{name} holds {array.dtype}; make x, the weights and any residual all float16, "
                "or all bfloat16"
            )


def as_extras(optional: dict[str, Buffer], **shapes: tuple[int, ...]) -> list[Buffer]:
    """The optional arrays that were given, in the order of their `shapes`."""
    extras = []
    for name, shape in shapes.items():
        if (array := optional.get(name)) is not None:
            if array.shape != shape:
                raise ArgumentError(f"{name} has shape {array.shape}; pass one of shape {shape}")
            extras.append(array._replace(writable=False) if is_per_column(name) else as_matrix(name, array))
    return extras


def _has_tangent(value: Any) -> bool:
    if not is_loaded("torch"):
        return False
    import torch

    return (
        isinstance(value, torch.Tensor) and torch.autograd.forward_ad.unpack_dual(value).tangent is not None
    )


def needs_dense_copy(name: str, array: Buffer) -> bool:
    """Whether it is a host array whose rows a kernel could not read. A device array like it is refused."""
    if array.device is not None or not array.shape or is_per_column(name):
        return False
    matrix = _merged(array, 1 if name in ("x", "residual") else len(array.shape) - 1)
    return not _has_dense_rows(matrix) or matrix.pointer % VECTOR_BYTES != 0


def dense_copy(host_array: Buffer) -> Buffer:
    copy = allocate(host_array, host_array.shape, host_array.dtype)
    copy.as_numpy()[...] = host_array.as_numpy()
    return copy


def check_length(what: str, length: int) -> None:
    """Rows are read and written 16 bytes at a time."""
    if length % _VECTOR_ELEMENTS or not 0 < length <= _MAX_LENGTH:
        raise ArgumentError(f"{what} is {length}; pad it to a positive multiple of 8, under 2**31")


def as_matrix(name: str, array: Buffer, column_axes: int = 1) -> Buffer:
    """The array as a matrix whose columns are its last axes. Refuses a layout that kernels cannot read."""
    matrix = _merged(array, column_axes)
    if (rows := matrix.shape[0]) > _MAX_LENGTH:
        raise ArgumentError(f"{name} has {rows} rows, over the limit of 2**31 - 1; pass it in parts")
    if rows and not _has_dense_rows(matrix):
        raise ArgumentError(
            f"{name} has strides {array.strides} in bytes; it needs dense rows, evenly spaced by a multiple "
            "of 16 bytes, so pass a C-contiguous copy"
        )
    if rows and array.pointer % VECTOR_BYTES:
        raise ArgumentError(f"{name} does not start at a multiple of 16 bytes; pass a copy")
    return matrix


def _merged(array: Buffer, column_axes: int) -> Buffer:
    cut = len(array.shape) - column_axes
    rows, columns = math.prod(array.shape[:cut]), math.prod(array.shape[cut:])
    pitch = _merged_stride(array.shape[:cut], array.strides[:cut], columns * array.dtype.itemsize)
    step = _merged_stride(array.shape[cut:], array.strides[cut:], 0)
    return array._replace(shape=(rows, columns), strides=(pitch, step), writable=False)


def _has_dense_rows(matrix: Buffer) -> bool:
    pitch, step = matrix.strides
    return step == matrix.dtype.itemsize and pitch >= matrix.shape[1] * step and not pitch % VECTOR_BYTES


def _merged_stride(shape: tuple[int, ...], strides: tuple[int, ...], if_single: int) -> int:
    """The stride of these axes taken as one, or -1 if they have none."""
    axes = [(length, stride) for length, stride in zip(shape, strides, strict=True) if length != 1]
    are_even = all([outer == length * inner for (_, outer), (length, inner) in itertools.pairwise(axes)])
    return -1 if not are_even else axes[-1][1] if axes else if_single
