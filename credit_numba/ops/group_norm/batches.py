"""Large host images go a few at a time if they need copies, or a gradient keeps many groups' moments."""

from collections.abc import Callable, Sequence
from typing import Any, TypeGuard

import numpy as np

from credit_numba.intrinsics.convert import FLOAT32, FLOAT64, HALF_DTYPES, cast
from credit_numba.kernel.buffer import Buffer, is_only_layout
from credit_numba.ops.group_norm import views
from credit_numba.ops.group_norm.images import Images
from credit_numba.ops.layer_norm import Moments
from credit_numba.rowwise.frontend.chunks import Chunk, Chunks
from credit_numba.rowwise.runtime import streaming
from credit_numba.rowwise.runtime.call import Pending
from credit_numba.rowwise.runtime.layout import Layout
from credit_numba.rowwise.runtime.op_impl import Arguments

_PER_CHANNEL = (-1,)  # the labels of a parameter, and of its gradient's upstream


def is_large_on_host(x: Any) -> TypeGuard[Buffer]:
    return isinstance(x, Buffer) and _is_on_host(x) and x.size * x.dtype.itemsize > streaming.LEAST_BYTES


def batches_of(
    arguments: Arguments, images: Images, layout: Layout, results: Sequence[Buffer], keeps_moments: bool
) -> "Batches | None":
    """None if the call is better made whole."""
    x, arrays = images.x, {name: images.taken[name] for name in layout.arguments if name != "groups"}
    if x.shape[0] < 2 or not all(map(_is_on_host, arrays.values())):
        return None
    used = [(each, layout.arguments[name]) for name, each in arrays.items()]
    used += [(each, labels) for each, (labels, _) in zip(results, layout.results, strict=True)]
    is_viewable = all(labels == _PER_CHANNEL or _is_viewable(each, x, images.groups) for each, labels in used)
    copy = 0 if is_viewable else x.size * x.dtype.itemsize
    moments = x.shape[0] * images.groups * len(Moments._fields) * max(x.dtype.itemsize, FLOAT32.itemsize)
    if (scratch := max(copy, moments * keeps_moments)) <= streaming.LEAST_BYTES:
        return None
    if not all(_has_images_apart(each) for each, labels in used if 0 in labels):
        return None
    most = max(1, streaming.LEAST_BYTES * x.shape[0] // scratch)
    return Batches(arguments | arrays, layout, results, Chunks(x.shape[:1], int(most)))


class Batches:
    """A call whose images go in `chunks`."""

    def __init__(
        self, arguments: Arguments, layout: Layout, results: Sequence[Buffer], chunks: Chunks
    ) -> None:
        self._arguments, self._layout, self._results, self.chunks = dict(arguments), layout, results, chunks
        self._sums = [at for at, (labels, _) in enumerate(layout.results) if layout.is_summed(labels)]
        # A gradient has its parameter's dtype, and a part's sum must not be rounded to half precision.
        for name, each in arguments.items():
            if self._sums and isinstance(each, Buffer) and len(each.shape) == 1 and each.dtype in HALF_DTYPES:
                self._arguments[name] = each.as_numpy().astype(FLOAT32)

    def arguments(self, chunk: Chunk) -> Arguments:
        return self._arguments | {
            name: chunk.of(self._arguments[name].as_numpy(), labels)
            for name, labels in self._layout.arguments.items()
            if 0 in labels
        }

    def start(self, start_part: Callable[[Arguments, Any], Pending]) -> Pending:
        def start(chunk: Chunk) -> Pending:
            results = zip(self._results, self._layout.results, strict=True)
            out = [
                chunk.of(each.as_numpy(), labels) if 0 in labels else None for each, (labels, _) in results
            ]
            return start_part(self.arguments(chunk), out)

        for chunk in self.chunks.samples:  # so that any refusal comes before the first write
            start(chunk)

        def launch() -> None:
            totals = {at: np.zeros(self._results[at].shape, FLOAT64) for at in self._sums}
            with np.errstate(all="ignore"):
                for chunk in self.chunks:
                    (pending := start(chunk)).launch()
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
