"""The main loop from sm_80 on: `mma.sync` on one k tile, while the next is on its way to registers."""

from typing import Any

import numpy as np

from credit_numba.collectives.reduce import sync_block
from credit_numba.intrinsics import warp_matrix
from credit_numba.intrinsics.arithmetic import minimum
from credit_numba.intrinsics.control import loop, when
from credit_numba.intrinsics.fragments import Fragment, zeros
from credit_numba.intrinsics.vector import load_vector, store_vector
from credit_numba.intrinsics.views import dynamic_shared, window
from credit_numba.kernel.limits import WARP_SIZE
from credit_numba.matmul.variant import (
    K_TILE_WORDS,
    PADDED_ROW_WORDS,
    STRIP_COLUMNS,
    STRIP_ROWS,
    VECTOR_WORDS,
    WORD,
    Variant,
    Work,
)

_STEP_WORDS = 8  # of each row, in one mma.sync
_VECTORS_PER_ROW = K_TILE_WORDS // VECTOR_WORDS


class WarpLoop:
    """Shared memory holds a k tile of `a`, then one of `w`. A warp's strips lie one above another."""

    def __init__(self, variant: Variant, shared_offset: int) -> None:
        self._variant, self._offset = variant, shared_offset
        self._warps_across = self._strips = variant.columns // STRIP_COLUMNS
        self._words = (variant.rows + variant.columns) * PADDED_ROW_WORDS
        self.warps = variant.writer_warps
        self._rows_per_sweep = self.warps * WARP_SIZE // _VECTORS_PER_ROW
        self.shared_end = shared_offset + self._words * WORD.itemsize

    def strip_origins(self, warp: Any) -> list[tuple[Any, Any]]:
        row = warp // self._warps_across * (self._strips * STRIP_ROWS)
        column = (warp & (self._warps_across - 1)) * STRIP_COLUMNS
        return [(row + strip * STRIP_ROWS, column) for strip in range(self._strips)]

    def accumulate(self, work: Work, a: Any, w: Any) -> Fragment:
        """`a` and `w` are each an array and its shape."""
        variant, sweep = self._variant, self._rows_per_sweep
        tiles = dynamic_shared(self._offset, (self._words,), WORD, "tiles")
        thread = work.warp * WARP_SIZE + work.lane
        own_row, own_word = thread // _VECTORS_PER_ROW, (thread & (_VECTORS_PER_ROW - 1)) * VECTOR_WORDS

        def fetch(source: Any, tile: Any, rows: int, k_tile: Any) -> tuple[Fragment, ...]:
            (array, (height, width)), word = source, k_tile * K_TILE_WORDS + own_word

            def load(step: int) -> Fragment:
                # Rows past the edge repeat the last one, and their results are never written.
                row = array[minimum(tile * rows + own_row + step, height - 1)]
                return load_vector(window(row, word, VECTOR_WORDS, True), 0, VECTOR_WORDS)

            padding = ((np.uint32(0),) * VECTOR_WORDS,) * (rows // sweep)
            return when(word < width, lambda: tuple(map(load, range(0, rows, sweep))), padding)

        def wait_for_a(hook: Any, k_tile: Any) -> None:
            when(thread < 1, lambda: hook(work.context, work.row_tile, k_tile))
            sync_block()

        def fetch_both(k_tile: Any) -> tuple[Fragment, ...]:
            weights = fetch(w, work.column_tile, variant.columns, k_tile)
            if (hook := variant.hooks.before_reading_a) is not None:
                when(variant.hooks.waits_at(k_tile, work.first_k_tile), lambda: wait_for_a(hook, k_tile))
            return fetch(a, work.row_tile, variant.rows, k_tile) + weights

        def add_tile(k_tile: Any, state: tuple[Any, Any]) -> tuple[Any, Any]:
            sums, vectors = state
            first = own_row * PADDED_ROW_WORDS + own_word
            for number, vector in enumerate(vectors):
                store_vector(tiles, first + number * sweep * PADDED_ROW_WORDS, vector)
            sync_block()
            vectors = when(k_tile + 1 < work.end_k_tile, lambda: fetch_both(k_tile + 1), vectors)
            sums = self._multiply(work, tiles, sums)
            sync_block()
            return sums, vectors

        start = zeros(variant.values_per_thread), fetch_both(work.first_k_tile)
        return loop(work.first_k_tile, work.end_k_tile, 1, add_tile, start)[0]

    def _multiply(self, work: Work, tiles: Any, sums: Fragment) -> Fragment:
        variant, lane, (row, column) = self._variant, work.lane, self.strip_origins(work.warp)[0]
        # The four matrices of `a` go down and then along k. Those of `w` go along k first, for two products.
        a_start = (row + (lane & 15)) * PADDED_ROW_WORDS + lane // 16 * VECTOR_WORDS
        w_row = variant.rows + column + lane // 16 * 8 + (lane & 7)
        w_start = w_row * PADDED_ROW_WORDS + (lane // 8 & 1) * VECTOR_WORDS

        def load(start: Any, word: int, rows: int) -> list[Fragment]:
            offsets = [down * PADDED_ROW_WORDS + word for down in range(0, rows, STRIP_ROWS)]
            return [warp_matrix.load_matrices(tiles, start + offset) for offset in offsets]

        results = [sums[first : first + 4] for first in range(0, len(sums), 4)]
        for word in range(0, K_TILE_WORDS, _STEP_WORDS):
            lefts = load(a_start, word, self._strips * STRIP_ROWS)
            rights = [half for both in load(w_start, word, STRIP_COLUMNS) for half in (both[:2], both[2:])]
            operands = [(left, right) for left in lefts for right in rights]
            results = [
                warp_matrix.multiply(result, left, right, variant.dtype)
                for result, (left, right) in zip(results, operands, strict=True)
            ]
        return tuple([value for result in results for value in result])
