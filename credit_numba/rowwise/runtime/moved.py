"""A call with its rows moved to the last axis, as views. Only axes that cannot merge into one are copied."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from credit_numba.dispatch.allocation import allocate
from credit_numba.intrinsics.convert import FLOAT8
from credit_numba.kernel.buffer import Buffer, planned_copy
from credit_numba.rowwise.autodiff.derivative import check_count, check_upstream
from credit_numba.rowwise.autodiff.origin import Origin
from credit_numba.rowwise.frontend.arguments import Static, take
from credit_numba.rowwise.frontend.axes import Axis, Move, RowAxes
from credit_numba.rowwise.frontend.batch import ALONG_ROW, Labels, is_inside_row
from credit_numba.rowwise.frontend.definition import Rules, Taken
from credit_numba.rowwise.frontend.outside.watch import OUTSIDE
from credit_numba.rowwise.runtime.layout import Layout
from credit_numba.rowwise.runtime.memory_order import (
    ORDER,
)
from credit_numba.rowwise.runtime.op_impl import Arguments, OpImpl
from credit_numba.rowwise.targets.cuda.schedule.addressing import merge_leading

# The axes of a row that spans several are labelled from here down, clear of any label of a length.
_SEVERAL = ALONG_ROW - 2**63


class Copy(NamedTuple):
    """The source is summed over any axes that have length 1 only in the destination."""

    source: Buffer
    destination: Buffer

    def as_rows(self) -> tuple[dict[str, Any], Buffer]:
        """The arguments and the `out` of a row function that copies `x`, or that sums it along `axis`."""
        source, destination = self
        lengths = list(zip(source.shape, destination.shape, strict=True))
        if summed := tuple([axis for axis, (before, after) in enumerate(lengths) if before != after]):
            kept = [axis for axis in range(len(lengths)) if axis not in summed]
            return {"x": source, "axis": summed}, destination.with_axes(kept)
        # Rows as long as both arrays allow, along which the writes are dense.
        axes = sorted(range(len(lengths)), key=lambda axis: -abs(destination.strides[axis]))
        pair = [each.with_axes(axes) for each in self]
        pair = merge_leading(
            [each._replace(shape=(*each.shape, 1), strides=(*each.strides, 0)) for each in pair]
        )
        dtype = np.dtype(np.uint8) if source.dtype == FLOAT8 else source.dtype
        source, destination = [
            each.with_axes(range(len(each.shape) - 1))._replace(dtype=dtype) for each in pair
        ]
        return {"x": source}, destination


def view(array: Buffer, move: Move) -> Buffer | None:
    """None if the axes of a group are not evenly spaced in memory."""
    spread, strides = array.broadcast(move.full), []
    for group in move.groups:
        axes = [(move.full[axis], spread.strides[axis]) for axis in group if move.full[axis] != 1]
        if array.size and any(outer != n * inner for (_, outer), (n, inner) in itertools.pairwise(axes)):
            return None
        strides.append(axes[-1][1] if axes else array.dtype.itemsize)
    return array._replace(shape=move.moved, strides=tuple(strides))


def unmoved(moved: Buffer, move: Move) -> Buffer:
    """The inverse of `view`, with the shape `move.full`."""
    strides = [0] * len(move.full)
    for group, stride in zip(move.groups, moved.strides, strict=True):
        for axis in reversed(group):
            strides[axis], stride = stride, stride * move.full[axis]
    return moved._replace(shape=move.full, strides=tuple(strides))


class Moved:
    """`given` are a call's arguments as taken, without `axis`. `own` names those that are no upstream."""

    def __init__(self, axis: Axis, given: Taken, own: Sequence[str], per_row: Sequence[str]) -> None:
        self.axis, self.given = axis, given
        shapes = {name: getattr(given[name], "shape", ()) for name in own}
        self.axes = RowAxes(axis, shapes, per_row)
        self.moves = {} if self.axes.is_last else self.axes.arguments()
        self._results: list[Move | None] | None = None  # for a gradient
        self._reading: Sequence[int] = ()  # the order in which the row's axes are read, if not that of `axis`

    def add_gradient(self, origin: Origin, of_origin: Layout) -> None:
        """An upstream moves as its result does, and a gradient as its argument does."""
        names = origin.upstream_names(self.given)
        check_count(origin, len(names), len(of_origin.results))
        self.moves |= of_origin.argument_moves
        for name, move in zip(names, of_origin.result_moves, strict=True):
            check_upstream(name, upstream := self.given[name], move.shape)
            if isinstance(upstream, Buffer) and upstream.shape:
                self.moves[name] = move.of_broadcast(upstream.shape)
        values = of_origin.result_moves if origin.with_value else []
        self._results = [*values, *map(self.moves.get, origin.names)]

    def follow_memory(self) -> Taken:
        """Reads a row's axes in their order in memory, and returns the arrays as they then are."""
        row, arrays = self.axes.row, {name: self.given[name] for name in self.moves}
        if row is None or any(each.shape == (math.prod(row),) for each in arrays.values()):
            return {}  # a flat array has the order that `axis` gives
        largest = max(self.moves, key=lambda name: (len(self.moves[name].groups[-1]) > 1, arrays[name].size))
        move = self.moves[largest]
        strides = [abs(arrays[largest].broadcast(move.full).strides[axis]) for axis in move.groups[-1]]
        self._reading = sorted(range(len(row)), key=lambda number: -strides[number])
        return self.arrays()

    def as_read(self, move: Move) -> Move:
        if not (self._reading and move.groups and len(move.groups[-1]) > 1):
            return move
        return move._replace(groups=(*move.groups[:-1], tuple([move.groups[-1][at] for at in self._reading])))

    def arrays(self) -> Taken:
        """With a blank in place of each that needs a copy."""
        moved = {}
        for name in self.moves:
            array, move = self.given[name], self.as_read(self.moves[name])
            moved[name] = view(array, move) or planned_copy(array, move.moved)
        return moved

    def copies(self) -> dict[str, tuple[Buffer, Copy]]:
        """New memory for each of those blanks, and the copy that fills it."""
        made = {}
        for name in self.moves:
            if view(array := self.given[name], move := self.as_read(self.moves[name])) is None:
                scratch = allocate(array, move.moved, array.dtype)
                made[name] = scratch, Copy(array.broadcast(move.full), unmoved(scratch, move))
        return made

    def explain(self, error: Exception) -> None:
        """An op's own checks see the moved arrays, and quote their shapes."""
        if changed := [(name, move) for name, move in self.moves.items() if move.shape != move.moved]:
            shown = ", ".join(f"{name} {move.shape} as {move.moved}" for name, move in changed)
            error.add_note(f"axis={self.axis} was moved last, which reads {shown}.")

    def layout(self, inner: Layout) -> Layout:
        """The caller's, from that of the moved call."""
        known = self._results or [None] * len(inner.results)
        moves = [
            move or self._result(labels, shape)
            for move, (labels, _), shape in zip(known, inner.results, inner.shapes, strict=True)
        ]
        arguments = {
            name: self._labels(labels, self.moves[name]) if name in self.moves else labels
            for name, labels in inner.arguments.items()
        }
        results = [
            (self._labels(labels, move), dtype)
            for (labels, dtype), move in zip(inner.results, moves, strict=True)
        ]
        rows = list(inner.row_labels[:-1])
        rank, is_single = len(rows) + len(self.axes.axes), self.axes.row is None
        for axis, number in sorted(zip(self.axes.axes, itertools.count(), strict=False)):
            rows.insert(rank + axis, ALONG_ROW if is_single else _SEVERAL - number)
        return inner._replace(
            arguments=arguments,
            results=results,
            shapes=[move.shape for move in moves],
            row_labels=tuple(rows),
            flattens_rows=False,
            argument_moves=self.moves,
            result_moves=moves,
        )

    def _result(self, labels: Labels, shape: tuple[int, ...]) -> Move:
        leading = len(labels) - sum(map(is_inside_row, labels))
        return self.axes.result(shape[:leading], shape[leading:])

    def _labels(self, inner: Labels, move: Move) -> Labels:
        labels: list[int | None] = [None] * len(move.full)
        for group, label in zip(move.groups, inner, strict=True):
            if len(group) == 1:
                labels[group[0]] = label
            elif label is not None and self.axes.row is not None:
                for number, (axis, length) in enumerate(zip(group, self.axes.row, strict=True)):
                    labels[axis] = _SEVERAL - number if move.padded[axis] == length else None
        return tuple(labels[len(move.full) - len(move.shape) :])


def as_rows(op: OpImpl, rules: Rules, arguments: Arguments) -> tuple[Taken, Moved | None]:
    """The arguments, unchecked and with their rows last, and how they got there if they moved."""
    given = {name: take(name, value) for name, value in arguments.items() if name not in (OUTSIDE, ORDER)}
    if not op.takes_axis or "axis" not in given:
        return given, None
    if rules.has_axis:
        given["axis"] = Static(-1)
    else:
        del given["axis"]
    if (axis := arguments["axis"]) == -1:
        return given, None
    root = op
    while root.origin is not None:
        root = root.origin.op
    if (moved := Moved(axis, given, root.names, rules.per_row_among(given))).axes.is_last:
        return given, None
    if (origin := op.origin) is not None:
        upstreams = origin.upstream_names(given)
        rest = {name: value for name, value in arguments.items() if name not in upstreams}
        moved.add_gradient(origin, origin.op.layout(rest))
    return given | moved.arrays(), moved
