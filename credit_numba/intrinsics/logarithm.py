"""The natural logarithm of a float32, in a third to two thirds of libdevice's instructions.

The hardware's log2 is right at every special value, but near 1 its error is about 2e-7 however small the
result. There a polynomial takes over.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.cuda import types

from credit_numba.intrinsics.definition import Intrinsic
from credit_numba.intrinsics.emitter import Emitter, Value


class Polynomial(NamedTuple):
    """`log(1 + t)` as `t + t * t * (c[0] + c[1] * t + ...)`, with the least relative error in an interval."""

    centre: float
    radius: float
    coefficients: tuple[float, ...]


# Outside this interval the logarithm is over 1/2, so the hardware's error is within 4 in the last place.
PRECISE = Polynomial(
    1.125,
    0.53125,
    (
        *(-0.4999995, 0.33332813, -0.2500391, 0.20026177, -0.16605493),
        *(0.13861132, -0.12614077, 0.13734685, -0.12347899, 0.051182423),
    ),
)
# A relative error of up to 1.5e-6, just outside the interval. The absolute error is no larger than above.
COARSE = Polynomial(1, 0.125, (-0.49998727, 0.33331728, -0.25328144, 0.20320159))


def _literal(number: float) -> str:
    return f"0f{int(np.float32(number).view(np.uint32)):08X}"


def logarithm(near_one: Polynomial, takes_subnormals: bool) -> Intrinsic:
    """Subnormal numbers cost three more instructions, and change the result of no other number."""
    highest, *others = map(_literal, reversed(near_one.coefficients))
    horner = " ".join(f"fma.rn.f32 series, series, t, {each};" for each in others)
    ptx = f"""{{ .reg .f32 result, t, distance, series; .reg .pred near;
        lg2.approx{"" if takes_subnormals else ".ftz"}.f32 result, $1;
        mul.rn.f32 result, result, {_literal(math.log(2))};
        sub.rn.f32 t, $1, {_literal(1)}; sub.rn.f32 distance, $1, {_literal(near_one.centre)};
        abs.f32 distance, distance; setp.lt.f32 near, distance, {_literal(near_one.radius)};
        mov.f32 series, {highest}; {horner} mul.rn.f32 series, series, t;
        @near fma.rn.f32 result, series, t, t; mov.f32 $0, result; }}"""

    def log(value: Any) -> Any:
        """On one number. The hardware's part is NumPy's."""
        if not abs(value - near_one.centre) < near_one.radius:
            return np.log(value if takes_subnormals else value * (abs(value) >= 2.0**-126))
        t, series = float(value) - 1, 0.0
        for coefficient in reversed(near_one.coefficients):
            series = series * t + coefficient
        return np.float32(series * t * t + t)

    def emit(code: Emitter, value: Value) -> Value:
        return code.asm(ptx, [value.llvm], [types.float32], pure=True)

    return Intrinsic(log, emit)
