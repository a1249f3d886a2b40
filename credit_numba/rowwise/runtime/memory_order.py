"""The order of a result's axes in memory, which follows that of the call's first whole array of rows."""

import itertools
from collections.abc import Mapping
from typing import Any

from credit_numba.dispatch.allocation import can_permute, model_among
from credit_numba.kernel.buffer import Buffer, blank
from credit_numba.rowwise.frontend.batch import Labels, is_inside_row
from credit_numba.rowwise.runtime.layout import Layout

# An optional flat argument that fixes the order: labels from the outermost axis in, or () for C order.
ORDER = "order?"


def is_in_c_order(array: Buffer) -> bool:
    """Whether its strides never grow from one axis to the next. It may have gaps, or be broadcast."""
    strides = [abs(stride) for length, stride in zip(array.shape, array.strides, strict=True) if length > 1]
    return all(outer >= inner for outer, inner in itertools.pairwise(filter(None, strides)))


def order_of(layout: Layout, arguments: Mapping[str, Any]) -> Labels:
    """The labels of the rows' axes from the outermost in memory, or () for C order."""
    arrays = {name: arguments[name] for name in layout.arguments}
    for name, array in arrays.items():
        axes = list(zip(layout.arguments[name], array.shape, map(abs, array.strides), strict=True))
        if layout.is_full(layout.arguments[name]) and all(stride or n == 1 for _, n, stride in axes):
            if is_in_c_order(array) or not array.size or not can_permute(model_among(arrays.values())):
                return ()
            return tuple([label for label, _, _ in sorted(axes, key=lambda axis: (-axis[2], axis[1] == 1))])
    return ()


def result_axes(layout: Layout, order: Labels) -> list[tuple[int, ...]]:
    """Each result's axes from the outermost in memory. Per-row values and sums over rows are in C order."""
    places = {label: place for place, label in enumerate(order)}
    of_row = max([place for label, place in places.items() if is_inside_row(label)], default=0)

    def axes(labels: Labels) -> tuple[int, ...]:
        keys = [places.get(label, of_row) if layout.is_rows(labels) else 0 for label in labels]
        return tuple(sorted(range(len(labels)), key=keys.__getitem__))

    return [axes(labels) for labels, _ in layout.results]


def blank_results(layout: Layout, order: Labels) -> list[Buffer]:
    results = zip(layout.shapes, layout.results, result_axes(layout, order), strict=True)
    return [blank(shape, dtype, axes) for shape, (_, dtype), axes in results]
