"""What each argument of a row function is, and the shape that they broadcast to."""

import enum
import inspect
import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from credit_numba.dispatch.libraries import describe
from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.intrinsics.convert import BFLOAT16
from credit_numba.kernel.buffer import Buffer
from credit_numba.rowwise.tracer import is_supported


class Role(enum.Enum):
    ROW = "[..., N]"
    SHARED = "[N]"
    PER_ROW = "[..., 1]"


class Static(NamedTuple):
    """An argument that specialises the function."""

    value: Any


Argument = Buffer | Static | int | float


def take(name: str, value: Any) -> Argument:
    if type(value) is float or type(value) is Buffer:
        return value
    if isinstance(value, tuple) and all(isinstance(member, int | float | str | None) for member in value):
        return Static(value)
    if isinstance(value, list | tuple):
        try:
            value = np.asarray(value)
        except (ValueError, TypeError, RuntimeError) as error:
            raise ArgumentTypeError(
                f"{name} is a {type(value).__name__} that makes no array: {error}"
            ) from None
    if isinstance(value, np.ndarray) and not (value.dtype.isnative and value.flags.aligned):
        value = value.astype(value.dtype.newbyteorder("="))
    if (buffer := describe(name, value)) is not None:
        return buffer
    if isinstance(value, np.bool_ | np.integer | np.floating | BFLOAT16.type):
        value = value.item()
    is_dtype = isinstance(value, np.dtype) or type(value).__name__ == "dtype"
    # Not any callable object: its state could change behind a compiled kernel.
    is_function = (
        inspect.isfunction(value) or isinstance(value, np.ufunc | type) or hasattr(value, "__wrapped__")
    )
    if value is None or is_dtype or is_function or isinstance(value, bool | str | enum.Enum):
        return Static(value)
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return value
    if isinstance(value, int | float):
        return float(value)
    raise ArgumentTypeError(
        f"{name} is a {type(value).__name__}; pass a NumPy, CuPy, PyTorch or Numba array, a real number, "
        "a bool, a string, a dtype, a plain function or None"
    )


@dataclass(frozen=True)
class Batch:
    """The rows of one call."""

    leading: tuple[int, ...]
    width: int
    roles: dict[str, Role]
    buffers: dict[str, Buffer]  # each broadcast to `[*leading, N]` or `[*leading, 1]`

    @property
    def rows(self) -> int:
        return math.prod(self.leading)


def broadcast(arguments: dict[str, Argument], per_row: Collection[str]) -> Batch:
    buffers = {name: value for name, value in arguments.items() if isinstance(value, Buffer)}
    for name, buffer in buffers.items():
        if not is_supported(buffer.dtype):
            raise ArgumentTypeError(
                f"{name} has dtype {buffer.dtype}; convert it to float16, bfloat16, float32, float64, bool, "
                "or an integer type below uint64"
            )
    rank = max((len(buffer.shape) for name, buffer in buffers.items() if name not in per_row), default=0)
    if rank == 0:
        raise ArgumentTypeError(f"none of {', '.join(arguments)} is a row; pass an array of shape [..., N]")
    given = {name: buffer.shape for name, buffer in buffers.items()}
    for name in buffers.keys() & per_row:
        buffers[name] = _with_unit_axis(name, buffers[name], rank)
    try:
        *leading, width = np.broadcast_shapes(*(buffer.shape for buffer in buffers.values()))
    except ValueError:
        shapes = ", ".join(f"{name} {shape}" for name, shape in given.items())
        raise ArgumentError(
            f"the shapes {shapes} do not broadcast; rows are [..., N], an array shared by all rows is [N], "
            "and one value per row is [..., 1]"
        ) from None

    def role(name: str, shape: tuple[int, ...]) -> Role:
        if name in per_row or not shape or shape[-1] != width:
            return Role.PER_ROW
        return Role.SHARED if len(shape) == 1 < rank else Role.ROW

    roles = {name: role(name, buffer.shape) for name, buffer in buffers.items()}
    stretched = {
        name: _stretch(buffer, (*leading, 1 if roles[name] is Role.PER_ROW else width))
        for name, buffer in buffers.items()
    }
    return Batch(tuple(leading), width, roles, stretched)


def _with_unit_axis(name: str, buffer: Buffer, rank: int) -> Buffer:
    if len(buffer.shape) < rank:
        return buffer._replace(shape=(*buffer.shape, 1), strides=(*buffer.strides, 0))
    if buffer.shape[-1] != 1:
        raise ArgumentError(
            f"{name} has shape {buffer.shape}; it holds one value per row, so pass [...] or [..., 1]"
        )
    return buffer


def _stretch(buffer: Buffer, shape: tuple[int, ...]) -> Buffer:
    kept = [0 if length == 1 else stride for length, stride in zip(buffer.shape, buffer.strides, strict=True)]
    return buffer._replace(
        shape=shape, strides=(*[0] * (len(shape) - len(kept)), *kept), writable=False, owner=None
    )
