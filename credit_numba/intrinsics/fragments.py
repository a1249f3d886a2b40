"""A thread's share of a matrix, as a tuple of registers. The simulator works on all of them at once."""

from collections.abc import Callable, Sequence

import numpy as np
from numba.cuda import types

from credit_numba.intrinsics.convert import BFLOAT16, PTX_HALF_TYPES
from credit_numba.intrinsics.definition import lowered_by
from credit_numba.intrinsics.emitter import Emitter, Value
from credit_numba.intrinsics.machine import Scalar

Fragment = Sequence[Scalar]


def register_list(first: int, count: int) -> str:
    """Operands of inline PTX, as a vector."""
    return "{" + ", ".join(f"${first + position}" for position in range(count)) + "}"


def zeros(count: int) -> Fragment:
    return (np.float32(0),) * count


@lowered_by(lambda code, function, *fragments: tuple(map(function, *fragments)))
def map_each(function: Callable[..., Scalar], *fragments: Fragment) -> Fragment:
    """`function` takes and returns float32. It may call only intrinsics whose meanings take arrays."""
    return tuple(function(*[np.array(fragment, np.float32) for fragment in fragments]))


def _emit_pack_pairs(code: Emitter, values: Fragment, dtype: np.dtype) -> tuple[Value, ...]:
    ptx = f"cvt.rn.{PTX_HALF_TYPES[dtype]}x2.f32 $0, $1, $2;"
    pairs = zip(values[::2], values[1::2], strict=True)
    return tuple(code.asm(ptx, [high.llvm, low.llvm], [types.uint32], pure=True) for low, high in pairs)


@lowered_by(_emit_pack_pairs)
def pack_pairs(values: Fragment, dtype: np.dtype) -> Fragment:
    """Round float32 values to half precision, two to a uint32, with the first in the low half."""
    return tuple(np.array(values, np.float32).astype(dtype).view(np.uint32).tolist())


def _emit_unpack_pairs(code: Emitter, pairs: Fragment, dtype: np.dtype) -> tuple[Value, ...]:
    ptx = "{ .reg .b16 low, high; mov.b32 {low, high}, $2; cvt.f32.f16 $0, low; cvt.f32.f16 $1, high; }"
    if dtype == BFLOAT16:
        ptx = "{ .reg .b32 low, high; shl.b32 low, $2, 16; and.b32 high, $2, 0xffff0000; "
        ptx += "mov.b32 $0, low; mov.b32 $1, high; }"
    return tuple(
        half for pair in pairs for half in code.asm(ptx, [pair.llvm], [types.float32] * 2, pure=True)
    )


@lowered_by(_emit_unpack_pairs)
def unpack_pairs(pairs: Fragment, dtype: np.dtype) -> Fragment:
    """The reverse of `pack_pairs`."""
    return tuple(np.array(pairs, np.uint32).view(dtype).astype(np.float32))
