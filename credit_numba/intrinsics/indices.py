"""Arithmetic on sizes and positions."""

from numba.cuda import types

from credit_numba.intrinsics.definition import lowered_by
from credit_numba.intrinsics.emitter import Emitter, Value
from credit_numba.intrinsics.machine import Scalar


@lowered_by(lambda code, value: code.value(value, types.int64))
def as_index(value: Scalar) -> int:
    """int64 on the GPU. Here it is Python's int, whose arithmetic is far quicker than a wrapping one's."""
    return int(value)


@lowered_by(lambda code, value: code.value(code.value(value, types.uint32), types.int64))
def short(value: Scalar) -> int:
    """`as_index` for a value from 0 to under 2**31, so that the compiler can work on it in 32 bits."""
    return int(value)


@lowered_by(
    lambda code, value: code.asm("mov.b64 $0, $1;", [code.value(value, types.int64).llvm], [types.int64])
)
def opaque(value: int) -> int:
    """The same index, from which the compiler must work out afresh, and at this place, whatever follows."""
    return value


def _emit_divide(code: Emitter, dividend: Scalar, divisor: Scalar) -> tuple[Value, ...]:
    operands = code.u32(dividend), code.u32(divisor)
    results = code.builder.udiv(*operands), code.builder.urem(*operands)
    return tuple(as_index(Value(code, types.uint32, result)) for result in results)


@lowered_by(_emit_divide)
def divide(dividend: Scalar, divisor: Scalar) -> tuple[int, int]:
    """`divmod` on unsigned 32-bit values.

    Numba's `//` and `%` have 64 bits and become calls, and one call makes a kernel's `wgmma`s run one by one.
    """
    return divmod(int(dividend) % 2**32, int(divisor) % 2**32)


def _emit_long_divide(code: Emitter, dividend: Scalar, divisor: Scalar) -> tuple[Value, ...]:
    operands = [code.value(each, types.int64).llvm for each in (dividend, divisor)]
    results = code.builder.udiv(*operands), code.builder.urem(*operands)
    return tuple(Value(code, types.int64, result) for result in results)


@lowered_by(_emit_long_divide)
def long_divide(dividend: Scalar, divisor: Scalar) -> tuple[int, int]:
    """`divmod` of any index by a positive size, without the tests for zero and for signs that `//` makes."""
    return divmod(int(dividend), int(divisor))
