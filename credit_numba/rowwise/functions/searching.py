"""Searching in sorted values, and what is built on that, on tracers."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import FLOAT64, INT64
from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.promotion import converted, is_float
from credit_numba.rowwise.frontend.tracer import Tracer, implements, lift
from credit_numba.rowwise.functions.lines import (
    check_choice,
    check_vector,
    flat_row,
    graph_of,
    in_float64,
    known,
    known_or_traced,
    require,
)
from credit_numba.rowwise.functions.masked import Masked
from credit_numba.rowwise.functions.order import masked_last
from credit_numba.rowwise.functions.reductions import columns
from credit_numba.rowwise.primitives.index import pick, take
from credit_numba.rowwise.primitives.sort import sort

_MOST_COMPARED = 16  # so many values are compared one by one, and more by binary search
_MOST_COUNTED = 4  # so many are sought by counting, which needs no stored row and no sort


def _comparable(*values: Any) -> list[Any]:
    """As arrays, numbers too, so that float64 is not rounded to the other's float32."""
    graph, arrays = graph_of(*values), [known(value) for value in values]
    lifted = [
        lift(graph, value) if array is None or array.dtype.kind != "f" else in_float64(graph, array)
        for value, array in zip(values, arrays, strict=True)
    ]
    dtypes = [
        each.dtype if array is None else array.dtype for each, array in zip(lifted, arrays, strict=True)
    ]
    is_wide = any(map(is_float, lifted)) and any(dtype == FLOAT64 or dtype.kind in "iu" for dtype in dtypes)
    return [in_float64(graph, each) for each in lifted] if is_wide else lifted


def read(row: Any, index: Any) -> Any:
    """The elements of a flat row at indices, of any shape, that are inside it."""
    index = converted(lift(row.graph, index), INT64)
    return take(row, index.flattened()).shaped(index.shape) if index.is_row else pick(row, index)


def _is_before(side: str, entry: Any, value: Any) -> Any:
    """NaN sorts last."""
    return (entry <= value) | (value != value) if side == "right" else ~(entry >= value) & (entry == entry)


def _unsorted(row: Any) -> Any:
    """The same elements, in whatever order costs least."""
    if row.node.op == "cast":
        return converted(_unsorted(Tracer(row.graph, *row.node.operands)), row.dtype)
    return Tracer(row.graph, *row.node.operands) if row.node.op == "sort" else row


def _count_before(entries: Any, values: Any, is_before: Callable[[Any, Any], Any]) -> Any:
    size, found = entries.size, np.zeros_like(values, INT64)
    if not values.is_row:
        return is_before(_unsorted(entries), values.shaped(())).sum().shaped(values.shape)
    if 0 < values.size <= _MOST_COUNTED and size > _MOST_COMPARED:
        counts = [_count_before(entries, value, is_before) for value in np.ravel(values)]
        return np.stack(counts).reshape(values.shape)
    if size <= _MOST_COMPARED:
        return sum((is_before(read(entries, at), values) for at in range(size)), found)
    step = 1 << size.bit_length() - 1
    # The first probe leaves a power of two to search, so that no later one is outside.
    found = np.where(is_before(read(entries, size - step), values), size - step + 1, found)
    while step := step // 2:
        found = np.where(is_before(read(entries, found + (step - 1)), values), found + step, found)
    return found


def _packed(selected: Masked) -> Any:
    """At the front of a whole row, which they leave sorted."""
    row = selected.packed().flattened()
    return masked_last(row, columns(row) < selected.count)


@implements("searchsorted", masked=True)
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    check_choice("side", side, ("left", "right"))
    if isinstance(v, Masked):
        return v.like(searchsorted(a, v.values, side, sorter))
    if isinstance(a, Masked):
        return np.minimum(searchsorted(_packed(a if sorter is None else a[sorter]), v, side), a.count)
    entries, values = _comparable(a, v)
    check_vector("the sorted array", entries)
    entries = entries if sorter is None else entries[sorter]
    return _count_before(flat_row(entries), values, functools.partial(_is_before, side))


@implements("digitize", masked=True)
def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    if isinstance(x, Masked):
        return x.like(_digitize(x.values, bins, right))
    graph, side = graph_of(x, bins), "left" if right else "right"
    edges = known_or_traced(graph, bins)
    check_vector("bins", edges, 1)
    is_falling = edges[0] > edges[-1]
    rising = np.where(is_falling, edges[::-1], edges)
    require(
        graph, ~(rising[:-1] > rising[1:]), "np.digitize's bins neither rise nor fall throughout; sort them"
    )
    found = searchsorted(rising, x, side)
    return np.where(is_falling, edges.size - found, found)


@implements("isin")
def _isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False, *, kind: Any = None
) -> Any:
    constants = known(test_elements)
    values, entries = _comparable(element, test_elements if constants is None else np.unique(constants))
    entries = flat_row(entries)
    if not values.shape:
        found: Any = np.any(entries == values)
    elif entries.size <= _MOST_COMPARED:
        matches = [read(entries, at) == values for at in range(entries.size)]
        found = functools.reduce(operator.or_, matches, np.zeros_like(values, bool))
    else:
        entries = sort(entries) if constants is None else entries
        found = (
            read(entries, np.minimum(_count_before(entries, values, operator.lt), entries.size - 1)) == values
        )
    return found ^ bool(invert)


@implements("interp", masked=True)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    """In float64, as NumPy's is."""
    if period is not None:
        raise refusals.refusal(
            "np.interp takes no period here; pass x % period, and extend xp by a point at each end"
        )
    if isinstance(x, Masked):
        return x.like(_interp(np.where(x.mask, x.values, 0), xp, fp, left, right))
    graph, count = graph_of(x, xp, fp), None
    if isinstance(xp, Masked) and isinstance(fp, Masked):
        message = "np.interp needs at least one point, and as many in xp as in fp; select both with one mask"
        require(graph, ((count := xp.count) > 0) & (count == fp.count), message)
        xp, fp = _packed(xp), fp.packed()
    x, xp, fp = (in_float64(graph, each) for each in (x, xp, fp))
    check_vector("xp", xp, 1)
    if fp.shape != xp.shape:
        raise refusals.refusal(
            f"fp has the shape {fp.shape} and xp {xp.shape}; give one value for each point"
        )
    xp, fp, last = flat_row(xp), flat_row(fp), (xp.size if count is None else count) - 1
    passed = np.minimum(_count_before(xp, x, operator.le), last + 1)
    below, above = np.clip(passed - 1, 0, last), np.minimum(passed, last)
    (x0, x1), (f0, f1) = ([read(row, below), read(row, above)] for row in (xp, fp))
    slope = (f1 - f0) / np.where(below == above, 1, x1 - x0)
    # Beside an infinity, NumPy tries the other end, and then whether both ends agree.
    result = slope * (x - x0) + f0
    result = np.where(result == result, result, slope * (x - x1) + f1)
    result = np.where((below == above) | (result != result) & ((f0 == f1) | (x == x0)), f0, result)
    for is_outside, value in ((passed == 0, left), (x > read(xp, last), right)):
        result = result if value is None else np.where(is_outside, value, result)
    return np.where((x == x) | (last == 0), result, math.nan)
