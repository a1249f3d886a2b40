"""A bitonic sort in place, by the threads of a block or a cluster. This is macro code.

Every comparison puts the lower entry first, so a length that is no power of two needs no padding in memory.
In each round a thread takes 16 entries through four stages of the network in its registers.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from credit_numba.collectives.reduce import sync_block
from credit_numba.intrinsics.arithmetic import OPERATIONS, maximum, minimum, where
from credit_numba.intrinsics.bits import bit_length
from credit_numba.intrinsics.control import either, loop, repeat, when
from credit_numba.intrinsics.convert import INT32, INT64, cast
from credit_numba.intrinsics.indices import as_index
from credit_numba.intrinsics.machine import Array
from credit_numba.intrinsics.vector import load_vector, store_vector
from credit_numba.intrinsics.views import length

# Signed integers, compared in order: a key, and those that break its ties.
Entry = tuple[Any, ...]
_xor = OPERATIONS["bitwise_xor"]


def swizzled(index: Any) -> Any:
    """Where an element lies in shared memory, so that strides of a power of two fall in different banks."""
    return index ^ index >> 4 & 31


class Entries(NamedTuple):
    size: Any
    dtypes: Sequence[np.dtype]
    # This block's equal share of each member, swizzled in its shared memory. None if they lie elsewhere.
    parts: Sequence[Array] | None
    load: Callable[[Any], Entry]  # any entry, wherever it lies
    store: Callable[[Any, Entry], None]


class Sorters(NamedTuple):
    block: Any
    blocks: int
    thread: Any
    threads: int
    sync: Callable[[], None]  # a barrier of them all


def _ordered(left: Entry, right: Entry) -> tuple[Entry, Entry]:
    if len(left) == 1:
        return (minimum(*left, *right),), (maximum(*left, *right),)
    swaps = left[-1] > right[-1]
    for a, b in zip(left[-2::-1], right[-2::-1], strict=True):
        swaps = (a > b) | OPERATIONS["equal"](a, b) & swaps
    pairs = list(zip(left, right, strict=True))
    return tuple([where(swaps, b, a) for a, b in pairs]), tuple([where(swaps, a, b) for a, b in pairs])


def _merge_steps(level: int, is_mirrored: bool) -> list[int]:
    """For each stage, the bits in which two partners' places differ."""
    return [2**level - 1 if is_mirrored else 2 ** (level - 1), *[2**bit for bit in range(level - 2, -1, -1)]]


def _through(steps: Sequence[int], entries: Sequence[Entry]) -> list[Entry]:
    held = list(entries)
    for step in steps:
        for at in range(len(held)):
            if at < at ^ step:
                held[at], held[at ^ step] = _ordered(held[at], held[at ^ step])
    return held


class _Network:
    """A round works on groups of entries whose places differ only in `stages` bits, from bit `shift` up."""

    def __init__(self, entries: Entries, sorters: Sorters) -> None:
        self._entries, self._sorters, self._size = entries, sorters, as_index(entries.size)
        self.stages = 4 if sum(dtype.itemsize for dtype in entries.dtypes) <= 8 else 3
        self._highest = tuple([dtype.type(np.iinfo(dtype).max) for dtype in entries.dtypes])

    def round(self, shift: Any, steps: Sequence[int], is_mirrored: bool = False) -> None:
        """In a mirrored round, the upper half of each group is taken from the far end of its run."""
        local, remote = (
            functools.partial(each, shift, steps, is_mirrored) for each in (self._locally, self._anywhere)
        )
        if (parts := self._entries.parts) is None:
            remote()
        elif self._sorters.blocks == 1 or isinstance(shift, int):
            local()
        else:
            either(length(parts[0]) & (1 << shift + self.stages) - 1 < 1, local, remote)

    def _groups(self, size: Any, shift: Any) -> Any:
        return (size - 1 >> shift + self.stages) + 1 << shift

    def _firsts(self, number: Any, shift: Any, is_mirrored: bool) -> tuple[Any, Any]:
        """The bits that the places in each half of a group have in common."""
        low_bits = (1 << shift) - 1
        first = number >> shift << shift + self.stages | number & low_bits
        return first, first ^ low_bits if is_mirrored else first

    def _locally(self, shift: Any, steps: Sequence[int], is_mirrored: bool) -> None:
        """For groups that each lie within one block's part."""
        parts, dtypes, sorters = self._entries.parts or (), self._entries.dtypes, self._sorters
        size = minimum(length(parts[0]), self._size - sorters.block * length(parts[0]))
        # The swizzle is linear, so each address takes one instruction.
        moves = [cast(swizzled(at << shift), INT32) for at in range(2**self.stages)]

        def load(at: Any) -> Entry:
            return tuple(
                [cast(load_vector(part, at, 1)[0], dtype) for part, dtype in zip(parts, dtypes, strict=True)]
            )

        def store(at: Any, entry: Entry) -> None:
            for part, value in zip(parts, entry, strict=True):
                store_vector(part, at, (value,))

        def sort_group(number: Any, state: None) -> None:
            firsts = self._firsts(number, shift, is_mirrored)
            starts = [cast(swizzled(first), INT32) for first in firsts]
            counts = [cast((size - 1 - first >> shift) + 1, INT32) for first in firsts]
            halves = [at >> self.stages - 1 for at in range(len(moves))]
            places = [_xor(starts[half], move) for half, move in zip(halves, moves, strict=True)]
            self._sort(
                places, [counts[half] > np.int32(at) for at, half in enumerate(halves)], steps, load, store
            )

        loop(sorters.thread, self._groups(size, shift), sorters.threads, sort_group)
        sync_block()

    def _anywhere(self, shift: Any, steps: Sequence[int], is_mirrored: bool) -> None:
        entries, (block, blocks, thread, threads, sync) = self._entries, self._sorters

        def sort_group(number: Any, state: None) -> None:
            firsts = self._firsts(number, shift, is_mirrored)
            places = [firsts[at >> self.stages - 1] | at << shift for at in range(2**self.stages)]
            self._sort(places, [at < self._size for at in places], steps, entries.load, entries.store)

        if entries.parts is not None:
            sync()  # the local rounds end in a block barrier only
        loop(block * threads + thread, self._groups(self._size, shift), blocks * threads, sort_group)
        sync()

    def _sort(
        self, places: Sequence[Any], are_real: Sequence[Any], steps: Sequence[int], load: Any, store: Any
    ) -> None:
        def whole() -> None:
            for at, entry in zip(places, _through(steps, list(map(load, places))), strict=True):
                store(at, entry)

        def with_gaps() -> None:
            pairs = list(zip(places, are_real, strict=True))
            held = [
                when(is_real, functools.partial(load, at), otherwise=self._highest) for at, is_real in pairs
            ]
            for (at, is_real), entry in zip(pairs, _through(steps, held), strict=True):
                when(is_real, functools.partial(store, at, entry))

        either(are_real[-1], whole, with_gaps)


def bitonic_sort(entries: Entries, sorters: Sorters) -> None:
    """A barrier of all the sorters must come before it, and another before any reads the result."""
    network = _Network(entries, sorters)
    stages = network.stages

    def go_down(shift: Any) -> tuple[Any, Any]:
        # The last round may repeat some stages, which then change nothing.
        shift = maximum(shift - stages, 0)
        network.round(shift, _merge_steps(stages, False))
        return shift > 0, shift

    def merge(level: Any, state: None) -> None:
        network.round(shift := cast(level - stages, INT64), _merge_steps(stages, True), is_mirrored=True)
        repeat(go_down, shift)

    network.round(0, [step for level in range(stages) for step in _merge_steps(level + 1, True)])
    loop(stages + 1, bit_length(as_index(entries.size) - 1) + 1, 1, merge)
