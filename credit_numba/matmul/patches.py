"""A convolution's main loop that loads each input pixel once, and not once for each of its nine taps.

A patch is 64 channels of the pixels that a tile's filters reach, as three bands. In a narrow image they
adjoin, and are one run of pixels. In a wide one they are a line apart. For each tap, the warps gather their
pixels' rows from it into registers, with a row of zeros for those outside the image.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from credit_numba.intrinsics import fence, mbarrier, warp_matrix, warpgroup
from credit_numba.intrinsics.arithmetic import maximum, minimum, where
from credit_numba.intrinsics.control import loop, short_loop, when
from credit_numba.intrinsics.fragments import Fragment, zeros
from credit_numba.intrinsics.indices import divide, short
from credit_numba.intrinsics.tensor_map import BOX_ROW_BYTES, FILTER_REACH, SWIZZLE_ALIGNMENT, elect, load_box
from credit_numba.intrinsics.views import dynamic_shared, window
from credit_numba.intrinsics.warpgroup import DESCRIPTOR_UNIT
from credit_numba.matmul import k_tiles
from credit_numba.matmul.epilogue import sync_warp
from credit_numba.matmul.hopper import BARRIER, WarpgroupLoop
from credit_numba.matmul.variant import (
    FILTER_SIDE,
    K_TILE_WORDS,
    STEP_WORDS,
    STRIP_ROWS,
    VECTOR_WORDS,
    WORD,
    Tiling,
    Variant,
    Work,
)

MOST_PATCHES = 2  # one loads while the other is used
_SWIZZLED_ROWS = SWIZZLE_ALIGNMENT // BOX_ROW_BYTES
_STEPS, _STEP_UNITS = K_TILE_WORDS // STEP_WORDS, STEP_WORDS * WORD.itemsize // DESCRIPTOR_UNIT


def band_rows(tile_rows: int, image_width: int) -> int:
    reached = tile_rows + 2 * FILTER_REACH * (image_width + 1)
    return min(tile_rows + _SWIZZLED_ROWS, -(-reached // (FILTER_SIDE * _SWIZZLED_ROWS)) * _SWIZZLED_ROWS)


def patch_bytes(tiling: Tiling) -> int:
    """What follows the ring: the row of zeros and the barriers, and then the patches."""
    return (
        bool(tiling.patches) * SWIZZLE_ALIGNMENT + tiling.patches * FILTER_SIDE * tiling.band * BOX_ROW_BYTES
    )


def _pace(variant: Variant) -> tuple[int, int]:
    """The steps in a group of products, and how many groups ahead their pixels are gathered.

    A lone warpgroup would leave the tensor cores idle while it gathers. The largest tiles have few registers.
    """
    if variant.rows == 192 and variant.columns == 64:
        return 1, 0
    return 2, int(variant.rows < 192)


class PatchLoop(WarpgroupLoop):
    """The ring holds only filters. A block's k tiles are whole sets of taps."""

    def _open(self, work: Work, ring: Any, end_of_ring: Any) -> None:
        def barriers(number: int, name: str) -> Any:
            offset = end_of_ring + BOX_ROW_BYTES + number * MOST_PATCHES * BARRIER.itemsize
            return dynamic_shared(offset, (MOST_PATCHES,), BARRIER, name)

        def initialise() -> None:
            for slot in range(MOST_PATCHES):
                mbarrier.init(self._loaded, slot, 1)
                mbarrier.init(self._used, slot, self._variant.writer_warps)
            fence.mbarrier_init()

        def clear() -> None:
            self._rows[work.lane] = np.uint32(0)

        self._patch_rows = FILTER_SIDE * work.sizes.band
        rows = _SWIZZLED_ROWS + minimum(MOST_PATCHES, self._count(work)) * self._patch_rows
        self._rows = dynamic_shared(end_of_ring, (rows * K_TILE_WORDS,), WORD, "patches")
        self._loaded, self._used = barriers(0, "loaded"), barriers(1, "used")
        when(work.warp < 1, clear)
        when((work.warp < 1) & (work.lane < 1), initialise)

    def _count(self, work: Work) -> Any:
        """Of the block's patches."""
        return divide(work.end_k_tile - work.first_k_tile, self._variant.taps)[0]

    def _first_row(self, number: Any) -> Any:
        return _SWIZZLED_ROWS + (number & 1) * self._patch_rows

    def _load_a(self, work: Work, a: Any, shared: Any, join: Callable[[], None]) -> None:
        variant, band, width = self._variant, work.sizes.band, work.sizes.width
        first_word = k_tiles.locate(variant, work.sizes, work.first_k_tile).a_word

        def load(number: Any, _: None) -> None:
            slot = number & 1
            mbarrier.wait(self._used, slot, (number // 2 + 1) & 1, "block")
            mbarrier.arrive_expect(self._loaded, slot, self._patch_rows * BOX_ROW_BYTES)
            for line in range(FILTER_SIDE):
                start = (self._first_row(number) + line * band) * K_TILE_WORDS
                row = work.top - FILTER_REACH * (width + 1) + line * maximum(band, width)
                box = window(self._rows, start, band * K_TILE_WORDS)
                load_box(box, a, row, first_word + number * K_TILE_WORDS, self._loaded, slot)

        def fill(first: Any, end: Any) -> None:
            when(elect() > 0, lambda: loop(first, end, 1, load))

        before_joining = 0 if variant.awaits else 1
        if before_joining:
            fill(0, before_joining)
        join()
        self._await_a(work, work.first_k_tile)
        fill(before_joining, self._count(work))

    def _gatherer(self, work: Work) -> Callable[[Any, int], Any]:
        """A function of a patch's first row and a tap. It gives the word at which this lane's row starts."""
        sizes, own = work.sizes, work.warp * STRIP_ROWS + (work.lane & 15)
        _, y, x = k_tiles.pixel_of(sizes, work.top + own)
        lines = y > 0, True, y < sizes.height - 1
        columns = x > 0, True, x < sizes.width - 1

        def start_of(first_row: Any, tap: int) -> Any:
            line, column = divmod(tap, FILTER_SIDE)
            row = short(first_row + own + line * minimum(sizes.band, sizes.width) + column)
            # The zeros are read at the swizzled place too, where no other lane's bank is.
            chunk = (work.lane // 16 ^ row & _SWIZZLED_ROWS - 1) * VECTOR_WORDS
            is_inside = lines[line] & columns[column]
            return short(
                (row if is_inside is True else where(is_inside, row, row * 0)) * K_TILE_WORDS + chunk
            )

        return start_of

    def _consume(self, work: Work, ring: Any, full: Any, empty: Any) -> Fragment:
        variant, count, start_of = self._variant, self._count(work), self._gatherer(work)
        filters = warpgroup.describe(ring)
        together, ahead = _pace(variant)
        groups = [(tap, step) for tap in range(variant.taps) for step in range(0, _STEPS, together)]

        def gather(number: Any, tap: int, first: int) -> list[Fragment]:
            start, steps = start_of(self._first_row(number), tap), range(first, first + together)
            return [warp_matrix.load_matrices(self._rows, short(start ^ each * STEP_WORDS)) for each in steps]

        def add_group(sums: Fragment, pixels: list[Fragment], stage: Any, first: int) -> Fragment:
            sums, start = warpgroup.fence(sums), filters + stage * (self._stage_bytes // DESCRIPTOR_UNIT)
            for step, held in enumerate(pixels, first):
                sums = warpgroup.multiply_held(sums, held, start + step * _STEP_UNITS, variant.dtype)
            warpgroup.commit()
            return warpgroup.wait(sums, 1)

        def free_patch(number: Any) -> None:
            fence.proxy_async_shared()
            sync_warp()
            when(work.lane < 1, lambda: mbarrier.arrive(self._used, number & 1))

        def add_patch(number: Any, state: tuple[Any, ...]) -> tuple[Any, ...]:
            sums, previous, (stage, parity) = state
            mbarrier.wait(self._loaded, number & 1, number // 2 & 1, "block")
            gathered = [gather(number, *group) for group in groups[:ahead]]
            for at, (tap, first) in enumerate(groups):
                gathered += [gather(number, *group) for group in groups[at + ahead : at + ahead + 1]]
                if not first:
                    mbarrier.wait(full, stage, parity, "block")
                sums = add_group(sums, gathered[at], stage, first)
                if not first:
                    self._free(work, empty, previous, True if tap else number > 0)
                if first + together == _STEPS:
                    previous, (stage, parity) = stage, self._next(stage, parity)
            when(number + MOST_PATCHES < count, lambda: free_patch(number))
            return sums, previous, (stage, parity)

        start = zeros(variant.values_per_thread), 0, (0, 0)
        return warpgroup.wait(short_loop(0, count, 1, add_patch, start)[0], 0)
