"""From accumulators to the result: `activation(sums * scale + bias + residual) * up`, rounded once.

Strips pass through shared memory in both directions, so that global loads and stores take whole lines.
"""

import functools
from collections.abc import Callable
from typing import Any

from numba import cuda

from credit_numba.intrinsics import warp_matrix
from credit_numba.intrinsics.arithmetic import add, minimum, multiply
from credit_numba.intrinsics.control import when
from credit_numba.intrinsics.device_function import inlined
from credit_numba.intrinsics.fragments import Fragment, map_each, pack_pairs, unpack_pairs
from credit_numba.intrinsics.vector import load_vector, store_vector
from credit_numba.intrinsics.views import dynamic_shared, window
from credit_numba.kernel.limits import ALL_LANES, WARP_SIZE
from credit_numba.matmul.activations import ACTIVATIONS
from credit_numba.matmul.columns import ColumnTable, table_bytes
from credit_numba.matmul.variant import (
    PADDED_ROW_WORDS,
    STEP_WORDS,
    STRIP_ROWS,
    STRIP_VALUES,
    VECTOR_WORDS,
    WORD,
    Variant,
    Work,
)

_STRIP_WORDS = STRIP_ROWS * PADDED_ROW_WORDS


@inlined
def sync_warp() -> None:
    cuda.syncwarp(ALL_LANES)


def _staging_bytes(variant: Variant) -> int:
    """Each warp has its own part, and so waits for no other."""
    return variant.writer_warps * _STRIP_WORDS * WORD.itemsize


def epilogue_bytes(variant: Variant) -> int:
    """At the start of shared memory."""
    return _staging_bytes(variant) + table_bytes(variant)


class _Staging:
    """A warp's strip in shared memory. Its lanes see it as accumulators, or as vectors along its rows."""

    def __init__(self, variant: Variant, work: Work) -> None:
        self._work, self._dtype, lane = work, variant.dtype, work.lane
        self._words = dynamic_shared(0, (variant.writer_warps * _STRIP_WORDS,), WORD, "staging")
        first_held = work.warp * _STRIP_WORDS + lane // 4 * PADDED_ROW_WORDS + (lane & 3)
        self._held = window(self._words, first_held, 9 * PADDED_ROW_WORDS)  # two rows, 8 apart
        self._row_words = variant.strip_columns // 2
        lanes = self._row_words // VECTOR_WORDS
        self.own_row, self.own_word = lane // lanes, (lane & (lanes - 1)) * VECTOR_WORDS
        self._own = work.warp * _STRIP_WORDS + self.own_row * PADDED_ROW_WORDS + self.own_word
        self.steps = range(0, STRIP_ROWS, WARP_SIZE // lanes)  # from `own_row` to each of a lane's vectors

    def put_values(self, values: Fragment) -> None:
        for number, pair in enumerate(pack_pairs(values, self._dtype)):
            self._held[number % 2 * 8 * PADDED_ROW_WORDS + number // 2 * VECTOR_WORDS] = pair

    def values(self) -> Fragment:
        warp, lane = self._work.warp, self._work.lane
        start = warp * _STRIP_WORDS + (lane & 15) * PADDED_ROW_WORDS + lane // 16 * VECTOR_WORDS
        offsets = range(0, self._row_words, STEP_WORDS)
        pairs = [pair for each in offsets for pair in warp_matrix.load_matrices(self._words, start + each)]
        return unpack_pairs(pairs, self._dtype)

    def put_vectors(self, vectors: list[Fragment]) -> None:
        for step, vector in zip(self.steps, vectors, strict=True):
            store_vector(self._words, self._own + step * PADDED_ROW_WORDS, vector)

    def vectors(self) -> list[Fragment]:
        places = [self._own + step * PADDED_ROW_WORDS for step in self.steps]
        return [load_vector(self._words, place, VECTOR_WORDS) for place in places]


class Writer:
    """One thread's part. `addends` are the residual, if there is one, and then `ColumnTable`'s vectors."""

    def __init__(self, variant: Variant, work: Work, addends: Any) -> None:
        self._variant, self._work = variant, work
        self._residual: Any = addends[0] if variant.has_residual else None
        vectors = addends[1:] if variant.has_residual else addends
        self._table = ColumnTable(variant, work, _staging_bytes(variant), vectors) if vectors else None

    def preload(self, first_origin: tuple[Any, Any], meanwhile: Callable[[], None]) -> None:
        """Brings the biases and the first strip of the residual on chip, while the first tiles load.

        No stage writes either, so they need no wait.
        """
        stores = [self._table.start_loading()] if self._table else []
        if self._variant.has_residual:
            staging = _Staging(self._variant, self._work)
            row, column = self._work.top + first_origin[0], self._work.left + first_origin[1]
            stores.append(functools.partial(staging.put_vectors, self._fetch(staging, row, column)))
        meanwhile()
        for store in stores:
            store()

    def _fetch(self, staging: _Staging, first_row: Any, first_column: Any) -> list[Fragment]:
        """A strip of the residual. What lies past an edge repeats the last vector, and is never written."""
        sizes = self._work.sizes
        word = minimum(first_column // 2 + staging.own_word, sizes.n // 2 - VECTOR_WORDS)
        rows = [minimum(first_row + staging.own_row + step, sizes.m - 1) for step in staging.steps]
        places = [window(self._residual[row], word, VECTOR_WORDS, True) for row in rows]
        return [load_vector(place, 0, VECTOR_WORDS) for place in places]

    def _strips_with_room(self, written: int, strips: int) -> int:
        """How many of the residual's strips may have been fetched, with no register spilt."""
        first_with_room = 0 if strips <= 2 else 2 if self._variant.is_split else 1
        return strips if written >= first_with_room else written + 1

    def _finished(self, staging: _Staging, sums: Fragment, column: Any) -> Fragment:
        variant, count = self._variant, self._variant.strip_columns // 2
        values, ups = sums[:count], sums[count:]
        if self._table:
            values = self._table.applied(values, column - self._work.left)
        if variant.has_residual:
            sync_warp()
            values = map_each(add, values, staging.values())
            sync_warp()
        if variant.activation is not None:
            values = map_each(ACTIVATIONS[variant.activation], values)
        return map_each(multiply, values, ups) if variant.is_gated else values

    def write(self, sums: Fragment, origins: list[Any], c: Any) -> None:
        """`origins` has each strip's row and column in the result."""
        work, height, width = self._work, self._work.sizes.m, self._work.sizes.n // 2
        staging = _Staging(self._variant, work)

        def store(row: Any, word: Any, vector: Fragment) -> None:
            store_vector(window(c[row], word, VECTOR_WORDS, True), 0, vector)

        def write_strip(values: Fragment, first_row: Any, first_column: Any, first_word: Any) -> None:
            staging.put_values(self._finished(staging, values, first_column))
            sync_warp()
            for step, vector in zip(staging.steps, staging.vectors(), strict=True):
                row, word = first_row + staging.own_row + step, first_word + staging.own_word
                is_own = (row > work.first_written_row - 1) & (row < height) & (word < width)
                if self._variant.loads_only_real_rows:
                    is_own &= 2 * word > work.first_written_column - 1
                when(is_own, functools.partial(store, row, word, vector))
            sync_warp()

        fetched: list[list[Fragment]] = [[]]  # the first strip is already in `staging`
        for number, (row, column) in enumerate(origins):
            if self._variant.has_residual:
                due = origins[len(fetched) : self._strips_with_room(number, len(origins))]
                fetched += [self._fetch(staging, *origin) for origin in due]
                if number:
                    staging.put_vectors(fetched[number])
            values = sums[number * STRIP_VALUES : (number + 1) * STRIP_VALUES]
            is_inside = (row < height) & (column // 2 < width)
            when(is_inside, functools.partial(write_strip, values, row, column, column // 2))
