"""The main loop on sm_90a: one thread fills a ring of tiles with the copy engine, and warpgroups empty it."""

from typing import Any

import numpy as np

from credit_numba.collectives.reduce import sync_block
from credit_numba.intrinsics import fence, mbarrier, warpgroup
from credit_numba.intrinsics.arithmetic import minimum, where
from credit_numba.intrinsics.control import loop, when
from credit_numba.intrinsics.fragments import Fragment, zeros
from credit_numba.intrinsics.tensor_map import (
    BOX_ROW_BYTES,
    SWIZZLE_ALIGNMENT,
    load_box,
    proxy_fence_global,
    shared_address,
)
from credit_numba.intrinsics.views import dynamic_shared, window
from credit_numba.intrinsics.warpgroup import DESCRIPTOR_UNIT
from credit_numba.matmul.epilogue import sync_warp
from credit_numba.matmul.variant import K_TILE_WORDS, STRIP_COLUMNS, STRIP_ROWS, WORD, Variant, Work

_GROUP_WARPS, _GROUP_ROWS = 4, 64
_STEP_BYTES = 32  # of each row, in one wgmma
_BARRIER = np.dtype(np.uint64)


class WarpgroupLoop:
    """Each stage of the ring holds a k tile of `a`, then one of `w`."""

    def __init__(self, variant: Variant, shared_offset: int) -> None:
        self._variant, self._offset = variant, shared_offset
        self._stage_bytes = (variant.rows + variant.columns) * BOX_ROW_BYTES
        self._barrier_bytes = variant.stages * _BARRIER.itemsize
        self.warps = variant.writer_warps + 1
        ring_bytes = variant.stages * self._stage_bytes
        self.shared_end = shared_offset + 2 * self._barrier_bytes + SWIZZLE_ALIGNMENT + ring_bytes

    def strip_origins(self, warp: Any) -> list[tuple[Any, Any]]:
        return [(warp * STRIP_ROWS, column) for column in range(0, self._variant.columns, STRIP_COLUMNS)]

    def accumulate(self, work: Work, a: Any, w: Any) -> Fragment:
        """The last warp loads, and gets zeros."""
        variant = self._variant
        full = dynamic_shared(self._offset, (variant.stages,), _BARRIER, "full")
        empty = dynamic_shared(self._offset + self._barrier_bytes, (variant.stages,), _BARRIER, "empty")
        barriers_end = shared_address(empty) + self._barrier_bytes
        start = self._offset + 2 * self._barrier_bytes + (-barriers_end & (SWIZZLE_ALIGNMENT - 1))
        ring = dynamic_shared(start, (variant.stages * self._stage_bytes // WORD.itemsize,), WORD, "ring")

        def initialise() -> None:
            for stage in range(variant.stages):
                mbarrier.init(full, stage, 1)
                mbarrier.init(empty, stage, variant.writer_warps)
            fence.mbarrier_init()

        is_loader = (work.warp > variant.writer_warps - 1) & (work.lane < 1)
        when(is_loader, initialise)
        sync_block()
        when(is_loader, lambda: self._produce(work, a, w, ring, full, empty))
        return when(
            work.warp < variant.writer_warps,
            lambda: self._consume(work, ring, full, empty),
            zeros(variant.values_per_thread),
        )

    def _next(self, stage: Any, parity: Any) -> tuple[Any, Any]:
        stays = stage < self._variant.stages - 1
        return where(stays, stage + 1, 0), where(stays, parity, 1 - parity)

    def _produce(self, work: Work, a: Any, w: Any, ring: Any, full: Any, empty: Any) -> None:
        variant = self._variant

        def load(source: Any, tile: Any, rows: int, rows_before: int, k_tile: Any, stage: Any) -> None:
            start = stage * (self._stage_bytes // WORD.itemsize) + rows_before * K_TILE_WORDS
            box = window(ring, start, rows * K_TILE_WORDS)
            load_box(box, source, tile * rows, k_tile * K_TILE_WORDS, full, stage)

        def load_weights(k_tile: Any, stage: Any) -> None:
            mbarrier.arrive_expect(full, stage, self._stage_bytes)
            load(w, work.column_tile, variant.columns, variant.rows, k_tile, stage)

        def wait_for_a(hook: Any, k_tile: Any) -> None:
            hook(work.context, work.row_tile, k_tile)
            proxy_fence_global()

        def fill(k_tile: Any, place: tuple[Any, Any]) -> tuple[Any, Any]:
            stage, parity = place

            def reuse_stage() -> None:
                mbarrier.wait(empty, stage, 1 - parity, "block")
                load_weights(k_tile, stage)

            when(k_tile > first_lap_end - 1, reuse_stage)
            if hook is not None:
                when(variant.hooks.waits_at(k_tile, first), lambda: wait_for_a(hook, k_tile))
            load(a, work.row_tile, variant.rows, 0, k_tile, stage)
            return self._next(stage, parity)

        # Weights depend on no other kernel, so a whole lap of them loads before any wait for `a`.
        first, hook = work.first_k_tile, variant.hooks.before_reading_a
        first_lap_end = minimum(first + variant.stages, work.end_k_tile)
        loop(first, first_lap_end, 1, lambda k_tile, _: load_weights(k_tile, k_tile - first))
        loop(first, work.end_k_tile, 1, fill, (0, 0))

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
            sync_warp()
            when((work.lane < 1) & (k_tile > work.first_k_tile), lambda: mbarrier.arrive(empty, previous))
            return sums, stage, self._next(stage, parity)

        start = zeros(variant.values_per_thread), 0, (0, 0)
        return warpgroup.wait(loop(work.first_k_tile, work.end_k_tile, 1, add_tile, start)[0], 0)
