"""Reading and writing a flat row at columns that an index gives."""

import math
from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import INT32, INT64
from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.promotion import (
    as_working,
    converted,
    is_float,
    result_dtype,
    working_dtype,
)
from credit_numba.rowwise.frontend.tracer import Tracer, lift
from credit_numba.rowwise.functions.elementwise import where
from credit_numba.rowwise.functions.shapes import Window, as_row, element, read
from credit_numba.rowwise.functions.views import at_column, placed
from credit_numba.rowwise.ir.types import Level
from credit_numba.rowwise.primitives.derivatives import Slope
from credit_numba.rowwise.primitives.elementwise import apply
from credit_numba.rowwise.primitives.index import as_ramp, pick, take
from credit_numba.rowwise.primitives.scatter import scatter

# So many columns are taken one by one, which needs no table for the row or for its gradient.
_FEW = 16


def _note(index: Tracer, length: int) -> bool:
    """Whether the host will check this index, if it is a host array or a number."""
    if index.argument is None:
        return False
    index.graph.index_arguments.add((index.argument, length))
    return True


def _wrapped(index: Tracer, length: Any) -> Any:
    index = Tracer(index.graph, index.graph.cast(index.position, INT64))
    return where(index < 0, index + length, index)


def checked(index: Any, length: Any, mask: Any = None) -> Any:
    """From 0 to `length - 1`, in the index's shape. One outside fails the call, unless it is masked."""
    if not isinstance(index, Tracer):
        if type(length) is int:
            if (outside := index[(index < -length) | (index >= length)]).size:
                raise refusals.refusal(f"index {outside.flat[0]} is outside a row of {length} elements")
            return np.where(index < 0, index + length, index)
        index = lift(length.graph, index if index.ndim else index.item())
    if index.is_row:
        index.graph.index_vectors.add(index.position)
    if type(length) is int:
        if (line := as_ramp(index.node)) is not None and line.is_inside(length):
            return index
        if length == 0 and index.size:
            raise refusals.refusal("an empty array has no elements to index")
        if index.node.op == "argsort" and index.size <= length:
            return index
        if mask is None and _note(index, length) and index.level == Level.CALL:
            return _wrapped(index, length).shaped(index.shape)
    column = _wrapped(index, length)
    is_inside = (column >= 0) & (column < length)
    index.graph.require(
        (is_inside if mask is None else is_inside | ~mask).all().position, refusals.INDEX_OUTSIDE
    )
    return column.shaped(index.shape)


def one(row: Tracer, index: Tracer) -> Tracer:
    """`row[index]`, which is NaN for an index outside a row of floats. The column is clipped, to be safe."""
    graph, width = row.graph, row.size
    is_noted = _note(index, width)
    column = converted(_wrapped(index, width).max(), INT64)
    inside: Any = np.clip(column, 0, width - 1)
    picked = pick(row, inside)
    if graph.is_integer_data(row.position):  # a constant row may have become arithmetic on the index
        graph.take_as_integer_data(picked.position)
    if column.level == Level.CALL and not is_noted:
        graph.require((inside == column).position, refusals.INDEX_OUTSIDE)
    dtype = working_dtype(result_dtype([picked]))
    outside = graph.constant(math.nan if is_float(row) else 0, dtype)
    operands = (inside == column).position, graph.cast(picked.position, dtype), outside
    chosen = apply(graph, "where", *operands, slope=Slope.INDEXED)
    return Tracer(graph, chosen if is_float(row) else graph.cast(chosen, row.dtype))


def _window(columns: Any) -> Window | None:
    """If they are evenly spaced."""
    if isinstance(columns, Tracer):
        line = as_ramp(columns.node)
        return None if line is None else Window(line.start, (line.extent,), (line.step,))
    steps = np.diff(columns)
    if (steps != steps[:1]).any():
        return None
    return Window(int(columns[:1].sum()), columns.shape, (int(steps[0]) if steps.size else 1,))


def _each(row: Tracer, columns: Any) -> list[Any]:
    if isinstance(columns, Tracer):
        return [element(columns, at) for at in range(columns.size)]
    return [lift(row.graph, column) for column in columns.tolist()]


def gathered(row: Tracer, columns: Any) -> Tracer:
    """`columns` is a flat tracer or array, of int64 that are inside the row or else fail the call."""
    graph, row = row.graph, as_row(row)
    if (window := _window(columns)) is not None or not columns.size:
        return read(row, window or Window.dense((0,)))
    is_known = not isinstance(columns, Tracer)
    if columns.size > _FEW:
        is_unique = np.unique(columns).size == columns.size if is_known else columns.node.op == "argsort"
        return take(row, lift(graph, columns), is_unique)
    if is_known:
        picked = [element(row, column) for column in columns.tolist()]
    else:
        picked = [pick(row, np.clip(column, 0, row.size - 1)) for column in _each(row, columns)]
    result = as_row(as_working(picked[0]), len(picked))
    for at, value in enumerate(picked[1:], 1):
        result = at_column(result, lift(graph, at), value)
    return result if is_float(row) else converted(result, row.dtype)


def scattered(row: Tracer, columns: Any, values: Tracer) -> Tracer:
    """The flat row with `values` at `columns`, where the last wins. A column outside the row is skipped."""
    graph, row = row.graph, as_row(row)
    if (window := _window(columns)) is not None and window.layout.is_invertible:
        return placed(row, window.layout, values)
    if columns.size <= _FEW:
        for at, column in enumerate(_each(row, columns)):
            row = at_column(row, column, element(values, at))
        return row
    columns = lift(graph, columns)
    if not values.is_row:
        return where(scatter("count", columns, None, row.size) > 0, values, row)
    if columns.node.op == "argsort" and columns.size == row.size:
        return converted(scatter("set", columns, as_working(values), row.size), result_dtype([values]))
    places: Any = Tracer(graph, graph.columns(columns.size))
    last = converted(
        scatter("max", columns, converted(places + 1, INT32 if columns.size < 2**31 else INT64), row.size),
        INT64,
    )
    return where(last > 0, take(values, last - 1), row)


def accumulated(ufunc: np.ufunc, row: Tracer, columns: Any, values: Tracer | None) -> Tracer:
    """`ufunc.at`, on a flat row."""
    graph, row = row.graph, as_row(row)
    if columns.size <= _FEW:
        for at, column in enumerate(_each(row, columns)):
            others = [] if values is None else [element(values, at)]
            row = at_column(row, column, ufunc(row, *others))
        return row
    if values is None or ufunc not in (np.add, np.subtract):
        raise refusals.refusal(
            f"np.{ufunc.__name__}.at takes at most {_FEW} indices, and this has {columns.size:,}; "
            "np.add.at and np.subtract.at take any number"
        )
    totals = scatter("add", lift(graph, columns), as_working(values), row.size)
    return totals + row > 0 if row.dtype.kind == "b" else ufunc(row, totals)
