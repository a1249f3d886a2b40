"""Arrays whose length differs between rows, such as `x[x > 0]` and `x[:n]`.

Each is a whole row of values with a mask, so that selecting moves nothing.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from credit_numba.intrinsics.convert import INT64
from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.promotion import as_working, converted, float_dtype, is_float
from credit_numba.rowwise.frontend.purity import unwatched
from credit_numba.rowwise.frontend.tracer import Array, Tracer, bind, lift
from credit_numba.rowwise.functions.elementwise import stop_gradient, where
from credit_numba.rowwise.functions.shapes import as_row, element
from credit_numba.rowwise.functions.views import copy_of, stored
from credit_numba.rowwise.ir.types import Level
from credit_numba.rowwise.primitives.elementwise import Variable, apply
from credit_numba.rowwise.primitives.index import take
from credit_numba.rowwise.primitives.scan import scan
from credit_numba.rowwise.primitives.scatter import scatter
from credit_numba.rowwise.primitives.window import Layout, embed, roll, view

_FIX = "reduce it, assign it back through its mask, or keep the whole row with np.where(mask, x, 0)"
_UNEQUAL = "a row function combines arrays whose lengths differ in some row; select both with the same mask"
_COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")


class Selection(NamedTuple):
    mask: Any  # a flat row of bools
    refusal: Exception  # with the line that made it, for where it is used as a whole array
    start: Any = None  # if it is a run of neighbours: its first column, and its length
    length: Any = None

    @property
    def count(self) -> Any:
        return self.mask.sum() if self.length is None else self.length

    @property
    def ranks(self) -> Any:
        """For each selected column, its place among the others."""
        if self.start is None:
            return scan("add", converted(self.mask, INT64)) - 1
        return _columns(self.mask) - self.start

    @property
    def is_fixed(self) -> bool:
        """Whether it is a slice whose bounds are the same in all rows."""
        bounds = (self.start, self.length)
        return self.start is not None and all(
            type(each) is int or each.level == Level.CALL for each in bounds
        )


def selection(mask: Tracer, start: Any = None, length: Any = None) -> Selection:
    error = refusals.refusal(
        f"this array's length differs between rows, so it cannot be returned or used as a whole array; "
        f"{_FIX}. For a window of one length, use x[start + np.arange(length)]"
    )
    return Selection(Tracer(mask.graph, as_row(mask).position), error, start, length)


@dataclass(frozen=True)
class Length(Variable):
    """The same integer, as a place or a count in the row. Like a column's number, it widens no float."""


def run(row: Tracer, start: Any, length: Any) -> Selection:
    start, length = (
        bind(Length(0), each) if isinstance(each, Tracer) and each.level > Level.CALL else each
        for each in (start, length)
    )
    columns = _columns(row)
    is_first = type(start) is int and start == 0
    return selection(
        columns < length if is_first else (columns >= start) & (columns < start + length), start, length
    )


def _columns(row: Tracer) -> Any:
    return Tracer(row.graph, row.graph.columns(row.size))


class Masked(Array):
    """Writing it writes `source`, which is the sliced array itself if NumPy would give a view."""

    is_masked = is_row = True
    ndim, level = 1, Level.ELEMENT

    has_gaps = False  # it is a view with a step

    def __new__(cls, *arguments: Any) -> Any:
        return object.__new__(cls)

    def __init__(self, source: Tracer, selected: Selection) -> None:
        self.graph, self.source, self.selection = source.graph, source, selected
        self.sample = np.zeros(1, np.asarray(source.in_numpy).dtype)

    @property
    def values(self) -> Tracer:
        return self.source.flattened()

    @property
    def mask(self) -> Tracer:
        return self.selection.mask

    @property
    def count(self) -> Tracer:
        return lift(self.graph, self.selection.count).renewed(0)

    @property
    def dtype(self) -> np.dtype:
        return self.source.dtype

    @property
    def was_cast(self) -> bool:  # type: ignore[override]
        return self.source.was_cast

    @property
    def position(self) -> int:  # type: ignore[override]
        return self.settled().position

    @property  # type: ignore[misc]
    def shape(self) -> tuple[int, ...]:
        return self.settled().shape

    @property
    def size(self) -> int:
        return self.settled().size

    def __len__(self) -> int:
        if not self.selection.is_fixed:
            raise self.refusal(
                "len() gives one number, but this array's length differs between rows; use .size"
            )
        return operator.index(self.selection.length)

    def settled(self) -> Tracer:
        """As an ordinary array. The kernel then depends on the values of the slice's bounds."""
        if not self.selection.is_fixed:
            self.graph.refusal = self.selection.refusal
            raise self.graph.refusal
        start = operator.index(self.selection.start)
        return self.source[start : start + len(self)]

    def like(self, values: Tracer) -> "Masked":
        """Other values under the same mask."""
        return Masked(values.shaped((self.mask.size,)), self.selection)

    def renewed(self, sample: Any = None) -> Tracer:
        return Masked(self.source.renewed(sample), self.selection)

    def flattened(self) -> Tracer:
        return self.settled().flattened()

    def packed(self) -> Tracer:
        """The whole row, with the selected values first and any others after them."""
        values, start, extent = self.values, self.selection.start, self.mask.size
        if start is None:
            moved = scatter("set", where(self.mask, self.selection.ranks, -1), as_working(values), extent)
        elif type(start) is int:
            rest = [extent - start]
            moved = embed(view(values, Layout.of(start, rest, [1])), Layout.of(0, rest, [1]), extent)
        else:
            moved = roll(values, converted(start, INT64))
        return copy_of(converted(moved, values.dtype), values, (extent,))

    def write(self, value: Tracer) -> Tracer:
        self.check_holds(value)
        return self.assign(value)

    @unwatched
    def assign(self, value: Any) -> Tracer:
        """`self[:] = value`."""
        value = value if isinstance(value, Tracer) else lift(self.graph, value, [self.source])
        if value.is_masked and value.mask.position == self.mask.position:
            value = value.values
        elif not value.is_masked and value.size == 1:
            value = element(value, 0)
        elif self.selection.is_fixed:
            self.settled()[:] = value
            return self
        else:
            self.graph.require((self.count == _length(value)).position, _UNEQUAL)
            if not (source := value.packed() if value.is_masked else value).size:
                return self
            value = take(source.flattened(), self.selection.ranks)
        self.source.write(where(self.mask, stored(value, self.source), self.values))
        return self


def _length(value: Any) -> Any:
    if value.ndim != 1:
        raise refusals.refusal(
            f"an array whose length differs between rows has one axis, and this has {value.ndim}"
        )
    return value.count if value.is_masked else value.size


def settled(name: str, value: Any) -> Any:
    """For a function that takes no masked values."""
    if type(value) in (tuple, list):
        return type(value)(settled(name, each) for each in value)
    if not isinstance(value, Tracer) or not value.is_masked:
        return value
    if not value.selection.is_fixed:
        raise value.refusal(f"`{name}` cannot take an array whose length differs between rows; {_FIX}")
    return value.settled()


def gated(mask: Tracer, value: Tracer, beside: Sequence[Tracer]) -> Tracer:
    """The same value, flat, with a gradient of 0 outside the mask whatever is computed there."""
    if not is_float(value) or value.node.op == "constant":
        return value
    graph, kept = value.graph, converted(value, float_dtype(beside)) if value.level == Level.CALL else value
    position = apply(graph, "where", mask.position, kept.position, stop_gradient(kept).position)
    if value.sample is None or not np.ndim(value.sample):
        dtypes = [each.in_numpy.dtype for each in beside if each.is_row and is_float(each)]
        sample = np.zeros(1, dtypes[0] if dtypes else graph.nodes[position].dtype)
    else:
        sample = np.zeros(1, value.sample.dtype)
    return Tracer(graph, position, value.was_cast, sample=sample)


def elementwise(name: str, operands: Sequence[Any], function: Callable[[Sequence[Any]], Any]) -> Any:
    """`function` takes operands that are not masked."""
    arrays = [each for each in operands if isinstance(each, Tracer) and (each.is_masked or each.size != 1)]
    first = next(each for each in arrays if each.is_masked)
    selected: Selection | None = first.selection
    if all(each.is_masked and each.mask.position == first.mask.position for each in arrays):
        rows = {id(each): each.values for each in arrays}
    elif all(each.selection.is_fixed for each in arrays if each.is_masked):
        return function(settled(name, list(operands)))
    else:
        rows, selected = _aligned(arrays, first)
    values = [
        rows[id(each)]
        if id(each) in rows
        else each.shaped(())
        if isinstance(each, Tracer) and each.shape
        else each
        for each in operands
    ]
    if selected is None:
        return function(values)
    if name not in _COMPARISONS and not name.endswith("_like"):
        tracers = [each for each in values if isinstance(each, Tracer)]
        values = [
            gated(selected.mask, each, tracers) if isinstance(each, Tracer) else each for each in values
        ]
    if name == "power" and id(operands[1]) in rows and not is_float(values[1]):
        values[1] = np.where(selected.mask, values[1], np.zeros_like(values[1]))  # a negative one is an error
    result = function(values)
    return (
        tuple(Masked(each, selected) for each in result)
        if type(result) is tuple
        else Masked(result, selected)
    )


def _aligned(arrays: Sequence[Any], first: Any) -> tuple[dict[int, Tracer], Selection | None]:
    """With their elements at the front. Beside an ordinary array, all have its length."""
    for each in arrays:
        if each is not first:
            first.graph.require((first.count == _length(each)).position, _UNEQUAL)
    rows = {id(each): each.packed() if each.is_masked else each for each in arrays}
    sizes = [each.size for each in arrays if not each.is_masked]
    extent = min(row.size for row in rows.values())
    if sizes and max(sizes) != extent:
        raise refusals.refusal(f"an array of {max(sizes)} elements cannot match one of at most {extent}")
    rows = {key: row[:extent] for key, row in rows.items()}
    return rows, None if sizes else run(rows[id(first)], 0, first.selection.count)
