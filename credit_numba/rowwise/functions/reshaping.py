"""NumPy's functions that give views: other shapes, orders of axes, and parts of an array."""

import functools
import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.promotion import converted, float_dtype, is_float
from credit_numba.rowwise.frontend.tracer import MOST_ITERATED, Tracer, implements, lift, lift_all, tracers_in
from credit_numba.rowwise.functions.masked import settled
from credit_numba.rowwise.functions.shapes import (
    Window,
    as_row,
    axis_of,
    blank,
    by_numpy,
    common_shape,
    fixed,
)
from credit_numba.rowwise.functions.views import View, copy_of, reshaped_window, viewed, window_of
from credit_numba.rowwise.ir.types import Level

_STRIDING = """transpose matrix_transpose swapaxes moveaxis rollaxis squeeze expand_dims flip fliplr flipud
    rot90 diagonal"""
_SPLITTING = "split array_split hsplit vsplit"


def _strided(function: Callable[..., Any], value: Tracer, /, *arguments: Any, **keywords: Any) -> Any:
    if isinstance(value, Tracer) and value.is_masked:
        if function in (np.flip, np.flipud, np.transpose, np.ndarray.transpose):
            by_numpy(function, blank((2,)), *arguments, **keywords)
            return value[:: -1 if function in (np.flip, np.flipud) else 1]
        value = settled(function.__name__, value)
    value = lift(next(tracers_in([value, *arguments])).graph, value)
    if not value.shape and function in (np.transpose, np.squeeze, np.flip):
        return value
    return viewed(value, function, *arguments, **keywords)


def _split(
    function: Callable[..., Any], ary: Tracer, indices_or_sections: Any, *rest: Any, **named: Any
) -> Any:
    places = fixed(indices_or_sections)
    if (count := places if isinstance(places, int | np.integer) else np.size(places) + 1) > MOST_ITERATED:
        raise refusals.refusal(
            f"this makes {count:,} arrays, over the limit of {MOST_ITERATED}; reshape, and use `axis=`"
        )
    return viewed(ary, function, places, *rest, **named)


for _name in _STRIDING.split():
    implements(_name, aliases=True, masked=True)(functools.partial(_strided, getattr(np, _name)))
for _name in _SPLITTING.split():
    implements(_name, aliases=True)(functools.partial(_split, getattr(np, _name)))
for _function in (np.broadcast_to, np.lib.stride_tricks.sliding_window_view):
    implements(_function.__name__, aliases=True)(functools.partial(_strided, _function))
implements("ndarray.transpose", aliases=True)(functools.partial(_strided, np.ndarray.transpose))


@implements("unstack", aliases=True)
def _unstack(x: Any, /, *, axis: Any = 0) -> tuple[Any, ...]:
    return tuple(np.moveaxis(x, axis_of(axis, x.ndim), 0))


def _at_least(function: Callable[..., Any], *arrays: Any) -> Any:
    results = [viewed(each, function) if isinstance(each, Tracer) else function(each) for each in arrays]
    return results[0] if len(results) == 1 else tuple(results)


for _widen in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    implements(_widen.__name__, aliases=True)(functools.partial(_at_least, _widen))


@implements("broadcast_arrays", aliases=True)
def _broadcast_arrays(*values: Any) -> tuple[Tracer, ...]:
    operands = lift_all(*values)
    shape, has_row = common_shape(operands), any(operand.is_row for operand in operands)

    def broadcast(operand: Tracer) -> Tracer:
        if operand.shape == shape and (operand.is_array or not operand.graph.is_users):
            return operand
        if has_row and operand.level == Level.CALL and is_float(operand):
            operand = operand.at(converted(operand, float_dtype(operands)).position)
        if operand.level < Level.ELEMENT and not operand.graph.is_users:
            return Tracer(operand.graph, operand.graph.spread(operand.position, math.prod(shape)))
        if not has_row:
            return View(operand, Window.dense(shape), is_single=True)
        if operand.level == Level.CALL:
            operand = operand.at(operand.graph.spread(operand.position, 1)).shaped((1,))
        return viewed(operand, np.broadcast_to, shape)

    return tuple(map(broadcast, operands))


def _copied(value: Any, shape: tuple[int, ...]) -> Tracer:
    return copy_of(as_row(value) if shape else value, value, shape)


def _reshaped(value: Any, shape: tuple[int, ...], may_be_view: bool = True) -> Tracer:
    window = reshaped_window(window_of(value), shape) if may_be_view else None
    owner = value.owner if type(value) is View else value
    if not owner.is_transposed or _long_axes(shape) == _long_axes(value.shape):
        return _copied(value, shape) if window is None else View(value, window)
    # NumPy may give a view or a copy, which differ only if one is written while the other is in use.
    result = _copied(value, shape)
    for one, other in ((owner, result), (result, owner)):
        vars(one)["twins"] = (*one.twins, weakref.ref(other))
    return result


def _long_axes(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length != 1]


def _is_fortran(order: Any, value: Tracer) -> bool:
    if order not in ("C", "F", None) and (order not in ("A", "K") or value.is_transposed):
        raise refusals.refusal(f'order is {order!r}; use "C" or "F"')
    return order == "F"


@implements("reshape", aliases=True)
def reshape(
    a: Tracer, /, shape: Any = None, order: Any = "C", *, newshape: Any = None, copy: Any = None
) -> Any:
    full = by_numpy(blank(a.shape).reshape, newshape if shape is None else shape).shape
    result = _reshaped(np.transpose(a), full[::-1]).T if _is_fortran(order, a) else _reshaped(a, full)
    return result.renewed() if copy else result


@implements("ndarray.reshape", aliases=True)
def _reshape_method(a: Tracer, /, *shape: Any, order: Any = "C", copy: Any = None) -> Tracer:
    return reshape(a, shape[0] if len(shape) == 1 else shape, order, copy=copy)


def is_contiguous(value: Tracer) -> bool:
    return [stride for _, stride in window_of(value).layout.axes] == [1]


@implements("ravel", aliases=True, masked=True)
def _ravel(a: Any, order: Any = "C") -> Tracer:
    if a.is_masked:
        return a if is_contiguous(a.source) and not a.has_gaps else a.renewed()
    a = np.transpose(a) if _is_fortran(order, a) else a
    return _reshaped(a, (a.size,), may_be_view=is_contiguous(a))


@implements("ndarray.flatten", aliases=True, masked=True)
def _flatten(a: Tracer, order: Any = "C") -> Tracer:
    if a.is_masked:
        return a.renewed()
    return _copied(np.transpose(a) if _is_fortran(order, a) else a, (a.size,))
