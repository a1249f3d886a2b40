"""The rows of one call: the shape that its arrays broadcast to, and where each array's axes fall in it."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.kernel.buffer import Buffer
from credit_numba.rowwise.frontend.arguments import Argument, Role
from credit_numba.rowwise.frontend.tracer import is_supported

# For each axis of an array: the number of a leading axis, ALONG_ROW for the width, `of_length` for any other
# axis inside the row, or None if it is broadcast.
Labels = tuple[int | None, ...]
ALONG_ROW = -1
MOST_AXES = 32


def of_length(length: Any) -> int:
    """The label of an axis inside the row that has a length of its own. It is its own inverse."""
    return ALONG_ROW - 1 - length


def is_inside_row(label: int | None) -> bool:
    return label is not None and label < 0


@dataclass(frozen=True)
class Batch:
    leading: tuple[int, ...]
    width: int  # of the widest row
    roles: dict[str, Role] = field(default_factory=dict)
    labels: dict[str, Labels] = field(default_factory=dict)
    buffers: dict[str, Buffer] = field(default_factory=dict)  # as `view` gives them
    passive: frozenset[str] = frozenset()  # inputs whose dtypes do not decide the arithmetic
    widens: bool = False  # as in users' functions, float rows come out in the widest row's dtype
    without_last_axis: frozenset[str] = frozenset()  # per-row inputs of shape [...], and not [..., 1]
    # Inputs with several axes in each row: the shape of those, and their strides in the flat buffer.
    blocks: dict[str, tuple[tuple[int, ...], tuple[int, ...]]] = field(default_factory=dict)

    @property
    def rows(self) -> int:
        return math.prod(self.leading)

    @property
    def row_labels(self) -> Labels:
        """Of a whole array of rows."""
        return (*range(len(self.leading)), ALONG_ROW)

    def full_labels(self, role: Role, shape: tuple[int, ...] | None = None) -> Labels:
        """Of an array that has every row. `shape` is that of one row."""
        if role is Role.PER_ROW:
            return tuple(range(len(self.leading)))
        if shape is None or shape == (self.width,):
            return self.row_labels
        return (*range(len(self.leading)), *map(of_length, shape))

    def extent_of(self, labels: Labels) -> int | None:
        """The elements that an array has in each row, or None if it has no axis along the row."""
        inside = tuple(filter(is_inside_row, labels))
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
        """The array as `[*leading, columns]`. With several axes in a row, it has all that those span."""
        axes = zip(labels, buffer.shape, buffer.strides, strict=True)
        strides = {label: stride for label, length, stride in axes if length != 1}
        step, columns = flattened(buffer, labels)
        if role is Role.SEGMENTS:
            step, columns = strides.get(ALONG_ROW, 0), buffer.shape[-1]
        elif role is not Role.PER_ROW and self.extent_of(labels) is None:
            columns = self.width
        leading = [strides.get(axis, 0) for axis in range(len(self.leading))]
        return buffer._replace(shape=(*self.leading, columns), strides=(*leading, step), owner=None)

    def with_input(self, name: str, buffer: Buffer, within: Labels, role: Role | None = None) -> "Batch":
        """`buffer` broadcasts to an array with the labels `within`."""
        if not is_supported(buffer.dtype):
            raise ArgumentTypeError(
                f"{name} has dtype {buffer.dtype}; convert it to float16, bfloat16, float32, float64, bool, "
                "or an integer type below uint64"
            )
        has_axes = sum(map(is_inside_row, within)) > 1
        within = within[len(within) - len(buffer.shape) :]
        axes = zip(within, buffer.shape, self.shape_of(within), strict=True)
        labels = tuple(label if length == full or length != 1 else None for label, length, full in axes)
        if role is None:
            is_shared = len(labels) == 1 and bool(self.leading)
            role = Role.PER_ROW if self.extent_of(labels) is None else Role.SHARED if is_shared else Role.ROW
        is_block = has_axes and role is not Role.PER_ROW
        return replace(
            self,
            blocks=self.blocks | {name: _block(name, buffer, within, labels)} if is_block else self.blocks,
            roles=self.roles | {name: role},
            labels=self.labels | {name: labels},
            buffers=self.buffers | {name: self.view(buffer, labels, role)._replace(writable=False)},
        )

    def with_passive(self, name: str, buffer: Buffer, within: Labels = ()) -> "Batch":
        return replace(self.with_input(name, buffer, within), passive=self.passive | {name})


def flattened(buffer: Buffer, labels: Labels) -> tuple[int, int]:
    """The stride and the length of the shortest flat row that holds all of an array's row."""
    axes = zip(labels, buffer.shape, buffer.strides, strict=True)
    inside = [(length, stride) for label, length, stride in axes if is_inside_row(label) and length != 1]
    if len(inside) == 1:
        return inside[0][::-1]
    if any(length == 0 for length, _ in inside):
        return buffer.dtype.itemsize, 0
    step = math.gcd(*[stride for _, stride in inside]) * (
        -1 if any(stride < 0 for _, stride in inside) else 1
    )
    return step, 1 + sum((length - 1) * abs(stride // (step or 1)) for length, stride in inside)


def _block(
    name: str, buffer: Buffer, within: Labels, labels: Labels
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    count, (step, _) = sum(map(is_inside_row, within)), flattened(buffer, labels)
    shape = buffer.shape[-count:]
    axes = zip(shape, buffer.strides[-count:], strict=True)
    strides = tuple(stride // step if step and length > 1 else 0 for length, stride in axes)
    if min(strides) < 0:
        raise ArgumentError(f"{name} is reversed along only some axes of its rows; pass a contiguous copy")
    return shape, strides


def rank_of(shapes: Mapping[str, tuple[int, ...]], per_row: Collection[str]) -> int:
    """The number of axes in a whole array of rows."""
    rank = max((len(shape) for name, shape in shapes.items() if name not in per_row), default=0)
    if rank == 0:
        raise ArgumentTypeError(f"none of {', '.join(shapes)} is a row; pass an array of shape [..., N]")
    for name, shape in shapes.items():
        if len(shape) > MOST_AXES:
            raise ArgumentError(
                f"{name} has {len(shape)} axes, over the limit of {MOST_AXES}; reshape it to [rows, N]"
            )
    return rank


def broadcast(
    arguments: dict[str, Argument],
    per_row: Collection[str],
    segments: Collection[str] = (),
    widens: bool = False,
) -> Batch:
    """With `widens`, the arrays' rows may differ in length."""
    buffers = {name: value for name, value in arguments.items() if isinstance(value, Buffer)}
    rank = rank_of({name: getattr(value, "shape", ()) for name, value in arguments.items()}, per_row)
    shapes = {name: buffer.shape for name, buffer in buffers.items()}
    for name in buffers.keys() & per_row:
        shapes[name] = _with_unit_axis(name, shapes[name], rank)
    for name in buffers.keys() & segments:
        shapes[name] = (*shapes[name][:-1], 1)
    lengths = {name: shape[-1] for name, shape in shapes.items() if widens and shape and shape[-1] != 1}
    if lengths:
        widest = max(lengths, key=lambda name: (len(shapes[name]) > 1, lengths[name]))
        shapes |= {name: (*shapes[name][:-1], lengths[widest]) for name in lengths}
    try:
        leading = list(np.broadcast_shapes(*shapes.values()))
    except ValueError:
        given = ", ".join(f"{name} {buffer.shape}" for name, buffer in buffers.items())
        raise ArgumentError(
            f"the shapes {given} do not broadcast; rows are [..., N], an array shared by all rows is [N], "
            f"and one value per row is [..., 1]{_forgotten_per_row(buffers, per_row, widens)}"
        ) from None
    width = leading.pop()
    batch = Batch(tuple(leading), width, widens=widens)
    short = [name for name in buffers.keys() & per_row if 0 < len(buffers[name].shape) < rank]
    batch = replace(batch, without_last_axis=frozenset(short))
    for name, buffer in buffers.items():
        if name in per_row:
            unit = [None] * (len(buffer.shape) >= rank)
            batch = batch.with_input(name, buffer, (*batch.full_labels(Role.PER_ROW), *unit))
        else:
            within = batch.full_labels(Role.ROW, (lengths.get(name, width),))
            batch = batch.with_input(name, buffer, within, Role.SEGMENTS if name in segments else None)
    return batch


def _forgotten_per_row(buffers: dict[str, Buffer], per_row: Collection[str], is_users: bool) -> str:
    leading = {buffer.shape[:-1] for buffer in buffers.values()}
    for name, buffer in buffers.items():
        if buffer.shape and buffer.shape in leading and name not in per_row:
            return per_row_hint(name, is_users)
    return ". To share a matrix, pass it flat and reshape it in the body" if is_users else ""


def per_row_hint(name: str, is_users: bool) -> str:
    declare = f', or name it in credit.rowwise(per_row=["{name}"])' if is_users else ""
    return f". If {name} is one value per row, pass {name}[..., None]{declare}"


def _with_unit_axis(name: str, shape: tuple[int, ...], rank: int) -> tuple[int, ...]:
    if len(shape) < rank:
        return (*shape, 1)
    if shape[-1] != 1:
        raise ArgumentError(
            f"{name} has shape {shape}; it holds one value per row, so pass [...] or [..., 1]"
        )
    return shape
