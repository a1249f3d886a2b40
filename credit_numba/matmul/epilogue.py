"""From accumulators to the result. Strips pass through shared memory, so that a store fills whole lines."""

import functools
from typing import Any

from numba import cuda

from credit_numba.intrinsics.control import when
from credit_numba.intrinsics.device_function import inlined
from credit_numba.intrinsics.fragments import Fragment, map_each, pack_pairs
from credit_numba.intrinsics.vector import load_vector, store_vector
from credit_numba.intrinsics.views import dynamic_shared, window
from credit_numba.kernel.limits import ALL_LANES
from credit_numba.matmul.activations import ACTIVATIONS
from credit_numba.matmul.variant import (
    PADDED_ROW_WORDS,
    STRIP_ROWS,
    STRIP_VALUES,
    VECTOR_WORDS,
    WORD,
    Variant,
    Work,
)

_STRIP_WORDS = STRIP_ROWS * PADDED_ROW_WORDS
_ROWS_PER_STORE = 4


@inlined
def sync_warp() -> None:
    cuda.syncwarp(ALL_LANES)


def staging_bytes(variant: Variant) -> int:
    """At the start of shared memory. Each warp has its own part, and so waits for no other."""
    return variant.writer_warps * _STRIP_WORDS * WORD.itemsize


def write_strips(variant: Variant, work: Work, sums: Fragment, origins: list[Any], c: Any) -> None:
    """`origins` has each strip's row and column in the result."""
    height, width, lane = work.sizes.m, work.sizes.n // 2, work.lane
    staging = dynamic_shared(0, (variant.writer_warps * _STRIP_WORDS,), WORD, "staging")
    first_held = work.warp * _STRIP_WORDS + lane // 4 * PADDED_ROW_WORDS + (lane & 3)
    held = window(staging, first_held, 9 * PADDED_ROW_WORDS)  # two rows, 8 apart
    own_row, own_word = lane // 8, (lane & 7) * VECTOR_WORDS
    stored = work.warp * _STRIP_WORDS + own_row * PADDED_ROW_WORDS + own_word

    def store(row: Any, word: Any, vector: Fragment) -> None:
        store_vector(window(c[row], word, VECTOR_WORDS, True), 0, vector)

    def write_strip(values: Fragment, first_row: Any, first_word: Any) -> None:
        if variant.activation is not None:
            values = map_each(ACTIVATIONS[variant.activation], values)
        for number, pair in enumerate(pack_pairs(values, variant.dtype)):
            held[number % 2 * 8 * PADDED_ROW_WORDS + number // 2 * VECTOR_WORDS] = pair
        sync_warp()
        steps = range(0, STRIP_ROWS, _ROWS_PER_STORE)
        vectors = [load_vector(staging, stored + step * PADDED_ROW_WORDS, VECTOR_WORDS) for step in steps]
        for step, vector in zip(steps, vectors, strict=True):
            row, word = first_row + own_row + step, first_word + own_word
            is_own = (row > work.first_written_row - 1) & (row < height) & (word < width)
            when(is_own, functools.partial(store, row, word, vector))
        sync_warp()

    for number, (row, column) in enumerate(origins):
        values = sums[number * STRIP_VALUES : (number + 1) * STRIP_VALUES]
        when((row < height) & (column // 2 < width), functools.partial(write_strip, values, row, column // 2))
