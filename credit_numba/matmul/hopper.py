"""The main loop on sm_90a: two warps fill a ring of tiles with the copy engine, and warpgroups empty it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from credit_numba.collectives.reduce import sync_block
from credit_numba.intrinsics import fence, mbarrier, warpgroup
from credit_numba.intrinsics.arithmetic import minimum, where
from credit_numba.intrinsics.control import either, loop, repeat, when
from credit_numba.intrinsics.fragments import Fragment, zeros
from credit_numba.intrinsics.indices import divide
from credit_numba.intrinsics.tensor_map import (
    BOX_ROW_BYTES,
    SWIZZLE_ALIGNMENT,
    elect,
    load_box,
    load_pixels,
    prefetch_map,
    shared_address,
    stream_box,
)
from credit_numba.intrinsics.vector import store_vector
from credit_numba.intrinsics.views import dynamic_shared, window
from credit_numba.intrinsics.warpgroup import DESCRIPTOR_UNIT
from credit_numba.kernel.limits import WARP_SIZE
from credit_numba.matmul import k_tiles
from credit_numba.matmul.awaiting import await_a
from credit_numba.matmul.epilogue import sync_warp
from credit_numba.matmul.variant import (
    K_TILE_WORDS,
    STRIP_ROWS,
    STRIP_VALUES,
    VECTOR_WORDS,
    WORD,
    Variant,
    Work,
)

_GROUP_WARPS, _GROUP_ROWS = 4, 64
_LOADERS = 2
_STAGE_MASK = 15  # it shows the compiler that a stage's number is small
_STEP_BYTES = 32  # of each row, in one wgmma
BARRIER = np.dtype(np.uint64)


def _in_gated_strips(sums: Fragment) -> Fragment:
    half, step = len(sums) // 2, STRIP_VALUES // 2
    starts = [first for gate in range(0, half, step) for first in (gate, half + gate)]
    return tuple([value for first in starts for value in sums[first : first + step]])


class WarpgroupLoop:
    """Each stage of the ring holds a k tile of `a`, then one of `w`.

    A gated `w` has the gate's rows and then the up product's, so one `wgmma` computes both.
    """

    def __init__(self, variant: Variant, shared_offset: int) -> None:
        self._variant, self._offset = variant, shared_offset
        self._rows_of_a = 0 if variant.has_patches else variant.rows  # in a stage
        self._stage_bytes = (self._rows_of_a + variant.columns) * BOX_ROW_BYTES
        self._barrier_bytes = variant.stages * BARRIER.itemsize
        self.warps = variant.writer_warps + _LOADERS
        ring_bytes = variant.stages * self._stage_bytes
        self.barriers_end = shared_offset + 2 * self._barrier_bytes
        self.shared_end = self.barriers_end + SWIZZLE_ALIGNMENT + ring_bytes

    def strip_origins(self, warp: Any) -> list[tuple[Any, Any]]:
        columns = range(0, self._variant.result_columns, self._variant.strip_columns)
        return [(warp * STRIP_ROWS, column) for column in columns]

    def accumulate(
        self, work: Work, a: Any, w: Any, join: Callable[[], None], prepare: Callable[[], None]
    ) -> Fragment:
        """The last two warps `join`, load, and get zeros. The others `prepare`, which joins too."""
        variant = self._variant
        weights = w if variant.is_gated else (w,)
        full = dynamic_shared(self._offset, (variant.stages,), BARRIER, "full")
        empty = dynamic_shared(self._offset + self._barrier_bytes, (variant.stages,), BARRIER, "empty")
        barriers_end = shared_address(empty) + self._barrier_bytes
        start = self.barriers_end + (-barriers_end & (SWIZZLE_ALIGNMENT - 1))
        ring = dynamic_shared(start, (variant.stages * self._stage_bytes // WORD.itemsize,), WORD, "ring")

        def initialise() -> None:
            for operand in (*weights, a):
                prefetch_map(operand)
            for stage in range(variant.stages):
                mbarrier.init(full, stage, _LOADERS if self._rows_of_a else 1)
                mbarrier.init(empty, stage, variant.writer_warps)
            fence.mbarrier_init()

        def consume() -> Fragment:
            prepare()
            return self._consume(work, ring, full, empty)

        def load() -> Fragment:
            shared = ring, full, empty
            either(
                loader < 1,
                lambda: self._load_w(work, weights, shared, join),
                lambda: self._load_a(work, a, shared, join),
            )
            return zeros(variant.values_per_thread)

        loader = work.warp - variant.writer_warps
        when((loader > 0) & (work.lane < 1), initialise)
        self._open(work, ring, start + variant.stages * self._stage_bytes)
        sync_block()
        sums = either(loader < 0, consume, load)
        return _in_gated_strips(sums) if variant.is_gated else sums

    def _open(self, work: Work, ring: Any, end_of_ring: Any) -> None:
        """Every thread calls it before the block's first barrier."""
        if self._variant.loads_only_real_rows:
            when(work.sizes.m < self._variant.rows, lambda: self._clear_missing_rows(work, ring))

    def _clear_missing_rows(self, work: Work, ring: Any) -> None:
        first = work.sizes.m * K_TILE_WORDS + (work.warp * WARP_SIZE + work.lane) * VECTOR_WORDS

        def clear(word: Any, _: None) -> None:
            for stage in range(self._variant.stages):
                store_vector(
                    ring, word + stage * self._stage_bytes // WORD.itemsize, (np.uint32(0),) * VECTOR_WORDS
                )

        loop(first, self._variant.rows * K_TILE_WORDS, self.warps * WARP_SIZE * VECTOR_WORDS, clear)
        fence.proxy_async_shared()

    def _next(self, stage: Any, parity: Any) -> tuple[Any, Any]:
        stays = stage < self._variant.stages - 1
        return where(stays, stage + 1, 0) & _STAGE_MASK, where(stays, parity, 1 - parity) & 1

    def _fill(self, work: Work, shared: Any, part: tuple[int, Any], load: Any, first: Any, end: Any) -> None:
        """One lane copies k tiles into the `part` (first row, rows) of their stages, as those come free."""
        (ring, full, empty), (rows_before, rows) = shared, part

        def fill(k_tile: Any, place: tuple[Any, Any]) -> tuple[Any, Any]:
            stage, parity = place
            mbarrier.wait(empty, stage, parity, "block")
            mbarrier.arrive_expect(full, stage, rows * BOX_ROW_BYTES)
            start = stage * (self._stage_bytes // WORD.itemsize) + rows_before * K_TILE_WORDS
            load(
                window(ring, start, rows * K_TILE_WORDS),
                k_tiles.locate(self._variant, work.sizes, k_tile),
                stage,
            )
            return self._next(stage, parity)

        def fill_all() -> None:
            # The first lap waits for the phase before a new barrier's first, which counts as complete.
            lap, stage = divide(first - work.first_k_tile, self._variant.stages)
            loop(first, end, 1, fill, (stage & _STAGE_MASK, (lap + 1) & 1))

        when(elect() > 0, fill_all)

    def _fill_and_join(self, work: Work, fill: Callable[[Any, Any], None], join: Callable[[], None]) -> None:
        """The first stage of a pipeline joins by waiting for the reset, so it starts a lap of loads first."""
        middle = work.first_k_tile
        if not self._variant.awaits:
            middle = minimum(middle + self._variant.stages, work.end_k_tile)
            fill(work.first_k_tile, middle)
        join()
        fill(middle, work.end_k_tile)

    def _await_a(self, work: Work, k_tile: Any) -> Any:
        return await_a(self._variant, work, k_tile, (work.lane, WARP_SIZE), sync_warp)

    def _load_w(self, work: Work, weights: Any, shared: Any, join: Callable[[], None]) -> None:
        """Weights depend on no other stage, so they load while `a` is awaited."""
        variant = self._variant
        copy = stream_box if variant.streams_weights else load_box

        def load(box: Any, place: k_tiles.KTile, stage: Any) -> None:
            words = variant.result_columns * K_TILE_WORDS
            for number, w in enumerate(weights):
                copy(window(box, number * words, words), w, work.left, place.w_word, shared[1], stage)

        def fill(first: Any, end: Any) -> None:
            if not variant.loads_weights_first:
                self._await_a(work, first)
            self._fill(work, shared, (self._rows_of_a, variant.columns), load, first, end)

        self._fill_and_join(work, fill, join)

    def _load_a(self, work: Work, a: Any, shared: Any, join: Callable[[], None]) -> None:
        variant = self._variant
        rows = minimum(variant.rows, work.sizes.m) if variant.loads_only_real_rows else variant.rows
        pixel = k_tiles.pixel_of(work.sizes, work.top) if variant.is_convolution else None

        def load(box: Any, place: k_tiles.KTile, stage: Any) -> None:
            if variant.is_convolution:
                load_pixels(box, a, pixel, place.tap, place.a_word, shared[1], stage)
            else:
                load_box(box, a, work.top, place.a_word, shared[1], stage)

        def fill(first: Any, end: Any) -> None:
            def fill_what_is_ready(k_tile: Any) -> tuple[Any, Any]:
                following = minimum(self._await_a(work, k_tile), end)
                self._fill(work, shared, (0, rows), load, k_tile, following)
                return following < end, following

            repeat(fill_what_is_ready, first)

        self._fill_and_join(work, fill, join)

    def _free(self, work: Work, empty: Any, stage: Any, was_used: Any) -> None:
        sync_warp()
        when((work.lane < 1) & was_used, lambda: mbarrier.arrive(empty, stage & _STAGE_MASK))

    def _consume(self, work: Work, ring: Any, full: Any, empty: Any) -> Fragment:
        variant = self._variant
        row_units, first_stage = BOX_ROW_BYTES // DESCRIPTOR_UNIT, warpgroup.describe(ring)
        a = first_stage + work.warp // _GROUP_WARPS * (_GROUP_ROWS * row_units)
        w = first_stage + variant.rows * row_units

        def add_tile(k_tile: Any, state: tuple[Any, ...]) -> tuple[Any, ...]:
            sums, previous, (stage, parity) = state
            mbarrier.wait(full, stage, parity, "block")
            sums = warpgroup.fence(sums)
            for step in range(0, row_units, _STEP_BYTES // DESCRIPTOR_UNIT):
                offset = stage * (self._stage_bytes // DESCRIPTOR_UNIT) + step
                sums = warpgroup.multiply(sums, a + offset, w + offset, variant.dtype)
            warpgroup.commit()
            # This tile's products keep the tensor cores busy while the previous tile's stage is freed.
            sums = warpgroup.wait(sums, 1)
            self._free(work, empty, previous, k_tile > work.first_k_tile)
            return sums, stage, self._next(stage, parity)

        start = zeros(variant.values_per_thread), 0, (0, 0)
        return warpgroup.wait(loop(work.first_k_tile, work.end_k_tile, 1, add_tile, start)[0], 0)
