"""Sorts, partitions and ranks, on tracers. The primitives make them lazy."""

import itertools
import math
from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import INT32, INT64
from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.promotion import converted, is_float
from credit_numba.rowwise.frontend.tracer import Tracer, implements, lift, lift_all
from credit_numba.rowwise.functions.lines import along, axis_of, check_choice, count_of, flat_row, require
from credit_numba.rowwise.functions.masked import Masked, run
from credit_numba.rowwise.functions.reductions import columns
from credit_numba.rowwise.primitives.group import repeat
from credit_numba.rowwise.primitives.index import take
from credit_numba.rowwise.primitives.keys import tying_keys
from credit_numba.rowwise.primitives.sort import argsort, sort
from credit_numba.rowwise.primitives.window import Layout, view

_FEW = 9  # runs up to this long need no sort
_KINDS = (None, "stable", "quicksort", "mergesort", "heapsort")  # every one is stable here


def _order_of_few(row: Any, size: int) -> Any:
    """Each pair in a run is compared, and the run's order is packed into one integer, at 4 bits a place."""
    members = [tying_keys(view(row, Layout.of(at, [row.size // size], [size]))) for at in range(size)]
    ranks: list[Any] = list(range(size))
    for earlier, later in itertools.combinations(range(size), 2):
        is_swapped = converted(members[earlier] > members[later], INT64)
        ranks[earlier], ranks[later] = ranks[earlier] + is_swapped, ranks[later] - is_swapped
    packed, place = sum(at << ranks[at] * 4 for at in range(1, size)), columns(row) % size
    return columns(row) - place + (repeat(packed, size) >> place * 4 & 15)


def _order(keys: list[Any], size: int) -> Any:
    """The columns that sort each run of `size` elements, by the first key and then by the others."""
    if size == keys[0].size or not keys[0].size:
        return argsort(*keys)
    if 1 < size <= _FEW and len(keys) == 1:
        return _order_of_few(keys[0], size)
    return argsort(converted(columns(keys[0]) // size, INT32), *keys)


def sorted_runs(row: Any, size: int) -> Any:
    if size < 2:
        return row
    return sort(row) if size == row.size else take(row, _order([row], size), is_unique=True)


def order_in_runs(keys: list[Any], size: int) -> Any:
    return _order(keys, size) if size in (0, keys[0].size) else _order(keys, size) % size


def first(row: Any, count: Any) -> Masked:
    return Masked(row, run(row, 0, count))


def masked_last(values: Any, mask: Any) -> Any:
    """With what is left out replaced by the value that sorts last."""
    last = math.nan if is_float(values) else True if values.dtype.kind == "b" else np.iinfo(values.dtype).max
    return converted(np.where(mask, values, last), values.dtype)


@implements("sort", masked=True)
def _sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    check_choice("kind", kind, _KINDS)
    if isinstance(a, Masked):
        check_choice("axis", axis, (None, 0, -1))
        return first(sort(masked_last(a.values, a.mask)), a.count)
    result = along(a, axis, sorted_runs)
    return result.astype(a.dtype) if a.was_cast else result


@implements("argsort", masked=True)
def _argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    check_choice("kind", kind, _KINDS)
    if isinstance(a, Masked):
        check_choice("axis", axis, (None, 0, -1))
        return first(take(a.selection.ranks, argsort(~a.mask, a.values)), a.count)
    return along(a, axis if a.ndim else None, lambda row, size: order_in_runs([row], size))


def _check_kth(a: Tracer, kth: Any, axis: Any, kind: Any) -> None:
    check_choice("kind", kind, ("introselect",))
    size = count_of(a) if axis is None or a.is_masked else a.shape[axis_of(a, axis)]
    ranks: Any = lift(a.graph, kth)
    if ranks.dtype.kind not in "iu":
        raise refusals.refusal("kth must be an integer, or several")
    ranks = kth if isinstance(kth, int) else ranks
    allowed = "below their number" if a.is_masked else f"from {-size} to {size - 1}"
    message = f"kth is outside the elements that are partitioned; keep it {allowed}"
    require(a.graph, (ranks >= -size) & (ranks < size) | (size == 0), message)


@implements("partition", masked=True)
def _partition(a: Tracer, kth: Any, axis: Any = -1, kind: Any = "introselect") -> Any:
    """A sorted row is a partition at every rank, and only the part of it that is read gets sorted."""
    _check_kth(a, kth, axis, kind)
    return _sort(a, axis)


@implements("argpartition", masked=True)
def _argpartition(a: Tracer, kth: Any, axis: Any = -1, kind: Any = "introselect") -> Any:
    _check_kth(a, kth, axis, kind)
    return _argsort(a, axis)


@implements("ndarray.sort")
def _sort_in_place(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> None:
    a[...] = _sort(a, axis_of(a, axis), kind)


@implements("ndarray.partition")
def _partition_in_place(a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect") -> None:
    a[...] = _partition(a, kth, axis_of(a, axis), kind)


@implements("lexsort")
def _lexsort(keys: Any, axis: Any = -1) -> Any:
    rows: Any = lift_all(*keys)
    if len({row.shape for row in rows}) > 1:
        raise refusals.refusal(f"np.lexsort needs keys of one shape, not {[row.shape for row in rows]}")
    moved: list[Any] = [np.moveaxis(row, axis := axis_of(row, axis), -1) for row in reversed(rows)]
    order = order_in_runs([flat_row(each) for each in moved], moved[0].shape[-1])
    return np.moveaxis(order.shaped(moved[0].shape), -1, axis)
