"""NumPy's functions that make an array from pieces: joining, padding, repeating and rolling."""

import math
from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import INT64
from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.promotion import converted, row_dtype
from credit_numba.rowwise.frontend.tracer import Tracer, implements, lift, lift_all, tracers_in
from credit_numba.rowwise.functions.elementwise import astype
from credit_numba.rowwise.functions.masked import Masked, selection
from credit_numba.rowwise.functions.shapes import (
    Window,
    as_row,
    axis_of,
    blank,
    by_numpy,
    check_size,
    fitted,
    fixed,
    read,
)
from credit_numba.rowwise.functions.views import copy_of, placed, stored
from credit_numba.rowwise.ir.types import Level
from credit_numba.rowwise.primitives.window import embed, roll

_MOST_AXES = 32


def _pieces(arrays: Any) -> list[Any]:
    return lift_all(*arrays)


def _along(axis: int, index: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, index)


def _single(piece: Tracer) -> Tracer:
    """Flat. One that is the same in all columns needs no moving."""
    return Tracer(
        piece.graph, piece.node.operands[0] if piece.is_row and piece.node.op == "spread" else piece.position
    )


def _joined_selections(arrays: Any, axis: Any, dtype: Any) -> Masked:
    masks = [
        each.mask if isinstance(each, Tracer) and each.is_masked else np.ones(np.shape(each), bool)
        for each in arrays
    ]
    values = [each.values if isinstance(each, Tracer) and each.is_masked else each for each in arrays]
    return Masked(concatenate(values, axis, dtype=dtype), selection(concatenate(masks, axis)))


@implements("concatenate", "concat", masked=True)
def concatenate(arrays: Any, /, axis: Any = 0, *, dtype: Any = None) -> Tracer:
    if any(each.is_masked and not each.selection.is_fixed for each in tracers_in([arrays])):
        return _joined_selections(arrays, axis, dtype)
    pieces = _pieces(arrays)
    if axis is None:
        pieces, axis = [piece.shaped((piece.size,)) for piece in pieces], 0
    axis, first = axis_of(axis, pieces[0].ndim), pieces[0].shape
    if any(
        each.ndim != len(first) or np.delete(each.shape, axis).tolist() != np.delete(first, axis).tolist()
        for each in pieces
    ):
        shapes = ", ".join(str(piece.shape) for piece in pieces)
        raise refusals.refusal(
            f"arrays of shapes {shapes} cannot be joined along axis {axis}; make their other axes match"
        )
    shape = (*first[:axis], sum(piece.shape[axis] for piece in pieces), *first[axis + 1 :])
    size, strides = math.prod(shape), Window.dense(shape).strides
    check_size(size, *pieces)
    if (
        dtype is None
        and len({piece.dtype for piece in pieces}) == 1
        and any(piece.was_cast for piece in pieces)
    ):
        dtype = pieces[0].dtype
    kind, start, result = row_dtype([Tracer(each.graph, each.position) for each in pieces]), 0, None
    for piece in pieces:
        layout, values = (
            Window(start * strides[axis], piece.shape, strides).layout,
            converted(_single(piece), kind),
        )
        start += piece.shape[axis]
        if result is not None:
            result = placed(result, layout, values)
        elif values.is_row:
            result = embed(values, layout, size)
        else:
            result = Tracer(values.graph, values.graph.spread(values.position, size))
        result = Tracer(result.graph, result.graph.spread(result.position, size))
    assert result is not None
    return (result if dtype is None else astype(result, dtype)).shaped(shape)


@implements("stack")
def stack(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Tracer:
    pieces = _pieces(arrays)
    if len(shapes := {piece.shape for piece in pieces}) > 1:
        raise refusals.refusal(f"arrays of shapes {sorted(shapes)} cannot be stacked; give them one shape")
    (own,) = shapes
    axis = axis_of(axis, len(own) + 1)
    return concatenate([piece.shaped((*own[:axis], 1, *own[axis:])) for piece in pieces], axis, dtype=dtype)


@implements("array")
def _array(members: Any, depth: int = 0) -> Any:
    """From nested lists that hold tracers."""
    if depth > _MOST_AXES:
        raise refusals.refusal(
            f"these lists are nested over {_MOST_AXES} deep, which is the limit; flatten them"
        )
    if isinstance(members, Tracer):
        return members.renewed()
    inner = [
        _array(each, depth + 1)
        if isinstance(each, list | tuple) and next(tracers_in([each]), None) is not None
        else each
        for each in members
    ]
    return np.stack(inner)


def _with_axes(piece: Tracer, count: int) -> Tracer:
    return piece.shaped((1,) * (count - piece.ndim) + piece.shape)


@implements("hstack")
def _hstack(tup: Any, *, dtype: Any = None) -> Tracer:
    pieces = [_with_axes(piece, 1) for piece in _pieces(tup)]
    return concatenate(pieces, min(1, pieces[0].ndim - 1), dtype=dtype)


@implements("vstack")
def _vstack(tup: Any, *, dtype: Any = None) -> Tracer:
    return concatenate([_with_axes(piece, 2) for piece in _pieces(tup)], dtype=dtype)


@implements("dstack")
def _dstack(tup: Any) -> Tracer:
    return concatenate([np.atleast_3d(piece) for piece in _pieces(tup)], 2)


@implements("column_stack")
def _column_stack(tup: Any) -> Tracer:
    return concatenate([each.shaped((each.size, 1)) if each.ndim < 2 else each for each in _pieces(tup)], 1)


@implements("append", masked=True)
def _append(arr: Any, values: Any, axis: Any = None) -> Tracer:
    return concatenate([arr, values], axis)


def _flat_if_none(value: Any, axis: Any) -> tuple[Any, int]:
    return (np.ravel(value), 0) if axis is None else (value, axis_of(axis, value.ndim))


@implements("repeat")
def _repeat(a: Any, repeats: Any, axis: Any = None) -> Tracer:
    (a, axis), counts = _flat_if_none(lift_all(a, repeats)[0], axis), by_numpy(np.asarray, repeats)
    by_numpy(np.repeat, np.empty((0, a.shape[axis])), counts, 1)
    _, own, strides = Window.dense(a.shape)
    length = int(counts.sum()) * (own[axis] if counts.size == 1 else 1)
    shape = (*own[:axis], length, *own[axis + 1 :])
    check_size(math.prod(shape), a)
    if counts.size != 1:
        return a[_along(axis, np.repeat(np.arange(own[axis]), counts))]
    after = axis + 1
    window = Window(
        0, (*own[:after], int(counts.item()), *own[after:]), (*strides[:after], 0, *strides[after:])
    )
    return copy_of(read(a, window), a, shape)


@implements("tile")
def _tile(A: Any, reps: Any) -> Tracer:
    counts = by_numpy(blank, reps).shape
    value = _with_axes(lift_all(A, reps)[0], len(counts))
    (_, own, strides), counts = Window.dense(value.shape), (1,) * (value.ndim - len(counts)) + counts
    shape = tuple(count * length for count, length in zip(counts, own, strict=True))
    check_size(math.prod(shape), value)
    lengths = tuple(each for pair in zip(counts, own, strict=True) for each in pair)
    return copy_of(
        read(value, Window(0, lengths, tuple(each for stride in strides for each in (0, stride)))),
        value,
        shape,
    )


@implements("roll")
def _roll(a: Any, shift: Any, axis: Any = None) -> Tracer:
    value = lift_all(a, shift)[0]
    if axis is None:
        return _rolled(np.ravel(value), sum(shift) if isinstance(shift, tuple | list) else shift, 0).shaped(
            value.shape
        )
    shifts, axes = ([*each] if isinstance(each, tuple | list) else [each] for each in (shift, axis))
    (count,) = by_numpy(np.broadcast_shapes, len(shifts), len(axes))
    for at in range(count):
        value = _rolled(value, shifts[at % len(shifts)], axis_of(axes[at % len(axes)], value.ndim))
    return value


def _rolled(value: Any, shift: Any, axis: int) -> Tracer:
    distance, length = lift(value.graph, shift), value.shape[axis]
    if distance.dtype.kind not in "iu" or distance.size != 1:
        raise refusals.refusal(f"shift is {shift!r}; pass one integer for each row")
    if length < 2:
        return value
    distance = converted(distance.shaped(()), INT64)
    back: Any = -distance if isinstance(shift, Tracer) else -int(shift) % length
    if axis == 0:
        return copy_of(roll(as_row(value), back % length * (value.size // length)), value, value.shape)
    return value[_along(axis, (np.arange(length) + back) % length)]


def _sources(mode: str, places: np.ndarray, length: int) -> np.ndarray:
    """The elements that fill these places outside an axis."""
    if mode == "edge" or length == 1:
        return places.clip(0, length - 1)
    if mode == "wrap":
        return places % length
    period = 2 * length - 2 * (mode == "reflect")
    return np.minimum(places % period, period - (mode == "symmetric") - places % period)


@implements("pad")
def _pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Tracer:
    modes = ("constant", "edge", "reflect", "symmetric", "wrap")
    if mode not in modes:
        raise refusals.refusal(f"mode is {mode!r}; use one of {', '.join(modes)}, or np.concatenate")
    array = lift_all(array, constant_values)[0]
    widths = by_numpy(np.broadcast_to, pad_width, (array.ndim, 2))
    if widths.dtype.kind not in "iu" or (widths < 0).any():
        raise refusals.refusal(f"pad_width is {pad_width!r}; pass integers of 0 or more")
    check_size(
        math.prod(length + sum(pair) for length, pair in zip(array.shape, widths.tolist(), strict=True)),
        array,
    )
    fills: Any = lift(array.graph, constant_values, [array])
    result = array
    fills = np.broadcast_to(fills, (array.ndim, 2)) if fills.size > 1 else fills
    for axis, (before, after) in enumerate(widths.tolist()):
        own, ends = result.shape, []
        for side, (start, count) in enumerate([(-before, before), (own[axis], after)]):
            shape = (*own[:axis], count, *own[axis + 1 :])
            if mode == "constant" or not count:
                fill = fills[axis, side] if fills.size > 1 else fills.shaped(())
                ends.append(as_row(stored(fill, array), math.prod(shape)).shaped(shape))
            elif not own[axis]:
                raise refusals.refusal(
                    f'an empty axis can only be padded with mode="constant", and not {mode!r}'
                )
            else:
                ends.append(result[_along(axis, _sources(mode, np.arange(start, start + count), own[axis]))])
        result = concatenate([ends[0], result, ends[1]], axis)
    return copy_of(result.flattened(), array, result.shape)


def _runs(value: Any, axis: int, places: np.ndarray) -> Any:
    """`value` at these places on an axis. A few runs of neighbours are slices, which need no table."""
    runs = np.split(places, np.flatnonzero(np.diff(places) != 1)[:_MOST_RUNS] + 1)
    if len(runs) > _MOST_RUNS or not places.size:
        return value[_along(axis, places)]
    return concatenate([value[_along(axis, slice(run[0], run[-1] + 1))] for run in runs], axis)


_MOST_RUNS = 8


@implements("delete")
def _delete(arr: Any, obj: Any, axis: Any = None) -> Tracer:
    value, axis = _flat_if_none(
        lift_all(arr, 0)[0] if isinstance(arr, Tracer) else lift_all(arr, obj)[0], axis
    )
    if isinstance(obj, Tracer) and obj.level > Level.CALL and obj.size == 1 and obj.dtype.kind in "iu":
        length, places = value.shape[axis], np.arange(value.shape[axis] - 1)
        place = np.take(Tracer(value.graph, value.graph.columns(length)), obj.shaped(()))
        is_before = (places < place).reshape(-1, *[1] * (value.ndim - 1 - axis))
        return np.where(is_before, value[_along(axis, slice(-1))], value[_along(axis, slice(1, None))])
    return _runs(value, axis, by_numpy(np.delete, np.arange(value.shape[axis]), obj))


@implements("insert")
def _insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Tracer:
    arr, values = lift_all(arr, values)
    (value, axis), places = _flat_if_none(arr, axis), fixed(obj)
    length, is_one = value.shape[axis], not isinstance(places, slice) and np.size(places) == 1
    if is_one:
        values = _with_axes(values, value.ndim)
        values = np.moveaxis(values, 0, axis) if np.ndim(places) == 0 else values
    order = by_numpy(np.insert, np.arange(length), places, [-1] * values.shape[axis] if is_one else -1)
    count = order.size - length
    order = np.insert(np.arange(length), places, length + np.arange(count))
    shape = (*value.shape[:axis], count, *value.shape[axis + 1 :])
    added = as_row(stored(fitted(values, shape), arr), math.prod(shape)).shaped(shape)
    result = _runs(concatenate([value, added], axis), axis, order)
    return copy_of(result.flattened(), arr, result.shape)
