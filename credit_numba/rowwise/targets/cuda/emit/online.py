"""Sums that are measured from a number which changes as more of the row is seen. This is macro code.

Each kind names its totals by their keys in a mapping or a tuple: their nodes, or their places in a stage.
"""

from typing import Any

import numpy as np

from credit_numba.intrinsics.arithmetic import OPERATIONS, add, less, maximum, multiply, multiply_add, where
from credit_numba.intrinsics.bits import scalar_dtype
from credit_numba.intrinsics.convert import FLOAT32
from credit_numba.rowwise.staging.passes import Recentred, Rescaled

Sum = Rescaled | Recentred
_subtract = OPERATIONS["subtract"]


def origin_of(each: Sum, totals: Any) -> Any:
    """What the sum is measured from, in place of its shift, among the elements that have these totals."""
    if isinstance(each, Rescaled):
        # Infinity less infinity would be NaN. From any number but the nearest finite one, the move to the
        # function's own shift could multiply 0 by infinity.
        largest = np.finfo(scalar_dtype(totals[each.maximum])).max
        return OPERATIONS["minimum"](maximum(totals[each.maximum], -largest), largest)
    dtype = scalar_dtype(total := totals[each.summed])
    count = maximum(totals[each.counted], dtype.type(1))
    if dtype != FLOAT32:
        return OPERATIONS["divide"](total, count)
    return OPERATIONS["quotient"](total, count, OPERATIONS["quick_reciprocal"](count))


def moving(each: Sum) -> tuple[int, ...]:
    """The totals that depend on the origin."""
    return (each.total,) if isinstance(each, Rescaled) else (each.total, each.gaps)


def moved(each: Sum, totals: Any, origin: Any) -> dict[int, Any]:
    """Those totals, as they would be from this origin."""
    if isinstance(each, Rescaled):
        factor = OPERATIONS["exp"](_subtract(totals[each.maximum], origin))
        return {each.total: multiply(totals[each.total], factor)}
    # The sum of the gaps makes up for the rounding of the origin, which beside a large mean is not small.
    step = _subtract(origin_of(each, totals), origin)
    gaps = multiply_add(totals[each.counted], step, totals[each.gaps])
    growth, infinity = multiply(step, add(totals[each.gaps], gaps)), scalar_dtype(step).type(np.inf)
    # Finite numbers may overflow, but never make NaN.
    growth = where(less(OPERATIONS["absolute"](growth), infinity), growth, infinity)
    return {each.gaps: gaps, each.total: add(totals[each.total], growth)}


def finished(each: Sum, totals: Any) -> Any:
    """The function's own sum, from the whole row's totals and its shift."""
    shift = totals[each.shift]
    if isinstance(each, Rescaled):
        return moved(each, {**totals, each.maximum: origin_of(each, totals)}, shift)[each.total]
    zero, infinity = map(scalar_dtype(shift).type, (0, np.inf))
    squares = maximum(moved(each, totals, shift)[each.total], zero)
    # An infinite element has made NaN, which it does not if the shift is the other infinity.
    is_opposite = OPERATIONS["equal"](multiply(totals[each.summed], shift), -infinity)
    is_opposite = is_opposite & OPERATIONS["equal"](OPERATIONS["absolute"](shift), infinity)
    return where(OPERATIONS["not_equal"](shift, shift), shift, where(is_opposite, infinity, squares))
