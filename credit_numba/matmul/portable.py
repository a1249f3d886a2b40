"""The main loop from sm_80 on: `mma.sync` on one k tile, while the next is on its way to registers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from credit_numba.collectives.reduce import sync_block
from credit_numba.intrinsics import warp_matrix
from credit_numba.intrinsics.arithmetic import minimum
from credit_numba.intrinsics.control import loop, when
from credit_numba.intrinsics.fragments import Fragment, zeros
from credit_numba.intrinsics.tensor_map import FILTER_REACH
from credit_numba.intrinsics.vector import load_vector, store_vector
from credit_numba.intrinsics.views import dynamic_shared, window
from credit_numba.kernel.limits import WARP_SIZE
from credit_numba.matmul import k_tiles
from credit_numba.matmul.awaiting import await_a
from credit_numba.matmul.variant import (
    K_TILE_WORDS,
    PADDED_ROW_WORDS,
    STEP_WORDS,
    STRIP_COLUMNS,
    STRIP_ROWS,
    VECTOR_WORDS,
    WORD,
    Variant,
    Work,
)

_VECTORS_PER_ROW = K_TILE_WORDS // VECTOR_WORDS


class WarpLoop:
    """Shared memory holds a k tile of `a`, then one of `w`. A warp's strips lie one above another.

    A gated `w` alternates between half a strip of the gate's rows and the same rows of the up product's.
    """

    def __init__(self, variant: Variant, shared_offset: int) -> None:
        self._variant, self._offset = variant, shared_offset
        self._warps_across = self._strips = variant.columns // STRIP_COLUMNS
        self._words = (variant.rows + variant.columns) * PADDED_ROW_WORDS
        self.warps = variant.writer_warps
        self._rows_per_sweep = self.warps * WARP_SIZE // _VECTORS_PER_ROW
        self.shared_end = shared_offset + self._words * WORD.itemsize

    def _corner(self, warp: Any, strip_columns: int) -> tuple[Any, Any]:
        row = warp // self._warps_across * (self._strips * STRIP_ROWS)
        return row, (warp & (self._warps_across - 1)) * strip_columns

    def strip_origins(self, warp: Any) -> list[tuple[Any, Any]]:
        row, column = self._corner(warp, self._variant.strip_columns)
        return [(row + strip * STRIP_ROWS, column) for strip in range(self._strips)]

    def accumulate(
        self, work: Work, a: Any, w: Any, join: Callable[[], None], prepare: Callable[[], None]
    ) -> Fragment:
        """A convolution's `a` has a row for each pixel. Every warp is a writer, and joins by `prepare`."""
        variant, sizes, sweep = self._variant, work.sizes, self._rows_per_sweep
        tiles = dynamic_shared(self._offset, (self._words,), WORD, "tiles")
        thread = work.warp * WARP_SIZE + work.lane
        own_row, own_word = thread // _VECTORS_PER_ROW, (thread & (_VECTORS_PER_ROW - 1)) * VECTOR_WORDS

        def own_rows(first: Any, count: int, height: Any) -> list[Any]:
            # Rows past the edge repeat the last one, and their results are never written.
            return [minimum(first + own_row + step, height - 1) for step in range(0, count, sweep)]

        a_rows, w_rows = (
            own_rows(work.top, variant.rows, sizes.m),
            own_rows(work.left, variant.result_columns, sizes.n),
        )
        per_strip = variant.strip_columns // sweep
        w_places = [
            (matrix, row)
            for first in range(0, len(w_rows), per_strip)
            for matrix in (w if variant.is_gated else (w,))
            for row in w_rows[first : first + per_strip]
        ]
        pixels = [k_tiles.pixel_of(sizes, row) if variant.is_convolution else None for row in a_rows]

        def fetch(array: Any, row: Any, word: Any, is_inside: Any) -> Fragment:
            def load() -> Fragment:
                return load_vector(window(array[row], word + own_word, VECTOR_WORDS, True), 0, VECTOR_WORDS)

            return when(is_inside, load, (np.uint32(0),) * VECTOR_WORDS)

        def fetch_a(row: Any, pixel: Any, place: k_tiles.KTile, is_inside: Any) -> Fragment:
            if pixel is not None:
                down, across = (offset - FILTER_REACH for offset in place.tap)
                y, x, row = pixel[1] + down, pixel[2] + across, row + down * sizes.width + across
                is_inside = is_inside & (y > -1) & (y < sizes.height) & (x > -1) & (x < sizes.width)
            return fetch(a, row, place.a_word, is_inside)

        def fetch_both(k_tile: Any, ready: Any) -> tuple[Any, Any]:
            place = k_tiles.locate(variant, sizes, k_tile)
            is_inside = place.a_word + own_word < sizes.channels // 2
            weights = [fetch(*each, place.w_word, is_inside) for each in w_places]
            if variant.awaits:
                team = thread, self.warps * WARP_SIZE
                ready = when(
                    k_tile > ready - 1, lambda: await_a(variant, work, k_tile, team, sync_block), ready
                )
            inputs = [fetch_a(*each, place, is_inside) for each in zip(a_rows, pixels, strict=True)]
            return (*inputs, *weights), ready

        def add_tile(k_tile: Any, state: tuple[Any, Any]) -> tuple[Any, Any]:
            sums, (vectors, ready) = state
            first = own_row * PADDED_ROW_WORDS + own_word
            for number, vector in enumerate(vectors):
                store_vector(tiles, first + number * sweep * PADDED_ROW_WORDS, vector)
            sync_block()
            fetched = when(
                k_tile + 1 < work.end_k_tile, lambda: fetch_both(k_tile + 1, ready), (vectors, ready)
            )
            sums = self._multiply(work, tiles, sums)
            sync_block()
            return sums, fetched

        prepare()
        start = zeros(variant.values_per_thread), fetch_both(work.first_k_tile, work.first_k_tile)
        return loop(work.first_k_tile, work.end_k_tile, 1, add_tile, start)[0]

    def _multiply(self, work: Work, tiles: Any, sums: Fragment) -> Fragment:
        variant, lane, (row, column) = self._variant, work.lane, self._corner(work.warp, STRIP_COLUMNS)
        # The four matrices of `a` go down and then along k. Those of `w` go along k first, for two products.
        a_start = (row + (lane & 15)) * PADDED_ROW_WORDS + lane // 16 * VECTOR_WORDS
        w_row = variant.rows + column + lane // 16 * 8 + (lane & 7)
        w_start = w_row * PADDED_ROW_WORDS + (lane // 8 & 1) * VECTOR_WORDS

        def load(start: Any, word: int, rows: int) -> list[Fragment]:
            offsets = [down * PADDED_ROW_WORDS + word for down in range(0, rows, STRIP_ROWS)]
            return [warp_matrix.load_matrices(tiles, start + offset) for offset in offsets]

        results = [sums[first : first + 4] for first in range(0, len(sums), 4)]
        for word in range(0, K_TILE_WORDS, STEP_WORDS):
            lefts = load(a_start, word, self._strips * STRIP_ROWS)
            rights = [half for both in load(w_start, word, STRIP_COLUMNS) for half in (both[:2], both[2:])]
            operands = [(left, right) for left in lefts for right in rights]
            results = [
                warp_matrix.multiply(result, left, right, variant.dtype)
                for result, (left, right) in zip(results, operands, strict=True)
            ]
        return tuple([value for result in results for value in result])
