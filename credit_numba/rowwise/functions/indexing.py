"""`x[index]` and `x[index] = value`, with NumPy's rules for what is a view and what is a copy."""

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from credit_numba.intrinsics.convert import BOOL, INT64
from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.tracer import Tracer, implements, is_arraylike, lift, tracers_in
from credit_numba.rowwise.functions import selecting
from credit_numba.rowwise.functions.gather import checked, gathered, one, scattered
from credit_numba.rowwise.functions.shapes import (
    Shape,
    Window,
    as_row,
    by_numpy,
    check_size,
    element,
    fitted,
    fixed,
)
from credit_numba.rowwise.functions.views import Alias, View, copy_of, stored, viewed, window_of


def parts_of(array: Tracer, index: Any) -> list[Any]:
    """Each is None, `...`, a slice, an int, or a tracer or real array of integers or bools."""

    def part_of(part: Any) -> Any:
        if part is None or part is ... or type(part) in (slice, int):
            return part
        if not isinstance(part, Tracer) and next(tracers_in([part]), None) is not None:
            part = lift(array.graph, part)
        elif not isinstance(part, Tracer):
            if is_arraylike(part) and not isinstance(part, np.ndarray | list | tuple | range):
                lift(array.graph, part)  # it refuses
            part = by_numpy(np.asarray, part)
            if part.dtype.kind in "iu" or (not part.size and part.dtype != BOOL):
                return part.astype(INT64, copy=False) if part.ndim else int(part)
        if part.dtype.kind not in "biu":
            raise refusals.refusal(
                f"an index must hold integers or bools, and this is {part.dtype}; use astype(int)"
            )
        return part

    return [part_of(part) for part in (index if isinstance(index, tuple) else (index,))]


def is_mask(part: Any) -> bool:
    return (isinstance(part, Tracer) or type(part) is np.ndarray) and part.dtype == BOOL


def _axes_used(part: Any) -> int:
    return 0 if part is None or part is ... else part.ndim if is_mask(part) else 1


def _spelled_out(array: Tracer, parts: list[Any]) -> list[tuple[int, Any]]:
    """Each part with the first axis that it indexes."""
    spare = array.ndim - sum(map(_axes_used, parts))
    if spare < 0 or sum(part is ... for part in parts) > 1:
        raise refusals.refusal(
            f"there are too many indices: the body sees one row, in which this array has shape {array.shape}"
        )
    axis, placed = 0, []
    for part in parts:
        placed.append((axis, part))
        axis += spare if part is ... else _axes_used(part)
    return placed


def _fixed_slice(part: Any) -> Any:
    if type(part) is not slice:
        return part
    if any(isinstance(each, Tracer) and each.level for each in (part.start, part.stop)):
        raise refusals.refusal(
            "bounds that differ between rows can slice only an array with one axis; "
            "mask with np.arange, and use np.where or a reduction's `where=`"
        )
    return slice(*fixed((part.start, part.stop, part.step)))


def _basic(array: Any, parts: list[Any]) -> Any:
    """A view, even of one element."""
    index = (*map(_fixed_slice, parts), *([] if any(part is ... for part in parts) else [...]))
    result = viewed(array, lambda blank: blank[index])
    is_single = not array.is_row and result.size == 1
    return View(array, result.window, is_single=True) if is_single else result


class Gather(NamedTuple):
    """An index with arrays in it, as columns of a view whose first axes are the indexed ones."""

    source: Any
    columns: Any  # flat
    shape: Shape  # of what they select: the indices' axes, and then the others
    moves: tuple[list[int], list[int]]  # the indices' axes, and where NumPy puts them

    @classmethod
    def of(cls, array: Tracer, parts: list[Any]) -> "Gather":
        basic, indices, axes, places, added = [], [], list[int](), list[int](), 0
        for place, (axis, part) in enumerate(_spelled_out(array, parts)):
            if part is None or part is ... or type(part) is slice:
                basic.append(part)
                added += part is None
                continue
            if is_mask(part):
                selecting.check_mask(part, array.shape[axis : axis + part.ndim])
            for index in (
                np.nonzero(part) if is_mask(part) else [np.array(part) if type(part) is int else part]
            ):
                indices.append(checked(index, array.shape[axis]))
                basic, axes, places, axis = (
                    [*basic, slice(None)],
                    [*axes, axis + added],
                    [*places, place],
                    axis + 1,
                )
        source = np.moveaxis(_basic(array, basic), axes, range(len(axes)))
        own, rest = (
            by_numpy(np.broadcast_shapes, *[each.shape for each in indices]),
            source.shape[len(axes) :],
        )
        check_size(math.prod(own + rest), array)
        strides = Window.dense(source.shape).strides
        terms = [
            index if stride == 1 else index * stride for index, stride in zip(indices, strides, strict=False)
        ]
        columns = sum(terms[1:], terms[0])
        if math.prod(rest) != 1:
            columns = np.reshape(columns, (-1, 1)) + np.arange(math.prod(rest))
        columns = as_row(columns) if isinstance(columns, Tracer) else np.ravel(columns)
        first = axes[0] if places[-1] - places[0] == len(set(places)) - 1 else 0
        return cls(source, columns, own + rest, (list(range(len(own))), list(range(first, first + len(own)))))

    def flat(self, value: Tracer) -> Tracer:
        """What is assigned, in the order of the columns."""
        shape = np.moveaxis(np.broadcast_to(0, self.shape), *self.moves).shape
        flat: Any = fitted(value, shape)
        if not flat.is_row or self.moves[0] == self.moves[1]:
            return flat
        return np.moveaxis(flat.shaped(shape), *self.moves[::-1]).flattened()


def _is_basic(parts: list[Any]) -> bool:
    return not any(isinstance(part, Tracer | np.ndarray) for part in parts)


def _is_one(part: Any) -> bool:
    """At width 1 a per-row argument looks like a row."""
    return (
        isinstance(part, Tracer)
        and not part.is_masked
        and not is_mask(part)
        and (not part.is_row or (part.graph.width == 1 == part.size and part.ndim == 1))
    )


def _without_padding(array: Tracer, parts: list[Any]) -> list[Any]:
    """`x[..., index]` is `x[index]`, if there is one axis."""
    rest = [part for part in parts if part is not ...]
    return (
        rest
        if not array.is_masked
        and array.ndim == 1
        and len(rest) == 1
        and len(parts) < 3
        and type(rest[0]) is not int
        and rest[0] is not None
        else parts
    )


def _one_as_view(row: Tracer, index: Tracer) -> Alias:
    """`row[..., index]` is an array with no axes."""

    def put(value: Tracer) -> Tracer:
        return scattered(row, as_row(checked(index, row.size)), value)

    return Alias(row, (), lambda: one(as_row(row), index), put)


@implements("getitem", aliases=True, masked=True)
def getitem(array: Any, index: Any) -> Any:
    given = parts_of(array, index)
    parts, has_ellipsis = _without_padding(array, given), any(part is ... for part in given)
    if selecting.is_selection(array, parts):
        return selecting.selected(array, parts)
    if _is_basic(parts):
        for axis, part in _spelled_out(array, parts):
            if type(part) is int and not -array.shape[axis] <= part < array.shape[axis]:
                raise refusals.refusal(f"index {part} is outside a row of {array.shape[axis]} elements")
        if len(parts) < array.ndim or any(type(part) is not int for part in parts):
            return _basic(array, parts)
        column = sum(
            map(operator.mul, Window.dense(array.shape).strides, map(operator.mod, parts, array.shape))
        )
        return copy_of(element(array, column), array, ())
    if array.ndim == len(parts) == 1 and array.size and _is_one(parts[0]):
        if has_ellipsis and not parts[0].is_array:
            return _one_as_view(array, parts[0])
        picked = copy_of(one(as_row(array), parts[0]), array, ())
        return picked if parts[0].is_row else picked.shaped(parts[0].shape)
    source, columns, shape, moves = Gather.of(array, parts)
    if (
        (shape or has_ellipsis)
        and not moves[0]
        and not any(isinstance(part, Tracer) and part.is_array for part in parts)
    ):
        return Alias(
            source,
            shape,
            lambda: gathered(source, columns).shaped(shape),
            lambda new: scattered(source, columns, new),
        )
    result: Any = copy_of(gathered(source, columns), array, shape)
    if moves[0] != moves[1]:
        result = np.moveaxis(result, *moves).renewed()
    result.is_transposed |= array.is_transposed and len(shape) > 1
    return result


@implements("setitem", aliases=True, masked=True)
def setitem(array: Any, index: Any, value: Any) -> None:
    if not array.is_array:
        raise refusals.refusal(
            "a scalar has no elements to assign to; write `s = np.where(condition, value, s)`"
        )
    parts = _without_padding(array, parts_of(array, index))
    value = value if isinstance(value, Tracer) else lift(array.graph, value, [array])
    if selecting.is_selection(array, parts):
        selecting.assign(array, parts, value)
    elif masks := [part for part in parts if isinstance(part, Tracer) and is_mask(part)]:
        _fill_masked(array, parts, masks[0], lift(array.graph, value))
    elif _is_basic(parts):
        _spelled_out(array, parts)
        target = _basic(array, parts)
        # `x[a:b] += 1` has already written its view, and now assigns that to itself.
        if not (type(value) is View and value.owner is target.owner and window_of(value) == target.window):
            target.write(stored(fitted(lift(array.graph, value), target.shape), array))
    else:
        gather = Gather.of(array, parts)
        values = stored(gather.flat(lift(array.graph, value)), array)
        gather.source.write(scattered(gather.source, gather.columns, values))


def _fill_masked(array: Tracer, parts: list[Any], mask: Tracer, value: Tracer) -> None:
    """`x[:, mask] = value`, where the mask covers only some axes."""
    if value.size != 1 or not _is_basic([part for part in parts if part is not mask]):
        raise refusals.refusal(selecting.PARTIAL_MASK)
    whole, basic = None, []
    for axis, part in _spelled_out(array, parts):
        basic += [slice(None)] * mask.ndim if part is mask else [part]
        if part is mask:
            selecting.check_mask(mask, array.shape[axis : axis + mask.ndim], may_be_traced=True)
            whole = np.broadcast_to(
                mask.shaped(mask.shape + (1,) * (array.ndim - axis - mask.ndim)), array.shape
            )
    assert whole is not None
    target = _basic(array, basic)
    target.write(np.where(_basic(whole, basic), stored(value.shaped(()), array), target))
