"""NumPy's reductions along the row, and indexing, on tracers."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import INT64
from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.promotion import (
    as_bool,
    is_float,
    positions_as,
    promoted,
    result_dtype,
    working_dtype,
)
from credit_numba.rowwise.frontend.tracer import FUNCTIONS, Tracer, lift, lift_all
from credit_numba.rowwise.functions.elementwise import astype, where
from credit_numba.rowwise.ir.types import Level
from credit_numba.rowwise.primitives.derivatives import Slope
from credit_numba.rowwise.primitives.elementwise import apply
from credit_numba.rowwise.primitives.index import pick
from credit_numba.rowwise.primitives.reduce import Reduce


def columns(row: Any) -> Any:
    """The column numbers of a row: `np.arange(len(row))`."""
    if not isinstance(row, Tracer):
        return np.arange(np.shape(row)[-1])
    if row.level != Level.ELEMENT:
        raise refusals.refusal("credit.columns needs a row, and this is one value per row")
    return Tracer(row.graph, row.graph.columns(row.size))


def _fold(operation: str, value: Tracer) -> Tracer:
    graph, result = value.graph, result_dtype([value])
    (position,) = positions_as([value], working_dtype(result))
    if value.level == Level.ELEMENT:
        position = graph.add(Reduce(operation), position)
    return Tracer(graph, graph.cast(position, result) if operation in ("maximum", "minimum") else position)


def _along_row(reduce: Callable[..., Tracer]) -> Callable[..., Tracer]:
    def function(value: Tracer, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tracer:
        refusals.check_axis(axis)
        if isinstance(dtype, Tracer):
            raise refusals.refusal("a reduction takes no `out` in a row function; use the returned value")
        return reduce(value) if dtype is None else astype(reduce(astype(value, dtype)), dtype)

    return function


def _mean(value: Tracer) -> Tracer:
    return _fold("add", promoted(value)) / value.size


def _variance(value: Tracer, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Tracer:
    """Centred first: the one-pass form loses everything when the mean is large beside the spread."""
    refusals.check_axis(axis)
    return _fold("add", (value - _mean(value)) ** 2) / np.maximum(value.size - ddof, 0)


def _root(squares: Tracer) -> Tracer:
    return Tracer(squares.graph, apply(squares.graph, "sqrt", squares.position, slope=Slope.FLAT_AT_ZERO))


def _deviation(value: Tracer, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    return _root(_variance(value, axis, ddof=ddof))


def _norm(value: Tracer, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    refusals.check_axis(axis)
    refusals.require_constant("ord", ord)
    if ord not in (None, 1, 2, math.inf):
        raise refusals.refusal(f"ord is {ord!r}; use 1, 2 or np.inf, or write the norm with np.abs and sum")
    value = promoted(value)
    if ord in (None, 2):
        return _root(_fold("add", value * value))
    return _fold("add" if ord == 1 else "maximum", abs(value))


def _dot(left: Any, right: Any) -> Tracer:
    left, right = lift_all(left, right)
    if not (left.shape and right.shape):
        return left * right
    # Integers are summed in 64 bits, so their products must not wrap first.
    return _fold("add", (left if is_float(left) or is_float(right) else astype(left, INT64)) * right)


def _first_column_of(operation: str, value: Tracer) -> Tracer:
    matches = (value == _fold(operation, value)) | (value != value)
    return _fold("minimum", where(matches, columns(value), value.size))


def _getitem(row: Tracer, *given: Any) -> Tracer:
    parts = [
        part for part in given if part is not ... and not (isinstance(part, slice) and part == slice(None))
    ]
    if not parts or (not row.shape and len(parts) == 1 and parts[0] is None):
        return row
    if (
        not row.shape
        and np.shape(row.sample) == (1,)
        and [type(part) for part in parts] == [int]
        and parts[0] in (0, -1)
    ):
        return row
    if not row.shape or len(parts) > 1 or parts[0] is None:
        raise refusals.refusal("the body sees one row, which takes one index; a per-row value takes none")
    if isinstance(parts[0], slice):
        raise refusals.refusal(refusals.STENCIL)
    return _pick(row, parts[0])


def _pick(row: Tracer, given: Any) -> Tracer:
    """The column is clipped, so that no index can read outside the row."""
    width, index = row.size, lift(row.graph, given)
    # At width 1 a per-row argument looks like a row.
    if index.dtype.kind not in "iu" or (index.shape and width > 1):
        hint = "to select several elements, use np.where"
        if index.dtype.kind in "iu" and index.argument is not None:
            hint = f'if {index.argument} is that, name it in credit.rowwise(per_row=["{index.argument}"])'
        raise refusals.refusal(f"an index must be one integer per row; {hint}")
    if not isinstance(given, Tracer) and not -width <= given < width:
        raise refusals.refusal(f"index {given} is outside a row of {width} elements")
    if index.argument is not None:
        row.graph.index_arguments.add((index.argument, width))
    index = astype(index, INT64)
    column = _fold("maximum", where(index < 0, index + width, index))
    inside: Any = np.clip(column, 0, width - 1)
    picked = pick(row, inside)
    if not isinstance(given, Tracer):
        return picked
    if column.level == Level.CALL and index.argument is None:
        row.graph.require((inside == column).position, refusals.INDEX_OUTSIDE)
    graph, dtype = row.graph, working_dtype(result_dtype([picked]))
    outside = graph.constant(math.nan if is_float(row) else 0, dtype)
    operands = (inside == column).position, graph.cast(picked.position, dtype), outside
    chosen = apply(graph, "where", *operands, slope=Slope.INDEXED)
    return Tracer(graph, chosen if is_float(row) else graph.cast(chosen, row.dtype))


_SIMPLE: dict[str, Callable[[Tracer], Tracer]] = {
    "sum": lambda x: _fold("add", x),
    "prod": lambda x: _fold("multiply", x),
    **dict.fromkeys(["max", "amax"], lambda x: _fold("maximum", x)),
    **dict.fromkeys(["min", "amin"], lambda x: _fold("minimum", x)),
    "mean": _mean,
    "ptp": lambda x: _fold("maximum", x) - _fold("minimum", x),
    "any": lambda x: _fold("maximum", as_bool(x)),
    "all": lambda x: _fold("minimum", as_bool(x)),
    "count_nonzero": lambda x: _fold("add", as_bool(x)),
    "argmax": lambda x: _first_column_of("maximum", x),
    "argmin": lambda x: _first_column_of("minimum", x),
}

FUNCTIONS.update(
    {
        **{name: _along_row(reduce) for name, reduce in _SIMPLE.items()},
        **dict.fromkeys(["dot", "vdot", "inner", "matmul", "vecdot"], _dot),
        "var": _variance,
        "std": _deviation,
        "norm": _norm,
        "getitem": _getitem,
    }
)
