"""Indexing that makes masked values, by bools or by bounds known only at run time, and indexing of those."""

from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import BOOL, INT64
from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.promotion import as_bool, converted
from credit_numba.rowwise.frontend.tracer import Tracer, implements, lift
from credit_numba.rowwise.functions.elementwise import where
from credit_numba.rowwise.functions.gather import checked, scattered
from credit_numba.rowwise.functions.masked import Masked, run, selection
from credit_numba.rowwise.functions.shapes import Shape, Window, as_row, fitted, fixed
from credit_numba.rowwise.functions.views import View, copy_of, stored
from credit_numba.rowwise.ir.types import Level
from credit_numba.rowwise.primitives.index import take

PARTIAL_MASK = (
    "a mask that differs between rows must be the only index, and have the array's whole shape, unless one "
    "value is assigned through it; use np.where, or a reduction's `where=`"
)


def check_mask(mask: Any, shape: Shape, may_be_traced: bool = False) -> None:
    if (isinstance(mask, Tracer) or not mask.ndim) and not may_be_traced:
        raise refusals.refusal(PARTIAL_MASK)
    if mask.shape != shape:
        raise refusals.refusal(f"a mask of shape {mask.shape} cannot select from {shape}; give it that shape")


def _has_traced_bounds(array: Tracer, part: Any) -> bool:
    if type(part) is not slice or array.ndim != 1:
        return False
    levels = [each.level for each in (part.start, part.stop) if isinstance(each, Tracer)]
    if not levels or max(levels) > Level.CALL:
        return bool(levels)
    # An end of a sorted row is far quicker to find once its length is known.
    owner = array.owner if type(array) is View else array
    return fixed(part.step) in (None, 1) and owner.node.op not in ("sort", "argsort")


def is_selection(array: Tracer, parts: list[Any]) -> bool:
    if array.is_masked:
        return True
    if len(parts) != 1:
        return False
    (part,) = parts
    if isinstance(part, Tracer):
        return (part.is_masked and array.ndim == 1) or (part.dtype == BOOL and part.ndim == array.ndim)
    return _has_traced_bounds(array, part)


def _bound(given: Any, length: Any, default: Any, is_reversed: Any) -> Any:
    """From 0 to `length`, counted in the slice's own direction."""
    if given is None:
        return default
    if isinstance(given, Tracer):
        if given.dtype.kind not in "iu" or given.size != 1:
            raise refusals.refusal(f"a slice's bound is {given!r}; pass one integer for each row")
        given = converted(given.shaped(()), INT64)
        place = where(given < 0, given + length, given)
    else:
        given = slice(given, None).indices(2**62)[0] if given >= 0 else max(int(given), -(2**62))
        place = given + length if given < 0 else given
    place = length - 1 - place if is_reversed else place
    if isinstance(place, Tracer) or isinstance(length, Tracer):
        return np.minimum(np.maximum(place, 0), length)
    return min(max(place, 0), length)


def _sliced(array: Any, part: slice) -> Masked:
    """A view, as in NumPy."""
    if (step := 1 if part.step is None else fixed(part.step)) == 0 or not isinstance(step, int | np.integer):
        raise refusals.refusal(f"a slice's step is {step!r}; pass an integer other than 0")
    if not all(
        each is None or isinstance(each, Tracer | int | np.integer) for each in (part.start, part.stop)
    ):
        raise refusals.refusal(f"{part} has a bound that is no integer; use int() or astype(int)")
    if step < 0:
        array = _reversed(array) if array.is_masked else array[::-1]
    outer = array.selection if array.is_masked else None
    source, length = (array.source, outer.count) if outer else (array, array.size)
    start, stop = (
        _bound(each, length, end, step < 0) for each, end in ((part.start, 0), (part.stop, length))
    )
    if abs(step) == 1 and (outer is None or outer.start is not None):
        count = stop if type(start) is int and start == 0 else np.maximum(stop - start, 0)
        count = count if isinstance(count, Tracer) else int(count)
        return Masked(source, run(source, start if outer is None else outer.start + start, count))
    ranks: Any = outer.ranks if outer else Tracer(source.graph, source.graph.columns(source.size))
    mask = (ranks >= start) & (ranks < stop)
    mask = mask if abs(step) == 1 else mask & ((ranks - start) % abs(step) == 0)
    result = Masked(source, selection(mask & outer.mask if outer else mask))
    result.has_gaps = step != 1 or (array.is_masked and array.has_gaps)
    return result


def _reversed(array: Masked) -> Masked:
    source: Any = np.flip(array.source)
    mask, _, start, length = array.selection
    return Masked(
        source, selection(mask[::-1]) if start is None else run(source, mask.size - start - length, length)
    )


def _under(array: Any, mask: Any) -> Masked:
    """The elements that bools select, as a view."""
    if not array.is_masked:
        check_mask(mask := lift(array.graph, mask), array.shape, may_be_traced=True)
        return Masked(array, selection(mask))
    chosen: Any = np.zeros_like(array, dtype=bool)
    if not (isinstance(mask, Tracer) and mask.is_masked):
        array.graph.require((array.count == len(mask)).position, "a mask's length differs from its array's")
    chosen.assign(mask)
    return Masked(array.source, selection(array.mask & chosen.values))


def _columns(array: Any, index: Any) -> Any:
    """Where the elements of a masked value lie in its source."""
    if not array.is_masked:
        return checked(index.values, array.size, index.mask)
    if isinstance(index, Tracer) and index.is_masked:
        places = checked(index.values, array.count, index.mask)
    else:
        places = checked(np.array(index) if type(index) is int else index, array.count)
    if array.selection.start is not None:
        return places + array.selection.start
    numbers = Tracer(array.graph, array.graph.columns(array.mask.size))
    if not places.is_row:
        return where(array.mask & (array.selection.ranks == places), numbers, 0).max().shaped(places.shape)
    return take(array.like(numbers).packed(), places.flattened()).shaped(places.shape)


def _only(array: Any, parts: list[Any]) -> Any:
    rest = [part for part in parts if part is not ...] or [slice(None)]
    if len(rest) > 1 or rest[0] is None:
        raise refusals.refusal("an array whose length differs between rows has one axis, and takes one index")
    return rest[0]


def _is_bools(part: Any) -> bool:
    return type(part) not in (slice, int) and part.dtype == BOOL


def _is_settled_first(array: Any, parts: list[Any]) -> bool:
    """A slice with the same bounds in all rows takes any index, once those are known."""
    steps = [fixed(part.step) for part in parts if type(part) is slice]
    is_plain = (
        len(parts) > 1
        or any(part is None for part in parts)
        or any(step not in (None, 1, -1) for step in steps)
    )
    return array.is_masked and array.selection.is_fixed and is_plain


def selected(array: Any, parts: list[Any]) -> Any:
    if _is_settled_first(array, parts):
        return array.settled()[tuple(parts)]
    if type(part := _only(array, parts)) is slice:
        return _sliced(array, part)
    if _is_bools(part):
        result = _under(array, part)
        return Masked(copy_of(as_row(result.source), array, (result.mask.size,)), result.selection)
    row, columns = array.values if array.is_masked else array, _columns(array, part)
    if not (isinstance(part, Tracer) and part.is_masked):
        column = np.clip(columns, 0, row.size - 1)
        return array.source[..., column] if len(parts) > 1 and array.source.ndim == 1 else row[column]
    is_whole = columns.node.op == "columns" and columns.size == row.size
    return part.like(copy_of(as_row(row) if is_whole else take(as_row(row), columns), array, columns.shape))


def assign(array: Any, parts: list[Any], value: Any) -> None:
    if _is_settled_first(array, parts):
        array.settled()[tuple(parts)] = value
    elif type(part := _only(array, parts)) is slice:
        _sliced(array, part).assign(value)
    elif _is_bools(part):
        _under(array, part).assign(value)
    else:
        source, columns = array.source if array.is_masked else array, _columns(array, part)
        if isinstance(part, Tracer) and part.is_masked:
            if columns.node.op == "columns" and columns.size == source.size:
                Masked(source, part.selection).assign(value)
                return
            given = part.like(as_row(stored(lift(array.graph, 0), source), columns.size))
            columns, value = where(part.mask, columns, -1), given.assign(value).values
        else:
            value = fitted(lift(array.graph, value), columns.shape)
        source.write(scattered(source, as_row(columns), stored(value, source)))


@implements("nonzero", masked=True)
def _nonzero(a: Any) -> tuple[Masked, ...]:
    flat = _flatnonzero(a)
    if a.ndim == 1:
        return (flat,)
    _, shape, strides = Window.dense(a.shape)
    return tuple(flat // stride % length for length, stride in zip(shape, strides, strict=True))


@implements("flatnonzero", masked=True)
def _flatnonzero(a: Any) -> Any:
    if a.is_masked:
        return Masked(a.selection.ranks, selection(a.mask & as_bool(a.values)))
    return Masked(Tracer(a.graph, a.graph.columns(a.size)), selection(as_bool(a)))
