"""Hopper's tensor cores: `wgmma`, which needs sm_90a. Four warps, from a multiple of four, call together.

Accumulators pass through `fence`, `multiply` and `wait`, which stops the compiler from moving a use of them
past either end. In between they cannot be read.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.cuda import types

from credit_numba.intrinsics.convert import PTX_HALF_TYPES
from credit_numba.intrinsics.definition import intrinsic, lowered_by
from credit_numba.intrinsics.emitter import Emitter, Value
from credit_numba.intrinsics.fragments import Fragment, register_list
from credit_numba.intrinsics.machine import Array, thread
from credit_numba.intrinsics.tensor_map import SWIZZLE_ALIGNMENT, shared_address

# A descriptor counts addresses and offsets in these.
DESCRIPTOR_UNIT = 16
ADDRESS_MASK = 0x3FFF
LEADING_OFFSET_BIT, STRIDE_OFFSET_BIT, SWIZZLE_BIT = 16, 32, 62
SWIZZLE_128_BYTES = 1
# The stride is from one group of 8 rows to the next. Swizzled K-major operands ignore the leading offset.
_LAYOUT = (
    SWIZZLE_128_BYTES << SWIZZLE_BIT
    | SWIZZLE_ALIGNMENT // DESCRIPTOR_UNIT << STRIDE_OFFSET_BIT
    | 1 << LEADING_OFFSET_BIT
)


def describe(tile: Array) -> Any:
    """The address field of the descriptor of a tile that `load_box` fills, in dynamic shared memory.

    Adding `n // DESCRIPTOR_UNIT` moves it by n bytes: along the rows, or down by whole groups of 8.
    """
    return shared_address(tile) // DESCRIPTOR_UNIT & ADDRESS_MASK


def _in_place(
    code: Emitter, ptx: str, sums: Fragment, descriptors: Sequence[Any] = (), held: Fragment = ()
) -> Fragment:
    """`sums` are both the first operands and the results, in the same registers."""
    count = len(sums)
    operands = [code.value(each).llvm for each in held]
    operands += [code.value(each, types.int64).llvm for each in descriptors]
    operands += [code.value(each).llvm for each in sums]
    inputs = [*["r"] * len(held), *["l"] * len(descriptors), *map(str, range(count))]
    constraints = [*["=f"] * count, *inputs, "~{memory}"]
    results = ir.LiteralStructType([ir.FloatType()] * count)
    signature = ir.FunctionType(results, [operand.type for operand in operands])
    instruction = ir.InlineAsm(signature, ptx, ",".join(constraints), side_effect=True)
    call = code.builder.call(instruction, operands, attrs=["nounwind", "convergent"])
    return tuple(Value(code, types.float32, code.builder.extract_value(call, at)) for at in range(count))


@lowered_by(lambda code, sums: _in_place(code, "wgmma.fence.sync.aligned;", sums))
def fence(sums: Fragment) -> Fragment:
    """Hand accumulators to the tensor cores, after any other instruction has touched them."""
    return thread().warpgroup().fence(sums)


def _product(sums: Fragment, dtype: np.dtype) -> str:
    count, half = len(sums), PTX_HALF_TYPES[dtype]
    return f"wgmma.mma_async.sync.aligned.m64n{2 * count}k16.f32.{half}.{half} {register_list(0, count)}"


def _descriptor(start: Any) -> Any:
    """Only the low word varies, which halves the arithmetic between two products."""
    return ((start + _LAYOUT % 2**32) & (2**32 - 1)) + (_LAYOUT >> 32 << 32)


def _emit_multiply(code: Emitter, sums: Fragment, a: Any, b: Any, dtype: np.dtype) -> Fragment:
    # The constants: add to the accumulators, negate neither operand, and transpose neither.
    ptx = f"{_product(sums, dtype)}, ${len(sums)}, ${len(sums) + 1}, 1, 1, 1, 0, 0;"
    return _in_place(code, ptx, sums, [_descriptor(a), _descriptor(b)])


@lowered_by(_emit_multiply)
def multiply(sums: Fragment, a: int, b: int, dtype: np.dtype) -> Fragment:
    """Start `sums + a @ b.T`, for the places of 64 × 16 and `2 * len(sums)` × 16 elements.

    Each warp holds 16 rows, laid out as a run of `mma.sync` accumulators from left to right.
    """
    return thread().warpgroup().multiply(sums, int(a) + _LAYOUT, int(b) + _LAYOUT, dtype)


def _emit_multiply_held(code: Emitter, sums: Fragment, a: Fragment, b: Any, dtype: np.dtype) -> Fragment:
    ptx = f"{_product(sums, dtype)}, {register_list(len(sums), len(a))}, ${len(sums) + len(a)}, 1, 1, 1, 0;"
    return _in_place(code, ptx, sums, [_descriptor(b)], a)


@lowered_by(_emit_multiply_held)
def multiply_held(sums: Fragment, a: Fragment, b: int, dtype: np.dtype) -> Fragment:
    """`multiply` with each warp's 16 × 16 of `a` in registers, as for `mma.sync`, loaded before `fence`."""
    return thread().warpgroup().multiply(sums, tuple(a), int(b) + _LAYOUT, dtype)


@intrinsic(types.void(), "wgmma.commit_group.sync.aligned;", convergent=True)
def commit() -> None:
    """Make one group of the products started since the last."""
    thread().warpgroup().commit()


@lowered_by(lambda code, sums, pending: _in_place(code, f"wgmma.wait_group.sync.aligned {pending};", sums))
def wait(sums: Fragment, pending: int) -> Fragment:
    """Wait for all but the warp's last `pending` groups. Only then may their operands be overwritten."""
    return thread().warpgroup().wait(sums, pending)
