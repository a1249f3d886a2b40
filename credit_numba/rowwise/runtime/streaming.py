"""Large host arrays on a GPU: chunks of rows stream through it, with copies both ways beside the kernels.

Each thread keeps a few lanes busy. While the GPU has one lane's chunk, the thread empties and fills the next.
"""

import collections
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from credit_numba.dispatch.deferred import Deferred
from credit_numba.dispatch.launch_cache.recording import listening
from credit_numba.dispatch.threads import Tasks, run_on_threads
from credit_numba.dispatch.transfers import Lane, Transfer, lanes, packed, padded_bytes, staged_bytes
from credit_numba.gpu import driver, pinned
from credit_numba.gpu.device import Device
from credit_numba.intrinsics.convert import INT64
from credit_numba.kernel.buffer import Buffer, aligned_empty, blank
from credit_numba.rowwise.frontend.chunks import Chunk, Chunks, RowSum, leading_first
from credit_numba.rowwise.runtime.parts import ROW_NUMBERS, part_of, row_numbers, with_row_numbers
from credit_numba.rowwise.runtime.plan import Plan
from credit_numba.rowwise.runtime.write_condition import SKIP_WRITES
from credit_numba.rowwise.schedule import Schedule

LEAST_BYTES = 2**25  # smaller arrays are copied whole
CHUNK_BYTES = 2**23  # of its inputs, or of its results
MOST_THREADS = 8
_MOST_RESENT = 4  # about how much quicker a byte streams than it is copied from pageable memory
# Pinned arrays leave the host nothing to copy, so one thread keeps all the lanes busy.
_LANES_IN_A_THREAD, _LANES_FOR_PINNED = 2, 4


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


class _Part(NamedTuple):
    """The launches for chunks of one shape. A layout's pointer is its offset in a lane's memory."""

    deferred: Deferred
    inputs: list[Buffer]
    results: list[Buffer]
    offsets: list[int]  # of those, and then of the scratch
    nbytes: int


class Streamed:
    """`call_of` makes a `Call` from a plan. `tuned` is the quickest plan for the first chunk."""

    def __init__(self, plan: Plan, call_of: Callable[[Plan], Any], tuned: Plan | None = None) -> None:
        assert isinstance(plan.target.backend, Device)
        self._plan, self._call_of, self.device = plan, call_of, plan.target.backend
        self.whole = whole = with_row_numbers(plan.compilation)
        batch, names = whole.batch, dict.fromkeys(whole.input_names)
        self.varying = [name for name in names if any(batch.buffers[name].strides[:-1])]
        self.shared = [name for name in names if name not in self.varying]
        self._layouts = {name: _distinct(batch.buffers[name]) for name in (*self.shared, *self.varying)}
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
        if (recording := listening.get()) is not None:
            recording.is_whole = False
        token = listening.set(None)
        try:
            return _Run(self, arguments, results).run
        finally:
            listening.reset(token)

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

    def part(self, chunk: Chunk, arguments: Mapping[str, Any]) -> _Part:
        deferred, call = Deferred(self.device.device), self.call_for(chunk)

        def placeholder(layout: Buffer) -> Buffer:
            return deferred.input(layout.shape, layout.dtype)._replace(strides=layout.strides)

        inputs, batch = self._input_layouts(chunk), call.plan.batch
        buffers = {name: self._as_rows(name, placeholder(layout), chunk) for name, layout in inputs.items()}
        unread = deferred.input((), INT64)
        results = [
            layout if call.plan.is_direct(at) else blank(batch.shape_of(result.labels), result.dtype)
            for at, (layout, result) in enumerate(
                zip(call.plan.layouts, call.plan.compilation.results, strict=True)
            )
        ]
        out = [placeholder(layout)._replace(writable=True) for layout in results]
        # The whole call has checked the host's values. A check passes over arrays on a device.
        given = {name: unread if isinstance(each, Buffer) else each for name, each in arguments.items()}
        call.start(given | {"": unread} | buffers, out).launch()

        own = [inputs[name] for name in self.varying]
        sizes = [*map(padded_bytes, own), 0, *map(padded_bytes, results)]
        sizes += [padded_bytes(blank(*each)) for each in deferred.types]
        *offsets, nbytes = itertools.accumulate(sizes, initial=0)
        return _Part(deferred, _at(own, offsets), _at(results, offsets[len(own) + 1 :]), offsets, nbytes)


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
        self._shared = [packed(self._arrays[name]) for name in streamed.shared]
        self._addresses: list[int] = []  # of the shared inputs, on the GPU
        with driver.on_device(streamed.device.device):
            self._pinned_inputs = [
                name != ROW_NUMBERS and pinned.is_pinned(*self._inputs[name].extent)
                for name in streamed.varying
            ]
            self._pinned_results = [
                at not in self._sums and each.size > 0 and pinned.is_pinned(*each.extent)
                for at, each in enumerate(results)
            ]
        self._parts = {chunk.shape: streamed.part(chunk, arguments) for chunk in streamed.chunks.samples}

    def _inputs_of(self, chunk: Chunk) -> list[np.ndarray]:
        return [self._streamed.part_of_input(name, self._arrays, chunk) for name in self._streamed.varying]

    def _results_of(self, chunk: Chunk) -> list[np.ndarray | None]:
        pairs = enumerate(zip(self._targets, self._streamed.whole.results, strict=True))
        return [None if at in self._sums else chunk.of(array, each.labels) for at, (array, each) in pairs]

    def _transfers(self, chunk: Chunk) -> tuple[list[Transfer], list[Transfer]]:
        part = self._parts[chunk.shape]
        results = [
            np.empty(layout.shape, layout.dtype) if each is None else each
            for each, layout in zip(self._results_of(chunk), part.results, strict=True)
        ]
        return (
            list(map(Transfer, self._inputs_of(chunk), part.inputs, self._pinned_inputs)),
            list(map(Transfer, results, part.results, self._pinned_results)),
        )

    def run(self) -> None:
        streamed, chunks = self._streamed, self._streamed.chunks
        *offsets, nbytes = itertools.accumulate(map(padded_bytes, self._shared), initial=0)
        with driver.on_device(streamed.device.device), driver.allocation(max(nbytes, 1)) as memory:
            driver.synchronize(0)  # the caller's own copies there may still be filling a pinned array
            self._addresses = [memory + offset for offset in offsets]
            for name, address in zip(streamed.shared, self._addresses, strict=True):
                dense = np.ascontiguousarray(self._arrays[name])
                driver.copy(address, dense.ctypes.data, dense.nbytes, 0)
            staging = max(staged_bytes(way) for chunk in chunks.samples for way in self._transfers(chunk))
            size = max(part.nbytes for part in self._parts.values())
            is_pinned = staging < size // 16
            # Wide rows take fewer lanes, so that memory stays bounded.
            fitting = max(pinned.MOST_KEPT_BYTES // max(staging, size // 2), 2)
            count = min(_LANES_FOR_PINNED if is_pinned else _LANES_IN_A_THREAD, fitting, len(chunks))
            tasks = Tasks(len(chunks), self._add)
            most = 1 if is_pinned else min(MOST_THREADS, fitting // count)
            run_on_threads(lambda: self._work(tasks, count, size, staging), tasks, most)
        for position, total in self._sums.items():
            total.write(self._targets[position])

    def _work(self, tasks: Tasks, count: int, size: int, staging: int) -> None:
        device = self._streamed.device
        started: collections.deque[tuple[Lane, int, Any]] = collections.deque()

        def finish_oldest() -> Lane:
            lane, number, partials = started.popleft()
            lane.finish()
            tasks.finish(number, partials)
            return lane

        with driver.on_device(device.device), lanes(device, count, size, staging) as idle:
            for number in tasks:
                lane = idle.pop() if idle else finish_oldest()
                started.append((lane, number, self._start(lane, self._streamed.chunks[number])))
            while started:
                finish_oldest()

    def _start(self, lane: Lane, chunk: Chunk) -> tuple[Chunk, list[np.ndarray]]:
        """Returns the chunk, and the arrays in which its sums will arrive."""
        part, (inputs, results) = self._parts[chunk.shape], self._transfers(chunk)

        def launch(memory: int, stream: int) -> None:
            part.deferred.launch([*self._addresses, *[memory + each for each in part.offsets]], stream)

        lane.start(inputs, launch, results)
        return chunk, [results[position].host for position in self._sums]

    def _add(self, outcome: tuple[Chunk, list[np.ndarray]]) -> None:
        (chunk, partials), whole = outcome, self._streamed.whole
        with np.errstate(all="ignore"):
            for (position, total), partial in zip(self._sums.items(), partials, strict=True):
                total.add(
                    total.place(chunk), leading_first(partial, whole.results[position].labels, whole.batch)
                )


def _distinct(buffer: Buffer) -> Buffer:
    """With length 1 on each axis that it is broadcast along."""
    axes = zip(buffer.shape, buffer.strides, strict=True)
    return buffer._replace(shape=tuple([length if stride else min(length, 1) for length, stride in axes]))


def _at(layouts: Sequence[Buffer], offsets: Sequence[int]) -> list[Buffer]:
    return [layout._replace(pointer=offset) for layout, offset in zip(layouts, offsets, strict=False)]
