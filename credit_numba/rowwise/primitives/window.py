"""Rearrangements that are known when the function is traced: slices, transposes, broadcasts and padding.

All are NumPy's strided views of a flat row, or the reverse of one.
"""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from credit_numba.intrinsics.convert import INT64, cast
from credit_numba.intrinsics.indices import divide
from credit_numba.rowwise.frontend.tracer import Tracer, bind, call, lift
from credit_numba.rowwise.ir.primitive import Primitive, Reach
from credit_numba.rowwise.ir.steps import Instruction
from credit_numba.rowwise.ir.types import Type, elements, require, require_elements
from credit_numba.rowwise.primitives.index import Take, pick, ramp, take


@dataclass(frozen=True)
class Quotient(Instruction):
    """Of an index below 2**32. With its divisor compiled in, it is a multiplication or a shift."""

    divisor: int
    instructions = 2

    def infer(self, *types: Type) -> Type:
        return types[0]

    def compute(self, *values: Any) -> Any:
        return cast(divide(values[0], self.divisor)[0], INT64)

    def reference(self, *arrays: np.ndarray) -> Any:
        return arrays[0] % 2**32 // self.divisor


def _quotient(index: Any, divisor: int, bound: int) -> Any:
    return index if divisor == 1 else bind(Quotient(divisor), index) if bound < 2**32 else index // divisor


def _weighted_sum(digits: Sequence[Any], weights: Sequence[int], offset: int) -> Any:
    terms = [
        digit if weight == 1 else digit * weight
        for digit, weight in zip(digits, weights, strict=True)
        if weight
    ]
    total = functools.reduce(operator.add, terms)
    return total + offset if offset else total


class Layout(NamedTuple):
    """Element `(i, j, ...)` lies at `offset + i * stride + j * ...`. Each axis is `(length, stride)`."""

    offset: int
    axes: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, offset: int, shape: Sequence[int], strides: Sequence[int]) -> "Layout":
        """With the fewest axes, and at least one. Strides count elements."""
        axes: list[tuple[int, int]] = []
        for length, stride in zip(map(int, shape), map(int, strides), strict=True):
            if length == 0:
                return cls(0, ((0, 1),))
            if axes and axes[-1][1] == length * stride:
                axes[-1] = (axes[-1][0] * length, stride)
            elif length > 1:
                axes.append((length, stride))
        return cls(int(offset), tuple(axes) or ((1, 1),))

    @property
    def shape(self) -> list[int]:
        return [length for length, _ in self.axes]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dense_strides(self) -> list[int]:
        return [math.prod(self.shape[axis + 1 :]) for axis in range(len(self.axes))]

    @property
    def is_invertible(self) -> bool:
        """Whether each stride steps past all the smaller ones, so that no element comes twice."""
        reach = 0
        for length, stride in sorted(self.axes, key=lambda axis: abs(axis[1])):
            if abs(stride) <= reach:
                return False
            reach += abs(stride) * (length - 1)
        return True

    def sources(self, graph: Any) -> Any:
        """For each of its own elements, the column where that lies."""
        if len(self.axes) == 1:
            return Tracer(graph, ramp(graph, self.offset, self.axes[0][1], self.size))
        places = [
            _quotient(Tracer(graph, graph.columns(self.size)), each, self.size) for each in self.dense_strides
        ]
        digits = [
            places[0],
            *(b - a * n for a, b, n in zip(places, places[1:], self.shape[1:], strict=False)),
        ]
        return _weighted_sum(digits, [stride for _, stride in self.axes], self.offset)

    def inverse(self, graph: Any, extent: int) -> tuple[Any, Any]:
        """For each of `extent` columns: which of its elements lies there, and whether any does."""
        lowest = self.offset + sum(stride * (length - 1) for length, stride in self.axes if stride < 0)
        rest: Any = Tracer(graph, ramp(graph, -lowest, 1, extent))
        if len(self.axes) == 1 and abs(step := self.axes[0][1]) == 1:
            index = Tracer(graph, ramp(graph, -self.offset * step, step, extent))
            if not lowest or lowest + self.size == extent:
                return index, rest >= 0 if lowest else rest < self.size
            return index, (rest >= 0) & (rest < self.size)
        is_covered, digits = rest >= 0, {}
        for axis, (length, stride) in sorted(enumerate(self.axes), key=lambda each: -abs(each[1][1])):
            digit = _quotient(rest, abs(stride), extent)
            is_covered, rest = is_covered & (digit < length), rest - digit * abs(stride)
            digits[axis] = digit if stride > 0 else length - 1 - digit
        return _weighted_sum([digits[axis] for axis in sorted(digits)], self.dense_strides, 0), is_covered & (
            rest == 0
        )


@dataclass(frozen=True)
class View(Primitive):
    layout: Layout
    reach = Reach.WINDOW

    def infer(self, *types: Type) -> Type:
        extent, (offset, axes) = require_elements(*types), self.layout
        ends = [
            offset + sum(each(0, stride) * (length - 1) for length, stride in axes) for each in (min, max)
        ]
        require(all(0 <= end < extent for end in ends), "the view leaves its row")
        return elements(types[0].dtype, self.layout.size)

    def reference(self, *arrays: np.ndarray) -> Any:
        (row,), (offset, axes) = arrays, self.layout
        strides = (row.strides[0], *(stride * row.strides[1] for _, stride in axes))
        viewed = np.lib.stride_tricks.as_strided(
            row.view(f"u{row.itemsize}")[:, offset:], (len(row), *self.layout.shape), strides
        )
        return viewed.reshape(len(row), self.layout.size).view(row.dtype)

    def vjp(self, operand: int, g: Any, y: Any, *xs: Any) -> Any:
        layout, extent = self.layout, xs[0].size
        own = [(length, stride) for length, stride in layout.axes if stride]
        distinct = Layout.of(layout.offset, *zip(*own or [(1, 1)], strict=True))
        if not distinct.is_invertible:
            return call("scatter", "add", layout.sources(g.graph), g, extent)
        repeats_last = sorted(range(len(layout.axes)), key=lambda axis: not layout.axes[axis][1])
        shape, strides = (
            [each[axis] for axis in repeats_last] for each in (layout.shape, layout.dense_strides)
        )
        g = call("reduce_groups", "add", view(g, Layout.of(0, shape, strides)), layout.size // distinct.size)
        return embed(g, distinct, extent)

    def expand(self, *xs: Any) -> Any:
        return bind(Take(is_inside=True), xs[0], self.layout.sources(xs[0].graph))

    def picked(self, y: Any, column: Any) -> Any:
        (offset, ((_, step), *others)), row = self.layout, y.at(y.node.operands[0])
        return None if others else pick(row, offset + step * column)

    def sliced(self, y: Any, start: int, step: int, count: int) -> Any:
        (offset, ((_, stride), *others)), row = self.layout, y.at(y.node.operands[0])
        return None if others else view(row, Layout.of(offset + stride * start, [count], [stride * step]))


def view(row: Any, layout: Layout) -> Any:
    """The elements of a row that `layout` picks out, as a flat row."""
    if layout == Layout.of(0, [row.size], [1]):
        return Tracer(row.graph, row.position)
    graph, (offset, ((count, step), *others)) = row.graph, layout
    if count == 0 or not (others or step):
        element = pick(row, lift(graph, offset)).position if count else graph.constant(0, INT64)
        return Tracer(graph, graph.spread(graph.cast(element, row.dtype), count))
    if not others and (shorter := row.node.primitive.sliced(row, offset, step, count)) is not None:
        return shorter
    return bind(View(layout), row)


@dataclass(frozen=True)
class Embed(Primitive):
    """A row of zeros, with its operand where `layout` says."""

    layout: Layout
    extent: int
    reach = Reach.WINDOW

    def infer(self, *types: Type) -> Type:
        require(require_elements(*types) == self.layout.size and self.layout.is_invertible, "it does not fit")
        return elements(types[0].dtype, self.extent)

    def reference(self, *arrays: np.ndarray) -> Any:
        result = np.zeros((len(arrays[0]), self.extent), arrays[0].dtype)
        result[:, View(self.layout).reference(np.arange(self.extent)[None])[0]] = arrays[0]
        return result

    def vjp(self, operand: int, g: Any, y: Any, *xs: Any) -> Any:
        return view(g, self.layout)

    def expand(self, *xs: Any) -> Any:
        index, is_covered = self.layout.inverse(xs[0].graph, self.extent)
        taken = take(xs[0], index)
        return taken if self.layout.size == self.extent else np.where(is_covered, taken, np.zeros_like(taken))


def embed(values: Any, layout: Layout, extent: int) -> Any:
    graph = values.graph
    if layout == Layout.of(0, [extent], [1]):
        return Tracer(graph, graph.spread(values.position, extent))
    if layout.size == 0:
        return Tracer(graph, graph.spread(graph.cast(graph.constant(0, INT64), values.dtype), extent))
    return bind(Embed(layout, extent), Tracer(graph, graph.spread(values.position, layout.size)))


def covered(graph: Any, layout: Layout, extent: int) -> Any:
    """A row of bools, true where `embed` puts an element."""
    return layout.inverse(graph, extent)[1]


def shifted(row: Any, distance: int, fill: Any = 0) -> Any:
    """`row[column + distance]`, and `fill` where that is outside the row."""
    count = max(0, row.size - abs(distance))
    source, target = (Layout.of(max(0, each), [count], [1]) for each in (distance, -distance))
    return np.where(covered(row.graph, target, row.size), embed(view(row, source), target, row.size), fill)


@dataclass(frozen=True)
class Roll(Primitive):
    """`row[(column + distance) % extent]`, for a distance that may differ between rows."""

    reach = Reach.WINDOW

    def infer(self, *types: Type) -> Type:
        require_elements(types[0])
        return types[0]

    def reference(self, *arrays: np.ndarray) -> Any:
        row, distance = arrays
        return np.take_along_axis(row, (np.arange(row.shape[1]) + distance % row.shape[1]) % row.shape[1], 1)

    def vjp(self, operand: int, g: Any, y: Any, *xs: Any) -> Any:
        return bind(self, g, -(xs[1] % y.size))

    def expand(self, *xs: Any) -> Any:
        row, distance = xs
        index = Tracer(row.graph, row.graph.columns(row.size)) + distance % row.size
        return bind(Take(is_inside=True), row, np.where(index < row.size, index, index - row.size))


def roll(row: Any, distance: Any) -> Any:
    """`distance` is an int64, and counts towards the row's start."""
    return bind(Roll(), row, lift(row.graph, distance)) if row.size else row
