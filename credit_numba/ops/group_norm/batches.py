"""Large host images go a few at a time if they need copies, or a gradient keeps many groups' moments."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeGuard

import numpy as np

from credit_numba.dispatch.deferred import Deferred
from credit_numba.dispatch.launch_cache.recording import unrecorded
from credit_numba.dispatch.placement import select_backend
from credit_numba.dispatch.transfers import distinct, packed, packed_copy
from credit_numba.gpu.device import Device
from credit_numba.intrinsics.convert import FLOAT32, FLOAT64, HALF_DTYPES, cast
from credit_numba.kernel.buffer import Buffer, blank, is_only_layout
from credit_numba.ops.group_norm import views
from credit_numba.ops.group_norm.channels_last.call import ChannelsLast
from credit_numba.ops.group_norm.images import Images
from credit_numba.ops.layer_norm import Moments
from credit_numba.rowwise.frontend.arguments import take
from credit_numba.rowwise.frontend.chunks import Chunk, Chunks
from credit_numba.rowwise.runtime import streaming
from credit_numba.rowwise.runtime.call import Pending
from credit_numba.rowwise.runtime.chunk_trips import Part, Trip, are_pinned, send
from credit_numba.rowwise.runtime.layout import Layout
from credit_numba.rowwise.runtime.op_impl import Arguments
from credit_numba.rowwise.schedule import Schedule

_PER_CHANNEL = (-1,)  # the labels of a parameter, and of its gradient's upstream
_Add = Callable[[Chunk, list[np.ndarray]], None]


def is_large_on_host(x: Any) -> TypeGuard[Buffer]:
    return isinstance(x, Buffer) and _is_on_host(x) and x.size * x.dtype.itemsize > streaming.LEAST_BYTES


def batches_of(
    op: Any, arguments: Arguments, layout: Layout, results: Sequence[Buffer], schedule: Schedule | None
) -> "Batches | None":
    """None if the call of this `ImagesOp` is better made whole."""
    images = Images(arguments)
    x, arrays = images.x, {name: images.taken[name] for name in layout.arguments if name != "groups"}
    if x.shape[0] < 2 or not all(map(_is_on_host, arrays.values())):
        return None
    used = [(each, layout.arguments[name]) for name, each in arrays.items()]
    used += [(each, labels) for each, (labels, _) in zip(results, layout.results, strict=True)]
    is_viewable = all(labels == _PER_CHANNEL or _is_viewable(each, x, images.groups) for each, labels in used)
    nbytes = x.size * x.dtype.itemsize
    moments = x.shape[0] * images.groups * len(Moments._fields) * max(x.dtype.itemsize, FLOAT32.itemsize)
    if (scratch := max(nbytes * (not is_viewable), moments * op.keeps_moments)) <= streaming.LEAST_BYTES:
        return None
    if not all(_has_images_apart(each) for each, labels in used if 0 in labels):
        return None
    arguments = arguments | arrays | {"groups": images.groups}
    layout = layout._replace(arguments={name: layout.arguments[name] for name in arrays})

    def chunks(most_bytes: int, all_bytes: int) -> Chunks:
        return Chunks(x.shape[:1], max(1, int(most_bytes * x.shape[0] // all_bytes)))

    batches = Batches(arguments, layout, results, chunks(streaming.LEAST_BYTES, scratch))
    if not isinstance(device := select_backend(arrays), Device):
        return batches
    # Row kernels stream a large image themselves, a few groups at a time, in less memory.
    is_large = nbytes >= streaming.LEAST_BYTES * x.shape[0]
    if is_large and not isinstance(op.main_of(batches.first(), schedule, False)[0], ChannelsLast):
        return batches
    small = chunks(streaming.CHUNK_BYTES, max(scratch, nbytes))
    return StreamedBatches(arguments, layout, results, small, device)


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

    def first(self) -> Arguments:
        """The first chunk's arguments, in the layouts that its kernels get."""
        return self.arguments(self.chunks[0])

    def start(self, op: Any, schedule: Schedule | None) -> Pending:
        """`op` is the `ImagesOp` that runs each chunk."""
        run = self._prepare(op, schedule)

        def launch() -> None:
            totals = {at: np.zeros(self._results[at].shape, FLOAT64) for at in self._sums}

            def add(chunk: Chunk, results: list[np.ndarray]) -> None:
                with np.errstate(all="ignore"):
                    for at, total in totals.items():
                        total += results[at]

            run(add)
            with np.errstate(all="ignore"):
                for at, total in totals.items():
                    self._results[at].as_numpy()[...] = cast(total, self._results[at].dtype)

        return Pending(list(self._results), launch, self._layout.pack)

    def _out(self, chunk: Chunk) -> list[np.ndarray | None]:
        """None for a sum."""
        results = zip(self._results, self._layout.results, strict=True)
        return [chunk.of(each.as_numpy(), labels) if 0 in labels else None for each, (labels, _) in results]

    def _prepare(self, op: Any, schedule: Schedule | None) -> Callable[[_Add], None]:
        """Makes any refusal before the first write, and returns the function that runs all the chunks."""

        def start(chunk: Chunk) -> Pending:
            return op.start_on(self.arguments(chunk), schedule, self._out(chunk))

        def run(add: _Add) -> None:
            for chunk in self.chunks:
                (pending := start(chunk)).launch()
                add(chunk, [each.as_numpy() for each in pending.results])
                del pending  # and its copies, before the next part makes its own

        for chunk in self.chunks.samples:
            start(chunk)
        return run


class StreamedBatches(Batches):
    """On a GPU, where the copies of some chunks overlap the kernels of others."""

    def __init__(
        self, arguments: Arguments, layout: Layout, results: Sequence[Buffer], chunks: Chunks, device: Device
    ) -> None:
        super().__init__(arguments, layout, results, chunks)
        self._device = device
        self._varying = [name for name, labels in layout.arguments.items() if 0 in labels]
        self._shared = [name for name in layout.arguments if name not in self._varying]

    def _arrays(self, chunk: Chunk, names: Sequence[str]) -> list[Any]:
        arguments = self.arguments(chunk)
        return [take(name, arguments[name]) for name in names]

    def _placed(self, chunk: Chunk, place: Callable[[np.ndarray], Buffer]) -> Arguments:
        """The chunk's arguments, with what `place` makes of each array's distinct elements."""
        names = [*self._shared, *self._varying]
        return self._arguments | {
            name: _stretched(place(distinct(each).as_numpy()), each.shape)
            for name, each in zip(names, self._arrays(chunk, names), strict=True)
        }

    def first(self) -> Arguments:
        return self._placed(self.chunks[0], packed_copy)

    def _part(self, chunk: Chunk, op: Any, schedule: Schedule | None) -> Part:
        deferred = Deferred(self._device.device)
        arguments = self._placed(chunk, lambda array: deferred.like(packed(array)))
        layout = op.layout_of(arguments)
        results = [
            blank(shape, dtype) if each is None else packed(each)
            for each, shape, (_, dtype) in zip(self._out(chunk), layout.shapes, layout.results, strict=True)
        ]
        out = [deferred.like(each)._replace(writable=True) for each in results]
        op.start_on(arguments, schedule, out).launch()
        return Part.of(deferred, list(map(packed, self._inputs(chunk, self._varying))), results)

    def _inputs(self, chunk: Chunk, names: Sequence[str]) -> list[np.ndarray]:
        return [distinct(each).as_numpy() for each in self._arrays(chunk, names)]

    def _prepare(self, op: Any, schedule: Schedule | None) -> Callable[[_Add], None]:
        with unrecorded():
            parts = {chunk.shape: self._part(chunk, op, schedule) for chunk in self.chunks.samples}
        pinned_inputs = are_pinned(self._device, [self._arguments[name] for name in self._varying])
        written = [None if at in self._sums else each for at, each in enumerate(self._results)]
        pinned_results = are_pinned(self._device, written)

        def trip_of(chunk: Chunk) -> Trip:
            part = parts[chunk.shape]
            return part.trip(
                self._inputs(chunk, self._varying), pinned_inputs, self._out(chunk), pinned_results
            )

        shared = self._inputs(self.chunks[0], self._shared)
        return functools.partial(send, self._device, shared, self.chunks, trip_of)


def _stretched(array: Buffer, shape: tuple[int, ...]) -> Buffer:
    """Unlike `broadcast`, it leaves the strides of an array that has that shape."""
    return array if array.shape == shape else array.broadcast(shape)


def _is_on_host(array: Buffer) -> bool:
    return array.device is None and not is_only_layout(array)


def _is_viewable(array: Buffer, x: Buffer, groups: int) -> bool:
    return array.broadcasts_to(x.shape) and views.has_even_groups(array.broadcast(x.shape), groups)


def _has_images_apart(array: Buffer) -> bool:
    """If they are interleaved, every part would span the whole array's memory."""
    steps = [abs(stride) for length, stride in zip(array.shape, array.strides, strict=True) if length > 1]
    return array.strides[0] == 0 or abs(array.strides[0]) >= max(steps)
