"""Evenly spaced values between traced ends, and functions of indices."""

import math
from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import FLOAT64, INT64
from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.promotion import converted, float_dtype, is_float, row_dtype
from credit_numba.rowwise.frontend.tracer import Tracer, implements, lift, lift_all
from credit_numba.rowwise.functions.lines import check_vector, graph_of, require, whole_number
from credit_numba.rowwise.functions.shapes import MOST_ELEMENTS, axis_of

_MOST_CHOICES = 64


@implements("linspace")
def _linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    graph, count = graph_of(start, stop, num), whole_number("num", num, 0, MOST_ELEMENTS)
    ends = [lift(graph, each) for each in (start, stop)]
    # Scalars are float64 until the result is rounded, as a constant array is.
    working = float_dtype(ends) if any(map(is_float, ends)) and dtype is None else FLOAT64
    first, last = (converted(each, working).shaped(each.shape) for each in ends)
    parts = count - 1 if endpoint else count
    step = (last - first) / (parts if parts > 0 else math.nan)
    numbers = Tracer(graph, graph.columns(count)).shaped((count,) + (1,) * step.ndim)
    values = converted(numbers, working) * (step if parts > 0 else np.zeros_like(step)) + first
    values = np.where(numbers == parts, last, values) if endpoint and count > 1 else values
    if dtype is None:
        values = converted(values, row_dtype([first, last]))
    else:
        values = (np.floor(values) if np.issubdtype(dtype, np.integer) else values).astype(dtype)
    values = np.moveaxis(values, 0, axis)
    return (values, step) if retstep else values


@implements("logspace")
def _logspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10.0) -> Any:
    return base ** _linspace(lift(graph_of(start, stop, num, base), start), stop, num, endpoint)


@implements("geomspace")
def _geomspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True) -> Any:
    first = lift(graph_of(start, stop, num), start)
    values = first * np.exp(_linspace(0.0, np.log(stop / first), num, endpoint))
    if endpoint and len(values) > 1:
        values[-1] = stop
    return values


@implements("choose")
def _choose(a: Any, choices: Any) -> Any:
    count, index = whole_number("len(choices)", len(choices), 1, _MOST_CHOICES), lift(graph_of(a, choices), a)
    if is_float(index):
        raise refusals.refusal("np.choose takes integers; use astype(int) first")
    require(index.graph, (index >= 0) & (index < count), f"np.choose has an index outside 0 to {count - 1}")
    return np.select([index == at for at in range(count)], [choices[at] for at in range(count)], choices[0])


@implements("compress")
def _compress(condition: Any, a: Any, axis: Any = None) -> Any:
    condition, a = lift_all(condition, a)
    check_vector("condition", condition)
    a, axis = (np.ravel(a), 0) if axis is None else (a, axis_of(axis, a.ndim))
    return a[(slice(None),) * axis + (slice(condition.size),)][(slice(None),) * axis + (condition != 0,)]


implements("ndarray.compress")(lambda a, condition, axis=None: _compress(condition, a, axis))


@implements("unravel_index")
def _unravel_index(indices: Any, shape: Any) -> Any:
    lengths = [
        whole_number("shape", each, 1) for each in (shape if isinstance(shape, tuple | list) else [shape])
    ]
    if is_float(indices := lift(graph_of(indices, shape), indices)):
        raise refusals.refusal("np.unravel_index takes integers; use astype(int) first")
    index, size = indices.astype(INT64), math.prod(lengths)
    require(
        index.graph, (index >= 0) & (index < size), f"np.unravel_index has an index outside 0 to {size - 1}"
    )
    return tuple(index // math.prod(lengths[at + 1 :]) % length for at, length in enumerate(lengths))
