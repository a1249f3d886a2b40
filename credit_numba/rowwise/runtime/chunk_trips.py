"""Sends chunks of host arrays through a GPU, with copies both ways beside the kernels.

Each thread keeps a few lanes busy. While the GPU has one lane's chunk, the thread empties and fills the next.
"""

import collections
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from credit_numba.dispatch.deferred import Deferred
from credit_numba.dispatch.threads import Tasks, run_on_threads
from credit_numba.dispatch.transfers import Lane, Transfer, lanes, packed_copy, padded_bytes, staged_bytes
from credit_numba.gpu import driver, pinned
from credit_numba.gpu.device import Device
from credit_numba.kernel.buffer import Buffer, blank
from credit_numba.rowwise.frontend.chunks import Chunk, Chunks

MOST_THREADS = 8
# Pinned arrays leave the host nothing to copy, so one thread keeps all the lanes busy.
_LANES_IN_A_THREAD, _LANES_FOR_PINNED = 2, 4


class Part(NamedTuple):
    """The launches for chunks of one shape. A layout's pointer is its offset in a lane's memory."""

    deferred: Deferred
    inputs: list[Buffer]
    results: list[Buffer]
    offsets: list[int]  # of those, and then of the scratch
    nbytes: int

    @classmethod
    def of(cls, deferred: Deferred, inputs: Sequence[Buffer], results: Sequence[Buffer]) -> "Part":
        """`deferred` has placeholders for any shared arrays, then for `inputs`, and then for `results`."""
        layouts = [*inputs, *results, *[blank(*each) for each in deferred.types]]
        *offsets, nbytes = itertools.accumulate(map(padded_bytes, layouts), initial=0)
        placed = [layout._replace(pointer=offset) for layout, offset in zip(layouts, offsets, strict=True)]
        return cls(deferred, placed[: len(inputs)], placed[len(inputs) :][: len(results)], offsets, nbytes)

    def trip(
        self,
        inputs: Sequence[np.ndarray],
        pinned_inputs: Sequence[bool],
        out: Sequence[np.ndarray | None],
        pinned_out: Sequence[bool],
    ) -> "Trip":
        """A result that has no `out`, such as a chunk's part of a sum, arrives in a new array."""
        pairs = zip(out, self.results, strict=True)
        results = [np.empty(layout.shape, layout.dtype) if each is None else each for each, layout in pairs]
        up = list(map(Transfer, inputs, self.inputs, pinned_inputs))
        return Trip(self, up, list(map(Transfer, results, self.results, pinned_out)))


class Trip(NamedTuple):
    """One chunk's way up, through its launches, and back."""

    part: Part
    inputs: list[Transfer]
    results: list[Transfer]


def are_pinned(device: Device, arrays: Sequence[Buffer | None]) -> list[bool]:
    with driver.on_device(device.device):
        return [each is not None and each.size > 0 and pinned.is_pinned(*each.extent) for each in arrays]


def send(
    device: Device,
    shared: Sequence[np.ndarray],
    chunks: Chunks,
    trip_of: Callable[[Chunk], Trip],
    on_return: Callable[[Chunk, list[np.ndarray]], None],
) -> None:
    """`shared` arrays go up once, packed. `on_return` gets each chunk's results, in the order of `chunks`."""
    copies, samples = list(map(packed_copy, shared)), list(map(trip_of, chunks.samples))
    *offsets, nbytes = itertools.accumulate(map(padded_bytes, copies), initial=0)
    staging = max(staged_bytes(way) for trip in samples for way in (trip.inputs, trip.results))
    size = max(trip.part.nbytes for trip in samples)
    is_pinned = staging < size // 16
    # Wide rows take fewer lanes, so that memory stays bounded.
    fitting = max(pinned.MOST_KEPT_BYTES // max(staging, size // 2), 2)
    count = min(_LANES_FOR_PINNED if is_pinned else _LANES_IN_A_THREAD, fitting, len(chunks))
    tasks = Tasks(len(chunks), lambda outcome: on_return(*outcome))

    def start(lane: Lane, chunk: Chunk) -> tuple[Chunk, list[np.ndarray]]:
        part, inputs, results = trip_of(chunk)

        def launch(memory: int, stream: int) -> None:
            part.deferred.launch([*addresses, *[memory + each for each in part.offsets]], stream)

        lane.start(inputs, launch, results)
        return chunk, [each.host for each in results]

    def work() -> None:
        started: collections.deque[tuple[Lane, int, Any]] = collections.deque()

        def finish_oldest() -> Lane:
            lane, number, outcome = started.popleft()
            lane.finish()
            tasks.finish(number, outcome)
            return lane

        with driver.on_device(device.device), lanes(device, count, size, staging) as idle:
            for number in tasks:
                lane = idle.pop() if idle else finish_oldest()
                started.append((lane, number, start(lane, chunks[number])))
            while started:
                finish_oldest()

    with driver.on_device(device.device), driver.allocation(max(nbytes, 1)) as memory:
        driver.synchronize(0)  # the caller's own copies there may still be filling a pinned array
        addresses = [memory + offset for offset in offsets]
        for address, copy in zip(addresses, copies, strict=True):
            if copy.size:
                driver.copy(address, copy.pointer, copy.size * copy.dtype.itemsize, 0)
        run_on_threads(work, tasks, 1 if is_pinned else min(MOST_THREADS, fitting // count))
