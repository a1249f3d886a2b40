"""`axis=`: how each array of a call becomes one whose rows lie along its last axis, and back."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from credit_numba.dispatch.libraries import loaded_type
from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.rowwise.frontend.batch import MOST_AXES, rank_of
from credit_numba.rowwise.frontend.tracer import Tracer

Shape = tuple[int, ...]
Axis = int | tuple[int, ...]


def as_axis(value: Any) -> Axis:
    members = value if isinstance(value, tuple | list) else [value]
    if not 0 < len(members) <= MOST_AXES:
        raise ArgumentError(f"axis has {len(members)} entries; name 1 to {MOST_AXES} axes for a row to span")
    for each in members:
        if isinstance(each, bool) or not isinstance(each, int | np.integer | Tracer):
            hint = "; for the whole array, pass tuple(range(x.ndim))" if each is None else ""
            if isinstance(each, loaded_type("jax.core", "Tracer")):
                hint = "; name it in jax.jit's static_argnames"
            raise ArgumentTypeError(f"axis must be an integer or a tuple of integers, not {value!r}{hint}")
    axes = tuple([each.__index__() for each in members])
    return axes if len(axes) > 1 else axes[0]


def from_end(axis: Axis, rank: int) -> Axis:
    """As negative numbers, which mean the same once the array has more axes in front."""
    return tuple([each % rank - rank for each in axis]) if isinstance(axis, tuple) else axis % rank - rank


class Move(NamedTuple):
    """An array is broadcast to `full`, and then each group of its axes becomes one axis of the moved array.

    Axes that are in no group have length 1.
    """

    shape: Shape
    full: Shape
    groups: tuple[tuple[int, ...], ...]

    @classmethod
    def none(cls, shape: Shape) -> "Move":
        return cls(shape, shape, tuple([(axis,) for axis in range(len(shape))]))

    @property
    def padded(self) -> Shape:
        return (*[1] * (len(self.full) - len(self.shape)), *self.shape)

    @property
    def moved(self) -> Shape:
        return tuple([math.prod([self.full[axis] for axis in group]) for group in self.groups])

    @property
    def repeated(self) -> tuple[int, ...]:
        """The axes of `full` that the array is broadcast along, and that its gradient is summed over."""
        return tuple([axis for axis, length in enumerate(self.padded) if length != self.full[axis]])

    @property
    def order(self) -> tuple[int, ...]:
        grouped = [axis for group in self.groups for axis in group]
        return (*[axis for axis in range(len(self.full)) if axis not in grouped], *grouped)

    def of_broadcast(self, shape: Shape) -> "Move":
        """For an array that broadcasts to this one. It is repeated only to fill a group that it lies in."""
        full = list(padded := self._replace(shape=shape).padded)
        for group in self.groups:
            if len(group) > 1 and any(padded[axis] != 1 for axis in group):
                for axis in group:
                    full[axis] = self.full[axis]
        return Move(shape, tuple(full), self.groups)

    def stacked(self, count: int) -> "Move":
        """For `count` such arrays along a new first axis."""
        groups = [tuple([axis + 1 for axis in group]) for group in self.groups]
        return Move((count, *self.padded), (count, *self.full), ((0,), *groups))

    def apply(self, array: Any, broadcast: Callable[..., Any], permute: Callable[..., Any]) -> Any:
        array = array.reshape(self.padded)
        array = broadcast(array, self.full) if self.repeated else array
        return permute(array, self.order).reshape(self.moved)

    def undo(self, array: Any, permute: Callable[..., Any]) -> Any:
        array = array.reshape(tuple([self.full[axis] for axis in self.order]))
        array = permute(array, tuple([self.order.index(axis) for axis in range(len(self.full))]))
        return (array.sum(self.repeated) if self.repeated else array).reshape(self.shape)


class RowAxes:
    """The axes that one call's rows span. `shapes` are those of the function's own arguments."""

    def __init__(self, axis: Axis, shapes: Mapping[str, Shape], per_row: Collection[str]) -> None:
        self._axis, self._shapes, self._per_row = axis, shapes, per_row
        self._rank = rank = rank_of(shapes, per_row)
        named = axis if isinstance(axis, tuple) else (axis,)
        if not all(-rank <= each < rank for each in named):
            raise ArgumentError(f"axis is {axis}, but the array has {rank} axes; use {-rank} to {rank - 1}")
        # From the end, since arrays broadcast from there.
        self.axes = tuple([each % rank - rank for each in named])
        if len(set(self.axes)) < len(named):
            raise ArgumentError(f"axis is {axis}, which names an axis twice; name each once")
        self.is_last = self.axes == (-1,)
        whole = {name: each for name, each in shapes.items() if len(each) == rank and name not in per_row}
        self.row = self._lengths(whole) if len(named) > 1 else None

    def _lengths(self, shapes: Mapping[str, Shape]) -> Shape:
        try:
            return np.broadcast_shapes(*[[shape[axis] for axis in self.axes] for shape in shapes.values()])
        except ValueError:
            given = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
            raise ArgumentError(
                f"the shapes {given} do not broadcast along axis={self._axis}; give them equal lengths there"
            ) from None

    def arguments(self) -> dict[str, Move]:
        return {name: self._argument(name, shape) for name, shape in self._shapes.items() if shape}

    def _argument(self, name: str, shape: Shape) -> Move:
        if name in self._per_row:
            if len(shape) <= self._rank - len(self.axes):
                return Move.none(shape)
            move = self._in_place(name, shape)
            if move.moved[-1] != 1:
                raise ArgumentError(
                    f"{name} has shape {shape}; it holds one value per row, so leave axis={self._axis} out "
                    "of its shape, or give it length 1 there"
                )
            return move
        if len(shape) == self._rank:
            return self._in_place(name, shape)
        if len(shape) <= 1:
            return Move.none(shape)
        if shape == self.row:
            return Move(shape, shape, (tuple(range(len(shape))),))
        move = self._in_place(name, shape)
        # Weights of shape [C, 1, 1] are one row that all rows share, as those of shape [C] are.
        return move._replace(groups=move.groups[-1:]) if set(move.moved[:-1]) <= {1} else move

    def _in_place(self, name: str, shape: Shape) -> Move:
        """For an array whose axes line up with the call's as in NumPy."""
        full = [*[1] * (self._rank - len(shape)), *shape]
        row = tuple([axis + len(full) for axis in self.axes])
        if self.row is not None and any(full[axis] != 1 for axis in row):
            for axis, length in zip(row, self.row, strict=True):
                if full[axis] not in (1, length):
                    raise ArgumentError(
                        f"{name} has shape {shape}, which does not broadcast along axis={self._axis}, whose "
                        f"lengths are {self.row}; give it that shape, or all {self._rank} axes"
                    )
                full[axis] = length
        return Move(shape, tuple(full), (*[(axis,) for axis in range(len(full)) if axis not in row], row))

    def result(self, leading: Shape, inside: Shape) -> Move:
        """For a result with the shape `inside` in each row, which takes the first row axis's place."""
        if not inside:
            return Move.none(leading)
        rank = len(leading) + len(self.axes)
        row = tuple([axis + rank for axis in self.axes])
        if self.row is not None and inside == (math.prod(self.row),):
            groups = (*[(axis,) for axis in range(rank) if axis not in row], row)
            placed = dict(zip([axis for group in groups for axis in group], leading + self.row, strict=True))
            shape = tuple([placed[axis] for axis in range(rank)])
            return Move(shape, shape, groups)
        start, stop = min(row), min(row) + len(inside)
        shape = (*leading[:start], *inside, *leading[start:])
        order = (*range(start), *range(stop, len(shape)), *range(start, stop))
        return Move(shape, shape, tuple([(axis,) for axis in order]))
