"""A bitonic sort in place, by the threads of a block or a cluster. This is macro code.

Every comparison puts the lower entry first, so a length that is no power of two needs no padding in memory.
A thread takes 16 entries through four stages of the network in its registers, between two barriers.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from credit_numba.intrinsics.arithmetic import OPERATIONS, maximum, minimum, where
from credit_numba.intrinsics.bits import bit_length
from credit_numba.intrinsics.control import loop, repeat, when
from credit_numba.intrinsics.indices import as_index

# Signed integers, compared in order: a key, and those that break its ties.
Entry = tuple[Any, ...]


class Entries(NamedTuple):
    load: Callable[[Any], Entry]
    store: Callable[[Any, Entry], None]
    size: Any
    dtypes: Sequence[np.dtype]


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


def bitonic_sort(
    entries: Entries, share: tuple[Any, Any], place: tuple[Any, int], sync: Callable[[], None]
) -> None:
    """`share` is (this block, all blocks), and `place` is (this thread, a block's threads).

    A `sync` of them all must come before it, and it ends in one.
    """
    (block, blocks), (thread, threads), size = share, place, as_index(entries.size)
    stages = 4 if sum(dtype.itemsize for dtype in entries.dtypes) <= 8 else 3
    highest = tuple([dtype.type(np.iinfo(dtype).max) for dtype in entries.dtypes])

    def one_round(shift: Any, steps: Sequence[int], is_mirrored: bool = False) -> None:
        """Over the entries whose places differ only in the `stages` bits above `shift`."""
        low_bits = (1 << shift) - 1

        def sort_group(number: Any, state: None) -> None:
            first = number >> shift << shift + stages | number & low_bits
            halves = first, first ^ low_bits if is_mirrored else first
            places = [halves[at >> stages - 1] | at << shift for at in range(2**stages)]
            held = [when(at < size, functools.partial(entries.load, at), otherwise=highest) for at in places]
            for step in steps:
                for at in range(2**stages):
                    if at < at ^ step:
                        held[at], held[at ^ step] = _ordered(held[at], held[at ^ step])
            for at, entry in zip(places, held, strict=True):
                when(at < size, functools.partial(entries.store, at, entry))

        groups = (size - 1 >> shift + stages) + 1 << shift
        each = (groups + (blocks - 1)) // blocks
        loop(block * each + thread, minimum((block + 1) * each, groups), threads, sort_group)
        sync()

    def go_down(shift: Any) -> tuple[Any, Any]:
        # The last round may repeat some stages, which then change nothing.
        shift = as_index(maximum(shift - stages, 0))
        one_round(shift, _merge_steps(stages, False))
        return shift > 0, shift

    def merge(level: Any, state: None) -> None:
        one_round(level - stages, _merge_steps(stages, True), is_mirrored=True)
        repeat(go_down, level - stages)

    one_round(as_index(0), [step for level in range(stages) for step in _merge_steps(level + 1, True)])
    loop(stages + 1, bit_length(size - 1) + 1, 1, merge)
