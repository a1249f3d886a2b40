"""Shapes and axes, which are fixed when a function is traced, and broadcasting between them."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from credit_numba.errors import ArgumentError, CreditError, RowFunctionError
from credit_numba.intrinsics.convert import INT64
from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.promotion import converted, row_dtype
from credit_numba.rowwise.frontend.tracer import Tracer, implements
from credit_numba.rowwise.ir.types import Level
from credit_numba.rowwise.primitives.index import pick
from credit_numba.rowwise.primitives.window import Layout, view

Shape = tuple[int, ...]
MOST_ELEMENTS = 2**31  # in an array that is made larger than those it comes from


class Window(NamedTuple):
    """Where an array's elements lie in a flat row. Strides count elements."""

    offset: int
    shape: Shape
    strides: Shape

    @classmethod
    def dense(cls, shape: Shape) -> "Window":
        return cls(0, shape, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))))

    @property
    def layout(self) -> Layout:
        return Layout.of(*self)


def fixed(value: Any) -> Any:
    """With the present values of any integer arguments in it, on which the kernel then depends."""
    if isinstance(value, Tracer):
        if value.level > Level.CALL:
            raise value.refusal(
                "a shape, an axis or a step must be the same for all rows, and this comes from an array; "
                "write it out, or pass it as an int"
            )
        return operator.index(value)
    return type(value)(map(fixed, value)) if type(value) in (tuple, list) else value


def by_numpy(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Has NumPy work on shapes or blank arrays. What it rejects is refused, with the user's line."""
    try:
        return function(*fixed(arguments), **{name: fixed(value) for name, value in keywords.items()})
    except CreditError:
        raise
    except (ValueError, IndexError, TypeError, OverflowError, ZeroDivisionError) as error:
        raise refusals.refusal(f"NumPy rejects this for one row: {str(error).strip()}") from None


def blank(shape: Shape) -> np.ndarray:
    """An array that takes no memory."""
    return np.broadcast_to(np.False_, shape)


def axes_of(axis: Any, count: int) -> Shape:
    """Counted from the front. None stands for all of them."""
    if axis is None:
        return tuple(range(count))
    try:
        given = [operator.index(each) for each in fixed(axis if isinstance(axis, tuple | list) else [axis])]
    except CreditError:
        raise
    except TypeError:
        given = [count]
    axes = tuple(each % count for each in given if -count <= each < count)
    if len(set(axes)) < len(given):
        raise refusals.refusal(
            f"axis is {axis!r}, but the body sees one row, in which this array has {count} "
            f"{'axis' if count == 1 else 'axes'}; leave it out, or use -1 for the last"
        )
    return axes


def axis_of(axis: Any, count: int) -> int:
    if axis is None or isinstance(axis, tuple | list):
        raise refusals.refusal(f"axis is {axis!r}; pass one integer")
    (only,) = axes_of(axis, count)
    return only


def check_size(size: int, *sources: Tracer) -> None:
    if size > MOST_ELEMENTS and size > sum(source.size for source in sources):
        raise refusals.refusal(
            f"this array would have {size:,} elements in each row, over the limit of {MOST_ELEMENTS:,}; "
            "work on a part of the row"
        )


def common_shape(operands: Sequence[Tracer]) -> Shape:
    shapes = [operand.shape for operand in operands]
    if len(distinct := set(shapes) - {()}) < 2:
        return max(distinct, default=())
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise mismatch(operands) from None
    check_size(math.prod(shape), *operands)
    return shape


class ShapeError(RowFunctionError, ArgumentError):
    """Either the body or the arguments may be at fault. It is a ValueError, as NumPy's is."""


def mismatch(operands: Sequence[Tracer]) -> Exception:
    arrays = [operand for operand in operands if operand.shape]
    given = " and ".join(f"{operand.argument or ''} {operand.shape}".strip() for operand in arrays)
    reason = f"the shapes {given} do not broadcast within a row; slice, pad or reshape them to match"
    return ShapeError(*refusals.refusal(reason).args)


@implements("element")
def element(row: Tracer, column: int) -> Tracer:
    """At a constant place in the flat row. One that was assigned there is taken as it was given."""
    graph, position = row.graph, row.position
    while (node := graph.nodes[position]).op == "where" and graph.nodes[node.operands[0]].op == "is_column":
        marked = graph.nodes[graph.nodes[node.operands[0]].operands[0]]
        following = node.operands[1 if marked.op == "constant" and marked.primitive.value == column else 2]
        if marked.op != "constant" or graph.nodes[following].level == Level.CALL:
            break
        position = following
    found = Tracer(graph, position)
    return pick(found, Tracer(graph, graph.constant(column, INT64))) if found.is_row else found


def as_row(value: Tracer, extent: int = 1) -> Tracer:
    """Flat. A value that is not a row is repeated to fill one."""
    if value.level == Level.CALL and not value.was_cast:
        value = converted(value, row_dtype([value]))
    return Tracer(value.graph, value.graph.spread(value.position, extent), value.was_cast)


def read(value: Tracer, window: Window) -> Tracer:
    """Those elements, as a flat row. A window with no axes gives a per-row value."""
    layout = window.layout
    if not window.shape:
        return element(value, window.offset)
    if not value.is_row:
        return as_row(value, layout.size)
    if layout.size == 1 and value.size > 1:
        return as_row(element(value, window.offset))
    return view(Tracer(value.graph, value.position), layout)


def broadcast(value: Tracer, shape: Shape) -> Tracer:
    """Flat, as an operand of a result of that shape. A single element becomes a per-row value."""
    own, size = value.shape, math.prod(shape)
    if value.size == size or not value.is_row:
        return value if len(own) < 2 else value.flattened()
    if value.size == 1:
        position = element(value, 0).position
    else:
        strides = [
            stride * (length > 1) for length, stride in zip(own, Window.dense(own).strides, strict=True)
        ]
        position = read(value, Window(0, shape, (*[0] * (len(shape) - len(own)), *strides))).position
    return Tracer(value.graph, position, value.was_cast, sample=value.sample).flattened()


def fitted(value: Tracer, shape: Shape) -> Tracer:
    """`broadcast` for what is assigned to an array, whose shape cannot grow."""
    own = value.shape
    lengths = zip(own[::-1], (*shape[::-1], *[1] * len(own)), strict=False)
    if any(length not in (1, full) for length, full in lengths):
        hint = "slice or reshape it, or make a new array with `x = x + y`"
        raise refusals.refusal(f"an array of shape {own} cannot be written to one of shape {shape}; {hint}")
    return broadcast(value.shaped(own[len(own) - len(shape) :]) if len(own) > len(shape) else value, shape)
