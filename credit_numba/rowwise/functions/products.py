"""Dot products, products with small matrices, and outer products."""

from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import INT64
from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.promotion import is_float
from credit_numba.rowwise.frontend.tracer import Tracer, implements, lift, tracers_in
from credit_numba.rowwise.functions.shapes import common_shape

MOST_PRODUCTS = 2**22


def _operands(*given: Any) -> list[Any]:
    graph = next(tracers_in(given)).graph
    return [each if isinstance(each, Tracer) else lift(graph, each, given) for each in given]


def _contracted(left: Any, right: Any, axis: int = -1) -> Any:
    """Sums their products along an axis, which counts from the end."""
    if not (left.is_masked or right.is_masked):
        if left.shape[axis] != right.shape[axis] and left.is_row and right.is_row:
            raise refusals.refusal(
                f"this multiplies axes of {left.shape[axis]} and {right.shape[axis]} elements; "
                "slice or transpose them to match"
            )
        count = int(np.prod(common_shape([left, right])))
        if count > max(MOST_PRODUCTS, left.size, right.size):
            raise refusals.refusal(
                f"this matrix product takes {count:,} multiplications in each row, over the limit of "
                f"{MOST_PRODUCTS:,}; multiply outside the row function, and pass the result"
            )
    # Integers are summed in 64 bits, so their products must not wrap first.
    is_integer = not (is_float(left) or is_float(right))
    return ((np.astype(left, INT64) if is_integer else left) * right).sum(axis)


@implements("matmul", masked=True)
def _matmul(left: Any, right: Any) -> Any:
    left, right = _operands(left, right)
    if not (left.ndim and right.ndim):
        return left * right
    if right.ndim == 1:
        return _contracted(left, right)
    if left.ndim == 1:
        return _contracted(left, np.swapaxes(right, -1, -2))
    return _contracted(left[..., :, None, :], np.swapaxes(right, -1, -2)[..., None, :, :])


@implements("inner", masked=True)
def _inner(left: Any, right: Any) -> Any:
    left, right = _operands(left, right)
    if not (left.ndim and right.ndim):
        return left * right
    return _contracted(
        left[(..., *[None] * (right.ndim - 1), slice(None))] if right.ndim > 1 else left, right
    )


@implements("dot", masked=True)
def _dot(a: Any, b: Any) -> Any:
    a, b = _operands(a, b)
    return _inner(a, np.swapaxes(b, -1, -2) if a.ndim and b.ndim > 1 else b)


@implements("vdot", masked=True)
def _vdot(left: Any, right: Any) -> Any:
    return _inner(*[np.ravel(each) if each.ndim > 1 else each for each in _operands(left, right)])


@implements("vecdot", masked=True)
def _vecdot(left: Any, right: Any, *, axis: Any = -1) -> Any:
    left, right = _operands(left, right)
    if not (left.ndim and right.ndim):
        return left * right
    return _contracted(*[each if each.is_masked else np.moveaxis(each, axis, -1) for each in (left, right)])


@implements("ufunc.outer")
def _ufunc_outer(ufunc: np.ufunc, left: Any, right: Any) -> Any:
    left, right = _operands(left, right)
    return ufunc(np.reshape(left, left.shape + (1,) * right.ndim), right)


@implements("outer")
def _outer(a: Any, b: Any) -> Any:
    return _ufunc_outer(np.multiply, *map(np.ravel, _operands(a, b)))
