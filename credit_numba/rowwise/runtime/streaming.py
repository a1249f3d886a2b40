"""A row function on large host arrays, as chunks of rows that stream through a GPU."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from credit_numba.dispatch.deferred import Deferred
from credit_numba.dispatch.launch_cache.recording import unrecorded
from credit_numba.dispatch.transfers import distinct, packed
from credit_numba.gpu import driver
from credit_numba.gpu.device import Device
from credit_numba.intrinsics.convert import INT64
from credit_numba.kernel.buffer import Buffer, aligned_empty, blank
from credit_numba.rowwise.frontend.chunks import Chunk, Chunks, RowSum, leading_first
from credit_numba.rowwise.runtime.chunk_trips import Part, Trip, are_pinned, send
from credit_numba.rowwise.runtime.parts import ROW_NUMBERS, part_of, row_numbers, with_row_numbers
from credit_numba.rowwise.runtime.plan import Plan
from credit_numba.rowwise.runtime.write_condition import SKIP_WRITES
from credit_numba.rowwise.schedule import Schedule

LEAST_BYTES = 2**25  # smaller arrays are copied whole
CHUNK_BYTES = 2**23  # of its inputs, or of its results
_UNREAD = np.empty(0, INT64)  # stands for the arguments that no kernel reads
_MOST_RESENT = 4  # about how much quicker a byte streams than it is copied from pageable memory


def streamed_form(plan: Plan, call_of: Callable[[Plan], Any]) -> "Streamed | None":
    """None if the call's arrays are on a GPU already, or are better copied whole."""
    batch, backend = plan.batch, plan.target.backend
    if not isinstance(backend, Device) or plan.is_empty or batch.rows < 2:
        return None
    if any(buffer.device is not None for buffer in batch.buffers.values()):
        return None
    extents = [batch.buffers[name].extent for name in plan.compilation.input_names]
    sizes = [high - low for low, high in extents]
    sizes += [
        math.prod(batch.shape_of(each.labels)) * each.dtype.itemsize for each in plan.compilation.results
    ]
    if max(sizes) < LEAST_BYTES:
        return None
    # Rows that overlap or are broadcast send the same memory up with many chunks.
    streamed = Streamed(plan, call_of)
    is_wasteful = streamed.uploaded_bytes() > _MOST_RESENT * sum(sizes)
    return None if is_wasteful and 2 * sum(sizes) <= driver.total_bytes(backend.device) else streamed


class Streamed:
    """`call_of` makes a `Call` from a plan. `tuned` is the quickest plan for the first chunk."""

    def __init__(self, plan: Plan, call_of: Callable[[Plan], Any], tuned: Plan | None = None) -> None:
        assert isinstance(plan.target.backend, Device)
        self._plan, self._call_of, self.device = plan, call_of, plan.target.backend
        self.whole = whole = with_row_numbers(plan.compilation)
        batch, names = whole.batch, dict.fromkeys(whole.input_names)
        self.varying = [name for name in names if any(batch.buffers[name].strides[:-1])]
        self.shared = [name for name in names if name not in self.varying]
        self._layouts = {name: distinct(batch.buffers[name]) for name in (*self.shared, *self.varying)}
        row_bytes = max(
            sum(
                each.shape[-1] * each.dtype.itemsize for each in map(self._layouts.__getitem__, self.varying)
            ),
            sum(
                (batch.extent_of(result.labels) or 1) * result.dtype.itemsize
                for result in whole.results
                if batch.has_every_row(result.labels)
            ),
            *whole.sizes,  # scratch grows with these, even if little is read or written
        )
        self.chunks = Chunks(batch.leading, max(CHUNK_BYTES // row_bytes, 1))
        self._calls = {} if tuned is None else {self.chunks[0].shape: call_of(tuned)}

    def __str__(self) -> str:
        rows = math.prod(self.chunks[0].shape)
        return (
            f"streamed in {len(self.chunks):,} chunks of {f'up to {rows:,} rows' if rows > 1 else 'one row'}"
        )

    def uploaded_bytes(self) -> int:
        """At most so many, over all chunks."""
        layouts = map(self._input_layouts(self.chunks[0]).__getitem__, self.varying)
        return len(self.chunks) * sum([each.size * each.dtype.itemsize for each in layouts])

    def prepare(self, arguments: Mapping[str, Any], results: Sequence[Buffer]) -> Callable[[], None]:
        """Plans and compiles the chunks' calls, and returns the function that runs them all."""
        with unrecorded():
            return _Run(self, arguments, results).run

    def first_chunk(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments, with copies of the first chunk's arrays in the layouts that the GPU gets."""
        chunk, copies = self.chunks[0], {}
        arrays = {name: each.as_numpy() for name, each in self.inputs(arguments).items()}
        for name, layout in self._input_layouts(chunk).items():
            memory = aligned_empty((layout.size,), layout.dtype)
            copies[name] = layout._replace(pointer=memory.ctypes.data, owner=memory)
            copies[name].as_numpy()[...] = self.part_of_input(name, arrays, chunk)
        return {**arguments, **copies}

    def inputs(self, arguments: Mapping[str, Any]) -> dict[str, Buffer]:
        """Each with the batch's leading axes, and length 1 on those that it is broadcast along."""
        return {
            name: layout._replace(pointer=arguments[name].pointer, owner=arguments[name].owner)
            for name, layout in self._layouts.items()
            if name != ROW_NUMBERS
        }

    def part_of_input(self, name: str, arrays: Mapping[str, np.ndarray], chunk: Chunk) -> np.ndarray:
        if name == ROW_NUMBERS:
            return row_numbers(self.whole.batch.leading, chunk.slices)[..., None]
        axes = zip(arrays[name].shape, chunk.slices, strict=False)
        return arrays[name][tuple([slice(None) if length == 1 else each for length, each in axes])]

    def _input_layouts(self, chunk: Chunk) -> dict[str, Buffer]:
        """On the GPU. The shared ones come first."""
        return {
            name: packed(each._replace(shape=(*map(min, each.shape, chunk.shape), each.shape[-1])))
            for name, each in self._layouts.items()
        }

    def _as_rows(self, name: str, layout: Buffer, chunk: Chunk) -> Buffer:
        return layout.broadcast((*chunk.shape, self.whole.batch.buffers[name].shape[-1]))

    def call_for(self, chunk: Chunk) -> Any:
        if (call := self._calls.get(chunk.shape)) is not None:
            return call
        plan, layouts = self._plan, self._input_layouts(chunk)
        views = {name: self._as_rows(name, layout, chunk) for name, layout in layouts.items()}
        # A call allocates beside one of its arrays, and so needs one even if it reads none.
        views = views or {"": blank((), INT64)}
        on_gpu = {name: each._replace(device=self.device.device) for name, each in views.items()}
        part = part_of(self.whole, chunk.shape, on_gpu)
        out = [
            packed(layout._replace(shape=part.batch.shape_of(result.labels)))
            if self.whole.batch.has_every_row(result.labels)
            else blank(part.batch.shape_of(result.labels), result.dtype)
            for layout, result in zip(plan.layouts, part.results, strict=True)
        ]
        made = Plan(part, plan.target, plan.wanted, plan.source_of, out)
        if chunk.shape != self.chunks[0].shape and not made.can_run:  # as a lone last row cannot be a strip
            made = Plan(part, plan.target, Schedule(), plan.source_of, out)
        return self._calls.setdefault(chunk.shape, self._call_of(made))

    def part(self, chunk: Chunk, arguments: Mapping[str, Any]) -> Part:
        deferred, call = Deferred(self.device.device), self.call_for(chunk)

        inputs, batch = self._input_layouts(chunk), call.plan.batch
        unread = deferred.input((), INT64)
        buffers = {name: self._as_rows(name, deferred.like(layout), chunk) for name, layout in inputs.items()}
        results = [
            layout if call.plan.is_direct(at) else blank(batch.shape_of(result.labels), result.dtype)
            for at, (layout, result) in enumerate(
                zip(call.plan.layouts, call.plan.compilation.results, strict=True)
            )
        ]
        out = [deferred.like(layout)._replace(writable=True) for layout in results]
        # The whole call has checked the host's values. A check passes over arrays on a device.
        given = {name: unread if isinstance(each, Buffer) else each for name, each in arguments.items()}
        call.start(given | {"": unread} | buffers, out).launch()
        return Part.of(deferred, [inputs[name] for name in self.varying], results)


class _Run:
    """One call's arrays, and their trip through the GPU."""

    def __init__(self, streamed: Streamed, arguments: Mapping[str, Any], results: Sequence[Buffer]) -> None:
        self._streamed = streamed
        whole, batch = streamed.whole, streamed.whole.batch
        self._inputs = streamed.inputs(arguments)
        self._arrays = {name: buffer.as_numpy() for name, buffer in self._inputs.items()}
        if SKIP_WRITES in self._arrays:  # rows that a kernel left unwritten would still be copied back
            self._arrays[SKIP_WRITES] = np.zeros_like(self._arrays[SKIP_WRITES])
        self._targets = [buffer.as_numpy() for buffer in results]
        self._sums = {
            position: RowSum(batch, result.labels, result.is_mean)
            for position, result in enumerate(whole.results)
            if not batch.has_every_row(result.labels)
        }
        self._pinned_inputs = are_pinned(streamed.device, list(map(self._inputs.get, streamed.varying)))
        self._pinned_results = are_pinned(
            streamed.device, [None if at in self._sums else each for at, each in enumerate(results)]
        )
        self._parts = {chunk.shape: streamed.part(chunk, arguments) for chunk in streamed.chunks.samples}

    def _inputs_of(self, chunk: Chunk) -> list[np.ndarray]:
        return [self._streamed.part_of_input(name, self._arrays, chunk) for name in self._streamed.varying]

    def _results_of(self, chunk: Chunk) -> list[np.ndarray | None]:
        pairs = enumerate(zip(self._targets, self._streamed.whole.results, strict=True))
        return [None if at in self._sums else chunk.of(array, each.labels) for at, (array, each) in pairs]

    def _trip(self, chunk: Chunk) -> Trip:
        return self._parts[chunk.shape].trip(
            self._inputs_of(chunk), self._pinned_inputs, self._results_of(chunk), self._pinned_results
        )

    def run(self) -> None:
        streamed = self._streamed
        shared = [_UNREAD, *[self._arrays[name] for name in streamed.shared]]
        send(streamed.device, shared, streamed.chunks, self._trip, self._add)
        for position, total in self._sums.items():
            total.write(self._targets[position])

    def _add(self, chunk: Chunk, results: list[np.ndarray]) -> None:
        whole = self._streamed.whole
        with np.errstate(all="ignore"):
            for at, total in self._sums.items():
                total.add(
                    total.place(chunk), leading_first(results[at], whole.results[at].labels, whole.batch)
                )
