"""`ufunc.reduce` on tracers, for the ufuncs that have no function such as `np.sum` of their own."""

import functools
from typing import Any

import numpy as np

from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.tracer import implements
from credit_numba.rowwise.functions.lines import axis_of
from credit_numba.rowwise.functions.special import logsumexp


def _by_halves(ufunc: np.ufunc, array: Any, axis: Any = 0, *, keepdims: bool = False) -> Any:
    """For an operation that does not care about order."""
    rest: Any = np.ravel(array) if axis is None else np.moveaxis(array, axis_of(array, axis), 0)
    if not len(rest):
        raise refusals.refusal(f"{ufunc.__name__}.reduce has an empty array; give it at least one element")
    rest = ufunc(rest, 0) if ufunc is np.hypot else rest
    while half := len(rest) // 2:
        rest = np.concatenate([ufunc(rest[:half], rest[half : 2 * half]), rest[2 * half :]])
    result = rest[0]
    if ufunc is not np.hypot and result.dtype.kind == "f":
        return ufunc(result, result)  # which refuses floats
    return np.expand_dims(result, tuple(range(array.ndim)) if axis is None else axis) if keepdims else result


_BY_UFUNC: dict[str, Any] = {
    "logical_and": np.all,
    "logical_or": np.any,
    "logical_xor": lambda a, axis, *, keepdims=False: np.count_nonzero(a, axis, keepdims=keepdims) % 2 == 1,
    "fmax": np.nanmax,
    "fmin": np.nanmin,
    "logaddexp": lambda a, axis, *, keepdims=False: logsumexp(a, axis, keepdims=keepdims),
}
for _name, _function in _BY_UFUNC.items():
    implements(f"{_name}.reduce", masked=True)(_function)
for _ufunc in (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.hypot):
    implements(f"{_ufunc.__name__}.reduce")(functools.partial(_by_halves, _ufunc))
