"""Large host images that row functions cannot read in place go a few at a time, so their copies are small."""

from collections.abc import Callable, Sequence
from typing import Any, TypeGuard

import numpy as np

from credit_numba.intrinsics.convert import FLOAT32, FLOAT64, HALF_DTYPES, cast
from credit_numba.kernel.buffer import Buffer, is_only_layout
from credit_numba.ops.group_norm import views
from credit_numba.ops.group_norm.images import Images
from credit_numba.rowwise.frontend.chunks import Chunks
from credit_numba.rowwise.runtime import streaming
from credit_numba.rowwise.runtime.call import Pending
from credit_numba.rowwise.runtime.layout import Layout
from credit_numba.rowwise.runtime.op_impl import Arguments

_PER_CHANNEL = (-1,)  # the labels of a parameter, and of its gradient's upstream


def is_large_on_host(x: Any) -> TypeGuard[Buffer]:
    return isinstance(x, Buffer) and _is_on_host(x) and x.size * x.dtype.itemsize > streaming.LEAST_BYTES


class Batches:
    """`rows` has each part's images. It is empty if the call is better made whole."""

    def __init__(
        self, arguments: Arguments, images: Images, layout: Layout, results: Sequence[Buffer]
    ) -> None:
        x, arrays = images.x, {name: images.taken[name] for name in layout.arguments if name != "groups"}
        self._layout, self._results = layout, results
        self._is_sum = [layout.is_summed(labels) for labels, _ in layout.results]
        self._sliced = [name for name, labels in layout.arguments.items() if 0 in labels]
        written = [each for each, is_sum in zip(results, self._is_sum, strict=True) if not is_sum]
        read = [each for name, each in arrays.items() if layout.arguments[name] != _PER_CHANNEL]
        is_split = (
            x.shape[0] > 1
            and all(map(_is_on_host, arrays.values()))
            and not all(_is_viewable(each, x, images.groups) for each in (*read, *written))
            and all(map(_has_images_apart, [*written, *[arrays[name] for name in self._sliced]]))
        )
        most = max(1, int(streaming.LEAST_BYTES) * x.shape[0] // (x.size * x.dtype.itemsize))
        self.rows = [chunk.rows for chunk in Chunks(x.shape[:1], most)] if is_split else []
        # A gradient has its parameter's dtype, and a part's sum must not be rounded to half precision.
        self._arguments = arguments | {
            name: each.as_numpy().astype(FLOAT32)
            if self.rows and any(self._is_sum) and len(each.shape) == 1 and each.dtype in HALF_DTYPES
            else each
            for name, each in arrays.items()
        }

    def arguments(self, rows: slice) -> Arguments:
        return self._arguments | {name: _part(self._arguments[name], rows) for name in self._sliced}

    def start(self, start_part: Callable[[Arguments, Any], Pending]) -> Pending:
        def start(rows: slice) -> Pending:
            pairs = zip(self._results, self._is_sum, strict=True)
            return start_part(
                self.arguments(rows), [None if is_sum else _part(y, rows) for y, is_sum in pairs]
            )

        # Both sizes of part, so that any refusal comes before the first write.
        for rows in (self.rows[0], self.rows[-1]):
            start(rows)

        def launch() -> None:
            sums = [at for at, is_sum in enumerate(self._is_sum) if is_sum]
            totals = {at: np.zeros(self._results[at].shape, FLOAT64) for at in sums}
            with np.errstate(all="ignore"):
                for rows in self.rows:
                    (pending := start(rows)).launch()
                    for at, total in totals.items():
                        total += pending.results[at].as_numpy()
                    del pending  # and its copies, before the next part makes its own
                for at, total in totals.items():
                    self._results[at].as_numpy()[...] = cast(total, self._results[at].dtype)

        return Pending(list(self._results), launch, self._layout.pack)


def _is_on_host(array: Buffer) -> bool:
    return array.device is None and not is_only_layout(array)


def _is_viewable(array: Buffer, x: Buffer, groups: int) -> bool:
    return array.broadcasts_to(x.shape) and views.has_even_groups(array.broadcast(x.shape), groups)


def _has_images_apart(array: Buffer) -> bool:
    """If they are interleaved, every part would span the whole array's memory."""
    steps = [abs(stride) for length, stride in zip(array.shape, array.strides, strict=True) if length > 1]
    return array.strides[0] == 0 or abs(array.strides[0]) >= max(steps)


def _part(array: Buffer, rows: slice) -> Buffer:
    shape = rows.stop - rows.start, *array.shape[1:]
    return array._replace(pointer=array.pointer + rows.start * array.strides[0], shape=shape)
