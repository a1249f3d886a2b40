"""Causal attention on `mma.sync`, with FlashAttention's running softmax (Dao et al., arXiv:2205.14135).

A block takes 64 rows of one head, and each of its warps 16 of them. Its rows may span several sequences,
which it takes in turn, so that no value of one can reach another.

A masked weight of 0 does not hide a value that is NaN or infinite. The rows before such a value run again
without it, on a rare branch.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from credit_numba.collectives.fold import fold_team
from credit_numba.collectives.reduce import sync_block
from credit_numba.intrinsics import dependent_launch, warp_matrix
from credit_numba.intrinsics.arithmetic import OPERATIONS, add, maximum, minimum, multiply, not_equal, where
from credit_numba.intrinsics.control import either, loop, repeat, when
from credit_numba.intrinsics.definition import macro
from credit_numba.intrinsics.device_function import inlined
from credit_numba.intrinsics.fragments import Fragment, map_each, pack_pairs, zeros
from credit_numba.intrinsics.indices import as_index, divide
from credit_numba.intrinsics.vector import load_vector, store_vector
from credit_numba.intrinsics.views import dynamic_shared, window
from credit_numba.kernel.backend import Source
from credit_numba.kernel.limits import WARP_SIZE
from credit_numba.matmul.kernel import warp_and_lane
from credit_numba.matmul.variant import STEP_WORDS, STRIP_ROWS, VECTOR_WORDS, WORD, Awaits
from credit_numba.sync import handle
from credit_numba.sync.handle import Handle, await_tiles
from credit_numba.sync.kernels import joining, stage_source

QUERIES, KEYS = 64, 64  # in a tile
THREADS = QUERIES // STRIP_ROWS * WARP_SIZE
SLICES = 3  # Q, K and V
_LANES_PER_ROW = 4
_ROW_MASK = 2**31 - 1  # it shows the compiler that a row is not negative, and fits one multiplication
_EXPONENT_BITS = {"float16": 0x7C00, "bfloat16": 0x7F80}
_NOTHING = np.float32(-np.inf)


class AttentionVariant(NamedTuple):
    dtype: np.dtype
    head_size: int
    awaits: Awaits
    has_dependent_launch: bool

    @property
    def pitch(self) -> int:
        """An odd number of vectors, so that 8 rows fall in different banks."""
        return self.head_size // 2 + VECTOR_WORDS

    @property
    def shared_words(self) -> int:
        return 2 * KEYS * self.pitch


class AttentionSizes(NamedTuple):
    rows: Any
    tokens: Any  # in a sequence
    width: Any  # of each of Q, K and V
    source_rows: Any  # in a tile of the stage that makes them
    source_columns: Any
    slices: Any  # to wait for: 1 if the three share their semaphores


def _by_row(pair: Fragment, count: int) -> Fragment:
    """A fragment with one value in the lane's upper row, and another in the row 8 below."""
    top, bottom = pair
    return (top, top, bottom, bottom) * (count // 4)


def _fold_rows(combine: Any, values: Fragment) -> tuple[Any, ...]:
    while len(values) > 4:
        half = len(values) // 2
        values = map_each(combine, values[:half], values[half:])
    return map_each(combine, values[::2], values[1::2])


def _across_row(combine: Any, pair: Fragment) -> Fragment:
    return fold_team(tuple(pair), lambda ours, theirs: map_each(combine, ours, theirs), _LANES_PER_ROW)


@inlined
def _in_any_thread(flag: bool) -> bool:
    return cuda.syncthreads_or(int(flag)) != 0


class _Head:
    """One thread's part in a block's head. Shared memory holds a tile of keys, and then their values."""

    def __init__(self, variant: AttentionVariant, sizes: AttentionSizes, qkv: Any, head: Any) -> None:
        self._variant, self._qkv, self._words = variant, qkv, variant.head_size // 2
        self.warp, self.lane = map(as_index, warp_and_lane())
        self.thread = self.warp * WARP_SIZE + self.lane
        self._starts = [part * (sizes.width // 2) + head * self._words for part in range(SLICES)]
        self._tiles = dynamic_shared(0, (variant.shared_words,), WORD, "keys and values")
        per_row = self._words // VECTOR_WORDS
        places = [divide(self.thread + step, per_row) for step in range(0, KEYS * per_row, THREADS)]
        self._copied = [(row, vector * VECTOR_WORDS) for row, vector in places]
        self._log2_scale = np.float32(math.log2(math.e) / math.sqrt(variant.head_size))

    def first_not_finite(self, first: Any, last: Any) -> Any:
        """The first of these rows with such a value, or the row after. Each warp finds it by itself."""
        exponent = _EXPONENT_BITS[self._variant.dtype.name]
        words = [minimum(self.lane + step, self._words - 1) for step in range(0, self._words, WARP_SIZE)]

        def look_at(row: Any, found: Any) -> Any:
            for word in words:
                pair = as_index(self._word_at(self._qkv, row, self._starts[2] + word)[0])
                for half in (pair, pair // 2**16):
                    found = where((half & exponent) > exponent - 1, minimum(found, row), found)
            return found

        return fold_team(loop(first, last + 1, 1, look_at, last + 1), minimum, WARP_SIZE)

    def attend(self, out: Any, top: Any, sequence_start: Any, first: Any, last: Any) -> Any:
        """For rows `first` to `last` of the tile at `top`. Returns whether a sum is not finite."""
        own = [top + self.warp * STRIP_ROWS + self.lane // _LANES_PER_ROW + down for down in (0, 8)]
        # The tile's other rows repeat the nearest of these, and are not written.
        rows = [maximum(first, minimum(row, last)) for row in own]
        word = self._starts[0] + (self.lane & (_LANES_PER_ROW - 1))
        steps = range(0, self._words, VECTOR_WORDS)
        queries = [self._word_at(self._qkv, row, word + step)[0] for step in steps for row in rows]

        def add_keys(key: Any, state: tuple[Any, Any]) -> tuple[Any, Any]:
            running, vectors = state
            self._share(vectors)
            vectors = when(key + KEYS < last + 1, lambda: self._fetch(key + KEYS, last), vectors)
            scores = self._scores(queries)
            scores = when(key + KEYS - 1 > first, lambda: self._masked(scores, key, rows), scores)
            running = self._absorb(scores, *running)
            sync_block()
            return running, vectors

        start = ((_NOTHING,) * 2, zeros(2), zeros(self._words)), self._fetch(sequence_start, last)
        (_, totals, sums), _ = loop(sequence_start, last + 1, KEYS, add_keys, start)
        scales = map_each(OPERATIONS["quick_reciprocal"], _across_row(add, totals))
        pairs = pack_pairs(map_each(multiply, sums, _by_row(scales, len(sums))), self._variant.dtype)

        def write(row: Any, values: Fragment) -> None:
            for step, value in zip(steps, values, strict=True):
                self._word_at(out, row, word + step)[0] = value

        for half, row in enumerate(own):
            when((row > first - 1) & (row < last + 1), functools.partial(write, row, pairs[half::2]))
        # Such a value spoils its column in every row, so the upper of a lane's rows is enough.
        total = functools.reduce(add, map_each(add, sums[::4], sums[1::4]))
        return _in_any_thread(not_equal(multiply(total, np.float32(0)), np.float32(0)))

    @staticmethod
    def _word_at(array: Any, row: Any, word: Any, count: int = 1) -> Any:
        return window(array[row & _ROW_MASK], word, count, True)

    def _fetch(self, key: Any, last: Any) -> tuple[Fragment, ...]:
        """Keys past the last query are masked. They repeat it, since later rows may not be ready."""
        places = [
            (minimum(key + row, last), start + word)
            for start in self._starts[1:]
            for row, word in self._copied
        ]
        return tuple(
            [load_vector(self._word_at(self._qkv, *place, VECTOR_WORDS), 0, VECTOR_WORDS) for place in places]
        )

    def _share(self, vectors: tuple[Fragment, ...]) -> None:
        places = [
            (before + row) * self._variant.pitch + word for before in (0, KEYS) for row, word in self._copied
        ]
        for place, vector in zip(places, vectors, strict=True):
            store_vector(self._tiles, place, vector)
        sync_block()

    def _multiply(self, sums: Fragment, lefts: Fragment, load_rights: Any) -> Fragment:
        """`load_rights(step, group)` gives the right operands for 16 of the result's columns."""
        results = [sums[at : at + 4] for at in range(0, len(sums), 4)]
        for step in range(len(lefts) // 4):
            for group in range(len(results) // 2):
                rights = load_rights(step, group)
                for at, right in enumerate((rights[:2], rights[2:]), 2 * group):
                    left = lefts[4 * step : 4 * step + 4]
                    results[at] = warp_matrix.multiply(results[at], left, right, self._variant.dtype)
        return tuple([value for result in results for value in result])

    def _scores(self, queries: Fragment) -> Fragment:
        lane, pitch = self.lane, self._variant.pitch
        start = (lane // 16 * 8 + (lane & 7)) * pitch + (lane // 8 & 1) * VECTOR_WORDS

        def load_keys(step: int, group: int) -> Fragment:
            return warp_matrix.load_matrices(self._tiles, start + (group * 16 * pitch + step * STEP_WORDS))

        return self._multiply(zeros(KEYS // 2), queries, load_keys)

    def _masked(self, scores: Fragment, key: Any, rows: list[Any]) -> Fragment:
        visible = [row - key - 2 * (self.lane & (_LANES_PER_ROW - 1)) for row in rows]
        return tuple(
            [
                where(visible[at // 2 % 2] < at // 4 * 8 + at % 2, _NOTHING, each)
                for at, each in enumerate(scores)
            ]
        )

    def _absorb(self, scores: Fragment, peaks: Fragment, totals: Fragment, sums: Fragment) -> tuple[Any, ...]:
        """The running softmax. A lane keeps its own part of each row's total."""

        def weight(score: Any, peak: Any) -> Any:
            return OPERATIONS["quick_exp2"](multiply(OPERATIONS["subtract"](score, peak), self._log2_scale))

        lane, pitch = self.lane, self._variant.pitch
        start = (KEYS + (lane & 15)) * pitch + lane // 16 * VECTOR_WORDS

        def load_values(step: int, group: int) -> Fragment:
            return warp_matrix.load_matrices(
                self._tiles, start + (step * 16 * pitch + group * STEP_WORDS), True
            )

        raised = map_each(maximum, peaks, _across_row(maximum, _fold_rows(maximum, scores)))
        decay, weights = (
            map_each(weight, peaks, raised),
            map_each(weight, scores, _by_row(raised, len(scores))),
        )
        totals = map_each(add, map_each(multiply, totals, decay), _fold_rows(add, weights))
        sums = map_each(multiply, sums, _by_row(decay, len(sums)))
        return raised, totals, self._multiply(sums, pack_pairs(weights, self._variant.dtype), load_values)


def _run_thread(variant: AttentionVariant, stage: Handle, sizes: AttentionSizes, qkv: Any, out: Any) -> None:
    joining(variant.has_dependent_launch, True)(stage[0])
    (row_tile, head), semaphore = map(as_index, handle.tile(stage)), handle.sole_semaphore(stage)
    work, top = _Head(variant, sizes, qkv, head), row_tile * QUERIES
    bottom = minimum(top + QUERIES, sizes.rows) - 1
    first_sequence = divide(top, sizes.tokens)[0]

    def await_slice(part: Any, _: None) -> None:
        rows = tuple([divide(row, sizes.source_rows)[0] for row in (first_sequence * sizes.tokens, bottom)])
        left = part * sizes.width + head * variant.head_size
        columns = tuple([divide(left + step, sizes.source_columns)[0] for step in (0, variant.head_size - 1)])
        await_tiles(stage, 0, rows, columns, (work.thread, THREADS), sync_block)

    def attend(rows: tuple[Any, Any]) -> tuple[Any, Any]:
        """Those of `rows` that lie in the first one's sequence. Returns whether any are left, and which."""
        first, start = rows[0] & _ROW_MASK, divide(rows[0], sizes.tokens)[0] * sizes.tokens & _ROW_MASK
        last = minimum(rows[1], start + sizes.tokens - 1) & _ROW_MASK
        is_spoilt = work.attend(out, top, start, first, last)
        spoiler = when(is_spoilt, lambda: work.first_not_finite(first + 1, last), last + 1)
        left = either(spoiler > last, lambda: (start + sizes.tokens, bottom), lambda: (first, spoiler - 1))
        return left[0] < bottom + 1, left

    if variant.awaits == "kernel":
        dependent_launch.wait_for_previous_kernel()
    elif variant.awaits == "tiles":
        loop(0, sizes.slices, 1, await_slice)
    repeat(attend, (top, bottom))
    handle.post_to(stage, semaphore)


@functools.cache
def attention_source(variant: AttentionVariant) -> Source:
    def attention(stage: Handle, sizes: Any, qkv: Any, out: Any) -> None:
        _run_thread(variant, stage, AttentionSizes(*map(as_index, sizes)), qkv, out)

    body, options = macro(attention, returns_nothing=True), {"launch_bounds": (THREADS, 1)}
    return stage_source(body, options, variant.has_dependent_launch, None)
