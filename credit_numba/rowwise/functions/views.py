"""Arrays that share another's memory in NumPy. Here they read its node again once it has been written."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import FLOAT64, INT64
from credit_numba.rowwise.frontend import samples
from credit_numba.rowwise.frontend.promotion import converted, is_float, row_dtype
from credit_numba.rowwise.frontend.purity import unwatched
from credit_numba.rowwise.frontend.tracer import Array, Tracer
from credit_numba.rowwise.functions.elementwise import where
from credit_numba.rowwise.functions.shapes import Window, by_numpy, check_size, read
from credit_numba.rowwise.primitives.index import is_column
from credit_numba.rowwise.primitives.window import Layout, covered, embed


class Alias(Array):
    """Some elements of its `owner`. `get` and `put` work on flat tracers, and `put` gives the owner's."""

    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        return object.__new__(cls)

    def __init__(
        self,
        owner: Tracer,
        shape: tuple[int, ...],
        get: Callable[[], Tracer],
        put: Callable[[Tracer], Tracer] | None,
    ) -> None:
        self.graph, self.owner, self._get, self._put = owner.graph, owner, get, put
        self._seen, self._position = owner.position, get().position
        is_row = self.graph.nodes[self._position].is_row
        self.axes = shape if is_row and len(shape) > 1 else None
        self.sample = np.zeros(1 if is_row else (1,) * len(shape), np.asarray(owner.in_numpy).dtype)

    @property
    def position(self) -> int:  # type: ignore[override]
        if self._seen != self.owner.position:
            self._seen, self._position = self.owner.position, unwatched(self._get)().position
        return self._position

    @property
    def was_cast(self) -> bool:  # type: ignore[override]
        return self.owner.was_cast

    @property
    def is_writable(self) -> bool:
        return self._put is not None

    @unwatched
    def write(self, value: Tracer) -> Tracer:
        if self._put is None:
            raise self.refusal(
                "this array is a read-only view, as from np.broadcast_to, np.broadcast_arrays or "
                "sliding_window_view; write `x = x + y`, or copy it first"
            )
        self.check_holds(value)
        value = stored(value, self.owner)
        self.owner.write(self._put(value))
        if self.graph.nodes[self._position].is_row and not self.was_cast:
            # Reading it back would go through all that was written around it.
            extent = self.graph.nodes[self._position].extent
            self._seen, self._position = self.owner.position, self.graph.spread(value.position, extent)
        return self


class View(Alias):
    """A strided one. With `is_single`, a per-row value stays one, whatever axes of length 1 it gains."""

    def __init__(self, of: Tracer, window: Window, is_writable: bool = True, is_single: bool = False) -> None:
        owner = of.owner if type(of) is View else of if of.is_array else of.renewed()
        layout = window.layout
        is_writable &= layout.is_invertible and (not issubclass(type(of), Alias) or of.is_writable)
        check_size(layout.size, owner)
        super().__init__(
            owner,
            window.shape,
            lambda: read(owner, window._replace(shape=(), strides=()) if is_single else window),
            (lambda value: placed(owner, layout, value)) if is_writable else None,
        )
        self.window = window
        strides = [abs(stride) for length, stride in zip(*window[1:], strict=True) if length > 1 and stride]
        self.is_transposed = len(strides) > 1 and (owner.is_transposed or strides != sorted(strides)[::-1])
        if layout == Layout.of(0, [owner.size], [1]):
            self.literal = of.literal


def window_of(value: Tracer) -> Window:
    return value.window if type(value) is View else Window.dense(value.shape)


def viewed(value: Tracer, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """The views that NumPy's `function` makes of an array. It is tried on memory that is never touched."""
    offset, shape, strides = window_of(value)
    memory = np.empty(max(1, (value.owner if type(value) is View else value).size), np.int8)
    given = np.lib.stride_tricks.as_strided(memory[offset:], shape, strides)

    def traced(array: Any) -> Any:
        if not samples.is_array(array):
            return type(array)(map(traced, array))
        start = array.ctypes.data - memory.ctypes.data if array.size else 0
        return View(value, Window(start, array.shape, array.strides), array.flags.writeable)

    return traced(by_numpy(function, given, *arguments, **keywords))


def copy_of(value: Tracer, source: Tracer, shape: tuple[int, ...]) -> Tracer:
    """Flat elements that were taken from `source`, as a new array of its dtype."""
    is_alike = source.was_cast and bool(shape)
    position = value.graph.cast(value.position, source.dtype) if is_alike else value.position
    sample = np.zeros(1, np.asarray(source.in_numpy).dtype) if value.graph.is_users else None
    return Tracer(value.graph, position, is_alike, sample=sample).shaped(shape)


def stored(value: Tracer, target: Tracer) -> Tracer:
    """As an element of `target`. Floats keep their precision, unless the user chose the dtype."""
    if target.was_cast or not is_float(target):
        dtype = target.dtype
    else:  # one that is float64 in NumPy widens to hold what it is given
        dtype = row_dtype([target, value] if np.asarray(target.in_numpy).dtype == FLOAT64 else [target])
    return Tracer(value.graph, converted(value, dtype).position)


def at_column(row: Tracer, column: Tracer, value: Tracer) -> Tracer:
    """The row with one element replaced."""
    return where(Tracer(row.graph, is_column(row.graph, column.position, row.size)), value, row)


def placed(row: Tracer, layout: Layout, values: Tracer) -> Tracer:
    """The flat row with `values` where `layout` says."""
    graph, extent = row.graph, row.size
    if layout.size == 0:
        return row
    if layout.size == extent:
        return embed(values, layout, extent) if values.is_row else values
    if layout.size == 1:
        return at_column(row, Tracer(graph, graph.constant(layout.offset, INT64)), values.shaped(()))
    return where(
        covered(graph, layout, extent), embed(values, layout, extent) if values.is_row else values, row
    )


def reshaped_window(window: Window, shape: tuple[int, ...]) -> Window | None:
    """The same elements in another shape, or None if that takes a copy."""
    if math.prod(shape) < 2:
        return Window.dense(shape)._replace(offset=window.offset)
    axes, strides = list(window.layout.axes), []
    for length in shape:
        if length > 1 and axes[0][0] == 1:
            del axes[0]
        rest, stride = axes[0]
        if rest % length:
            return None
        axes[0] = rest // length, stride
        strides.append(rest // length * stride)
    return Window(window.offset, shape, tuple(strides))
