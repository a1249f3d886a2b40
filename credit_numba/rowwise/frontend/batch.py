"""The rows of one call: the shape that its arrays broadcast to, and where each array's axes fall in it."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.kernel.buffer import Buffer
from credit_numba.rowwise.frontend.arguments import Argument, Role
from credit_numba.rowwise.frontend.tracer import is_supported

# For each axis of an array: the number of a leading axis, ALONG_ROW, or None if it is broadcast.
Labels = tuple[int | None, ...]
ALONG_ROW = -1
MOST_AXES = 32


def of_length(length: Any) -> int:
    """The label of an axis inside the row that has a length of its own. It is its own inverse."""
    return ALONG_ROW - 1 - length


@dataclass(frozen=True)
class Batch:
    leading: tuple[int, ...]
    width: int
    row_labels: Labels  # of a whole array of rows
    roles: dict[str, Role] = field(default_factory=dict)
    labels: dict[str, Labels] = field(default_factory=dict)
    buffers: dict[str, Buffer] = field(default_factory=dict)  # as `view` gives them
    passive: frozenset[str] = frozenset()  # inputs whose dtypes do not decide the arithmetic
    widens: bool = False  # as in users' functions, float rows come out in the widest row's dtype
    without_last_axis: frozenset[str] = frozenset()  # per-row inputs of shape [...], and not [..., 1]

    @property
    def rows(self) -> int:
        return math.prod(self.leading)

    def full_labels(self, role: Role, extent: int | None = None) -> Labels:
        if role is Role.PER_ROW:
            return tuple(range(len(self.leading)))
        return (
            self.row_labels
            if extent in (None, self.width)
            else (*range(len(self.leading)), of_length(extent))
        )

    def extent_of(self, labels: Labels) -> int | None:
        """The elements that an array has in each row, or None if it has no axis along the row."""
        inside = tuple(label for label in labels if label is not None and label < 0)
        return math.prod(self.shape_of(inside)) if inside else None

    def shape_of(self, labels: Labels) -> tuple[int, ...]:
        lengths = (*self.leading, self.width)
        return tuple(
            1 if label is None else of_length(label) if label < ALONG_ROW else lengths[label]
            for label in labels
        )

    def has_every_row(self, labels: Labels) -> bool:
        return all(axis in labels or length == 1 for axis, length in enumerate(self.leading))

    def view(self, buffer: Buffer, labels: Labels, role: Role) -> Buffer:
        """The array as `[*leading, columns]`."""
        axes = zip(labels, buffer.shape, buffer.strides, strict=True)
        strides = {label: stride for label, length, stride in axes if length != 1}
        columns = 1 if role is Role.PER_ROW else buffer.shape[-1] if role is Role.SEGMENTS else self.width
        along = next((label for label in labels[::-1] if label is not None and label < ALONG_ROW), ALONG_ROW)
        order, columns = (
            (*range(len(self.leading)), along),
            columns if along == ALONG_ROW else self.extent_of(labels),
        )
        return buffer._replace(
            shape=(*self.leading, columns), strides=tuple(strides.get(axis, 0) for axis in order), owner=None
        )

    def with_input(self, name: str, buffer: Buffer, within: Labels, role: Role | None = None) -> "Batch":
        """`buffer` broadcasts to an array with the labels `within`."""
        if not is_supported(buffer.dtype):
            raise ArgumentTypeError(
                f"{name} has dtype {buffer.dtype}; convert it to float16, bfloat16, float32, float64, bool, "
                "or an integer type below uint64"
            )
        within = within[len(within) - len(buffer.shape) :]
        axes = zip(within, buffer.shape, self.shape_of(within), strict=True)
        labels = tuple(label if length == full or length != 1 else None for label, length, full in axes)
        if role is None:
            is_shared = len(labels) == 1 and bool(self.leading)
            role = Role.PER_ROW if self.extent_of(labels) is None else Role.SHARED if is_shared else Role.ROW
        return replace(
            self,
            roles=self.roles | {name: role},
            labels=self.labels | {name: labels},
            buffers=self.buffers | {name: self.view(buffer, labels, role)._replace(writable=False)},
        )

    def with_passive(self, name: str, buffer: Buffer, within: Labels = ()) -> "Batch":
        return replace(self.with_input(name, buffer, within), passive=self.passive | {name})


def broadcast(
    arguments: dict[str, Argument],
    per_row: Collection[str],
    segments: Collection[str] = (),
    axis: int = -1,
    widens: bool = False,
) -> Batch:
    """`axis` is the one that rows lie along."""
    buffers = {name: value for name, value in arguments.items() if isinstance(value, Buffer)}
    rank = max((len(buffer.shape) for name, buffer in buffers.items() if name not in per_row), default=0)
    if rank == 0:
        raise ArgumentTypeError(f"none of {', '.join(arguments)} is a row; pass an array of shape [..., N]")
    for name, buffer in buffers.items():
        if len(buffer.shape) > MOST_AXES:
            raise ArgumentError(
                f"{name} has {len(buffer.shape)} axes, over the limit of {MOST_AXES}; reshape it to [rows, N]"
            )
    if not -rank <= axis < rank:
        raise ArgumentError(f"axis is {axis}, but the array has {rank} axes; use {-rank} to {rank - 1}")
    shapes = {name: buffer.shape for name, buffer in buffers.items()}
    for name in buffers.keys() & per_row:
        shapes[name] = _with_unit_axis(name, shapes[name], rank)
    for name in buffers.keys() & segments:
        shapes[name] = (*shapes[name][:-1], 1)
    try:
        leading = list(np.broadcast_shapes(*shapes.values()))
    except ValueError:
        given = ", ".join(f"{name} {buffer.shape}" for name, buffer in buffers.items())
        raise ArgumentError(
            f"the shapes {given} do not broadcast; rows are [..., N], an array shared by all rows is [N], "
            f"and one value per row is [..., 1]{_per_row_hint(buffers, per_row, widens)}"
        ) from None
    axis %= len(leading)
    width = leading.pop(axis)
    batch = Batch(tuple(leading), width, (*range(axis), ALONG_ROW, *range(axis, len(leading))), widens=widens)
    short = [name for name in buffers.keys() & per_row if 0 < len(buffers[name].shape) < rank]
    batch = replace(batch, without_last_axis=frozenset(short))
    for name, buffer in buffers.items():
        if name in per_row:
            unit = [None] * (len(buffer.shape) >= rank)
            batch = batch.with_input(name, buffer, (*batch.full_labels(Role.PER_ROW), *unit))
        else:
            batch = batch.with_input(
                name, buffer, batch.row_labels, Role.SEGMENTS if name in segments else None
            )
    return batch


def _per_row_hint(buffers: dict[str, Buffer], per_row: Collection[str], is_users: bool) -> str:
    leading = {buffer.shape[:-1] for buffer in buffers.values()}
    for name, buffer in buffers.items():
        if buffer.shape and buffer.shape in leading and name not in per_row:
            declare = f', or name it in credit.rowwise(per_row=["{name}"])' if is_users else ""
            return f". If {name} is one value per row, pass {name}[..., None]{declare}"
    return ""


def _with_unit_axis(name: str, shape: tuple[int, ...], rank: int) -> tuple[int, ...]:
    if len(shape) < rank:
        return (*shape, 1)
    if shape[-1] != 1:
        raise ArgumentError(
            f"{name} has shape {shape}; it holds one value per row, so pass [...] or [..., 1]"
        )
    return shape
