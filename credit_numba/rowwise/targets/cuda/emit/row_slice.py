"""One block's slice of a row: loading it, keeping it on chip, and sweeping along it.

This is macro code: it runs once at compile time on the GPU, and once per thread in the simulator.
A row is a body of whole vectors, split between the blocks, and up to a warp's worth of edge elements before
and after it, which block 0 takes. Thread t always takes vectors t, t + threads, ... of its block's slice,
so it may read what it staged without a barrier.
When a block holds several rows, each row's team of threads plays the part of the block.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from credit_numba.collectives.staging import share_of
from credit_numba.intrinsics import mbarrier
from credit_numba.intrinsics.arithmetic import minimum, where
from credit_numba.intrinsics.asynchronous import bulk_load, prefetch
from credit_numba.intrinsics.control import loop, when
from credit_numba.intrinsics.convert import FLOAT64, INT64, cast
from credit_numba.intrinsics.indices import short
from credit_numba.intrinsics.machine import Array
from credit_numba.intrinsics.vector import load_vector, store_vector
from credit_numba.intrinsics.views import address, window
from credit_numba.rowwise.frontend.arguments import Role
from credit_numba.rowwise.staging.program import Sizes
from credit_numba.rowwise.targets.cuda.schedule.addressing import BODY_ALIGNMENT, Access
from credit_numba.rowwise.targets.cuda.schedule.geometry import Extent
from credit_numba.rowwise.targets.cuda.schedule.memory import EDGE_ROOM
from credit_numba.rowwise.targets.cuda.schedule.variant import Variant, granule_of

# A thread loads this many elements before it uses any, to hide the latency.
_BATCH_ELEMENTS = 16
# With more passes, few of them wait for memory, and batches would only make the kernel slow to compile.
_MOST_BATCHED_PASSES = 12
# A long sweep is summed in runs of this many batches, so that rounding errors do not pile up.
_RUN_BATCHES = 64
_MOST_UNBRANCHED = 32  # elements of a thread, each of which may then take a register more


class Piece(NamedTuple):
    """Neighbouring elements of a row: a vector, or one edge element."""

    column: Any
    length: int
    inputs: dict[int, tuple[Any, ...]]
    step: int | None = None  # which of the thread's vectors it is, in an unrolled sweep
    is_real: Any = None  # in a sweep that a warp makes together: false if the thread has no such piece


# Takes pieces and the state so far, and returns the new state.
Visit = Callable[[Sequence[Piece], Any], Any]


class RowSlice:
    def __init__(
        self,
        variant: Variant,
        rows: dict[int, Array],
        extent: Extent,
        sizes: Sizes,
        share: tuple[Any, Any],
        thread: Any,
        exists: Any = None,
    ) -> None:
        """`rows` has this row of each operand in the variant's domain. `share` is (this slice, all slices).

        If `exists` is given and false, the slice is empty.
        """
        rank, slices = share
        program = variant.program
        # A narrow row's index arithmetic is much of its work, and fits in 32 bits.
        is_small = (variant.kept and variant.rows_per_block > 1) or variant.domain in program.short_domains
        self._place = short if is_small else lambda place: place
        width = self._place(sizes[variant.domain])
        self._variant, self._thread = variant, self._place(thread)
        self._lanes, self._accesses = variant.addressing.lanes, variant.addressing.accesses
        is_long = len(program.all_passes) > _MOST_BATCHED_PASSES
        is_brief = variant.is_fallback or variant.domain in program.short_domains
        self._batch = 1 if is_brief or is_long else max(1, min(4, _BATCH_ELEMENTS // self._lanes))
        self._segments, self._segments_per_column = program.reads(Role.SEGMENTS), extent.segments_per_column
        starts = {at: program.nodes[each.node].primitive.start for at, each in enumerate(program.inputs)}
        self._rows = {
            at: window(
                row,
                0 if (start := starts.get(at)) is None else sizes[start],
                width,
                self._accesses[at] is not Access.STRIDED,
            )
            for at, row in rows.items()
        }
        # A load past a thread's own vectors saves a branch, unless another thread may write what it reads.
        self._may_overread = not (program.in_place or variant.loops)
        self._head = self._head_length()
        self._body_vectors = self._place(width - self._head) // self._lanes
        self._first, self._count = 0, self._body_vectors
        if not (isinstance(slices, int) and slices == 1):
            granule = granule_of(program, variant.domain)
            self._first, self._count = share_of(self._body_vectors, rank, slices, granule)
        if variant.is_full:
            self._count = variant.summed_vectors * variant.team
            self._first = rank * self._count
        body_length = self._body_vectors * self._lanes
        # This thread takes every `_stride`-th vector from `_begin + _lane` to `_end`, and perhaps an edge.
        self._lane, self._stride = self._own_lane()
        self._edge_column = self._place(where(self._lane < self._head, self._lane, self._lane + body_length))
        self._has_edge = self._owns_edge(rank, slices, self._place(width - body_length))
        if exists is not None:
            self._count, self._has_edge = where(exists, self._count, 0), self._has_edge & exists
        self._begin, self._end = self._own_range()
        self._edge: dict[int, tuple[Any, ...]] = {}
        self._tiles: dict[int, Array] = {}
        self._held: dict[int, list[tuple[Any, ...]]] = {}
        self.backwards = False  # whether sweeps that reread start from the slice's end

    def _own_lane(self) -> tuple[Any, int]:
        return self._thread, self._variant.team

    def _owns_edge(self, rank: Any, slices: Any, edges: Any) -> Any:
        return (self._thread < edges) & (rank < 1)

    def _own_range(self) -> tuple[Any, Any]:
        return 0, self._count

    def _head_length(self) -> Any:
        anchor, program = self._variant.addressing.anchor, self._variant.program
        if anchor is None:
            return 0
        itemsize = program.operands[anchor].dtype.itemsize
        alignment = min(BODY_ALIGNMENT, self._variant.team // 2)
        return -(address(self._rows[anchor]) // itemsize) & (alignment - 1)

    def _column(self, vector: Any) -> Any:
        return self._place(self._head + (self._first + vector) * self._lanes)

    def _in_memory(self, position: int, count: Any = None) -> Array:
        count = self._count if count is None else count
        return window(self._rows[position], self._column(0), count * self._lanes)

    def element(self, position: int, column: Any) -> Any:
        if position in self._segments:
            # Exact from the column's middle, and far quicker than an integer division.
            middle = cast(column, FLOAT64) + 0.5
            column = cast(middle * self._segments_per_column, INT64)
        return load_vector(self._rows[position], column, 1)[0]

    def load(self, position: int, column: Any, length: int) -> tuple[Any, ...]:
        if self._accesses[position] is Access.WIDE:
            return load_vector(self._rows[position], column, length)
        if self._accesses[position] is Access.REPEATED:
            return (self.element(position, column),) * length
        return tuple([self.element(position, column + lane) for lane in range(length)])

    def _load_if(
        self, exists: Any, positions: Sequence[int], length: int, load: Callable[[int], Any]
    ) -> dict[int, Any]:
        inputs = self._variant.program.inputs
        loaded = when(
            exists,
            lambda: tuple(map(load, positions)),
            otherwise=tuple([(cast(np.float32(0), inputs[at].dtype),) * length for at in positions]),
        )
        return dict(zip(positions, loaded, strict=True))

    def store(self, position: int, column: Any, values: Sequence[Any]) -> None:
        if self._accesses[position] is Access.WIDE:
            store_vector(self._rows[position], column, values)
        else:
            for lane, value in enumerate(values):
                self.store_element(position, column + lane, value)

    def store_element(self, position: int, column: Any, value: Any) -> None:
        store_vector(self._rows[position], column, (value,))

    def place_of(self, piece: Piece) -> Any:
        """In a private table, which has the block's edges and then its vectors."""
        is_edge = piece.length < self._lanes
        return self._lane if is_edge else piece.column - self._column(0) + EDGE_ROOM

    def prefetch(self, most: Any = None) -> None:
        """All of the slice, or at `most` so many of its vectors."""
        count = self._count if most is None else minimum(self._count, most)
        when(
            count > 0,
            lambda: _each(lambda at: prefetch(self._in_memory(at, count)), self._variant.prefetched),
        )

    def start_bulk_loads(self, tiles: dict[int, Array], barriers: Array, slot: int) -> None:
        """For one thread. The barrier's phase ends when all have landed."""
        positions = self._variant.bulk_loaded
        vector_bytes = self._lanes * self._variant.program.bytes_per_element(positions)
        mbarrier.arrive_expect(barriers, slot, self._count * vector_bytes)
        when(
            self._count > 0,
            lambda: _each(lambda at: bulk_load(tiles[at], self._in_memory(at), barriers, slot), positions),
        )

    def load_the_rest(self, tiles: dict[int, Array]) -> None:
        """What threads fetch themselves: edge elements, registers, and tiles that no bulk copy can fill."""
        variant, present = self._variant, self._variant.bulk_loaded + self._variant.loaded_once
        if variant.addressing.has_edges:
            swept = sorted(
                {
                    position
                    for each in variant.program.all_passes
                    for position in each.inputs
                    if position in self._rows
                }
            )
            self._edge = self._load_if(
                self._has_edge, swept, 1, lambda at: self.load(at, self._edge_column, 1)
            )
        if variant.held_vectors and self._may_overread:
            columns = [self._safe_column(vector, step) for step, vector in enumerate(self._unrolled_range())]
            self._held = {
                at: [self.load(at, column, self._lanes) for column in columns] for at in variant.kept
            }
        elif variant.held_vectors:
            self._tiles = tiles
            steps = list(map(self._hold, self._unrolled_range()))
            self._held = {at: [loaded[at] for loaded in steps] for at in variant.kept}
        if copied := {position: tile for position, tile in tiles.items() if position not in present}:
            self.fill(copied)
        self._tiles = tiles

    def _hold(self, vector: Any) -> dict[int, Any]:
        def load(position: int) -> tuple[Any, ...]:
            return self._piece([position], vector, self._column(vector)).inputs[position]

        return self._load_if(vector < self._count, self._variant.kept, self._lanes, load)

    def fill(self, tiles: dict[int, Array]) -> None:
        def keep(pieces: Sequence[Piece], state: None) -> None:
            for piece in pieces:
                for position, values in piece.inputs.items():
                    store_vector(tiles[position], piece.column - self._column(0), values)

        self._sweep_range(list(tiles), keep, None, self._begin, self._end)

    def _unrolled_range(self) -> list[Any]:
        steps = range(self._variant.unrolled_vectors)
        return [self._place(self._begin + self._lane + step * self._stride) for step in steps]

    def _safe_column(self, vector: Any, step: int | None) -> Any:
        """Past the slice's end, any vector of the row will do: a branch would keep loads from overlapping."""
        if step is not None and step < self._variant.certain_vectors:
            return self._column(vector)
        last = minimum(self._place(self._first + vector), self._place(self._body_vectors - 1))
        return self._place(self._head + last * self._lanes)

    def sweep(self, inputs: Sequence[int], visit: Visit, start: Any = None, merge: Any = None) -> Any:
        """Visit every element that this thread owns. `merge` combines two states that began as `start`."""
        if merge is not None and self._folds_without_branches:
            state = self._fold_unrolled(inputs, visit, start)
        elif self._variant.unrolled_vectors:
            state = self._sweep_unrolled(inputs, visit, start)
        elif merge is None or self._tiles:
            state = self._sweep_range(inputs, visit, start, self._begin, self._end)
        else:
            run = _RUN_BATCHES * self._batch * self._stride

            def one_run(first: Any, total: Any) -> Any:
                return merge(
                    total, self._sweep_range(inputs, visit, start, first, minimum(first + run, self._end))
                )

            state = loop(self._begin, self._end, run, one_run, start)
        return self._visit_edge(inputs, visit, state)

    def sweep_again(self, inputs: Sequence[int], visit: Visit) -> None:
        """Never unrolled, since it seldom runs."""
        self._sweep_range(inputs, visit, None, self._begin, self._end)
        self._visit_edge(inputs, visit, None)

    def sample(
        self,
        fractions: Sequence[Any],
        inputs: Sequence[int],
        function: Callable[[Sequence[Piece]], Any],
        otherwise: Any,
    ) -> Any:
        """The function of the vectors that lie so many 65,536ths of the way through this thread's."""
        first = self._begin + self._lane
        steps = short((self._end - first + (self._stride - 1)) // self._stride)

        def pieces() -> list[Piece]:
            vectors = [first + short(short(each) * steps // 2**16) * self._stride for each in fractions]
            return [self._piece(inputs, vector, self._column(vector)) for vector in vectors]

        return when(first < self._end, lambda: function(pieces()), otherwise=otherwise)

    def _visit_edge(self, inputs: Sequence[int], visit: Visit, state: Any) -> Any:
        if not self._variant.addressing.has_edges:
            return state
        edge = Piece(self._edge_column, 1, {position: self._edge[position] for position in inputs})
        return when(self._has_edge, lambda: visit([edge], state), otherwise=state)

    def _piece(self, inputs: Sequence[int], vector: Any, column: Any, step: int | None = None) -> Piece:
        def values(position: int) -> tuple[Any, ...]:
            if step is not None and position in self._held:
                return self._held[position][step]
            if position in self._tiles:
                return load_vector(self._tiles[position], vector * self._lanes, self._lanes)
            return self.load(position, column, self._lanes)

        return Piece(column, self._lanes, {position: values(position) for position in inputs}, step)

    def _sweep_range(self, inputs: Sequence[int], visit: Visit, state: Any, first: Any, end: Any) -> Any:
        threads = self._stride

        def piece(vector: Any) -> Piece:
            return self._piece(
                inputs, vector, self._column(self._count - 1 - vector if self.backwards else vector)
            )

        def in_batches(batch: int) -> Callable[[Any, Any], Any]:
            return lambda vector, state: visit(
                [piece(vector + step * threads) for step in range(batch)], state
            )

        if self._batch == 1:
            return loop(first + self._lane, end, threads, in_batches(1), state)
        stride = self._batch * threads
        batched_end = first + (end - first) // stride * stride
        state = loop(first + self._lane, batched_end, stride, in_batches(self._batch), state)
        return loop(batched_end + self._lane, end, threads, in_batches(1), state)

    @property
    def _folds_without_branches(self) -> bool:
        variant = self._variant
        is_narrow = variant.rows_per_block > 1 and 0 < variant.held_vectors * self._lanes <= _MOST_UNBRANCHED
        return is_narrow and self._may_overread and variant.program.is_plain

    def _fold_unrolled(self, inputs: Sequence[int], visit: Visit, state: Any) -> Any:
        """With no branch around them, the compiler keeps computed values for the later passes."""
        for step, vector in enumerate(self._unrolled_range()):
            folded = visit([self._piece(inputs, vector, self._safe_column(vector, step), step)], state)
            if step >= self._variant.certain_vectors:
                folded = tuple(
                    [where(vector < self._count, *pair) for pair in zip(folded, state, strict=True)]
                )
            state = folded
        return state

    def _sweep_unrolled(self, inputs: Sequence[int], visit: Visit, state: Any) -> Any:
        def visit_if_real(step: int, vector: Any, loaded: Piece | None, before: Any) -> Any:
            if self._variant.is_full or step < self._variant.certain_vectors:
                return visit([loaded or self._piece(inputs, vector, self._column(vector), step)], before)
            return when(
                vector < self._count,
                lambda: visit([loaded or self._piece(inputs, vector, self._column(vector), step)], before),
                otherwise=before,
            )

        def load_early(step: int, vector: Any) -> Piece | None:
            column = self._safe_column(vector, step)
            return self._piece(inputs, vector, column, step) if self._may_overread else None

        steps = list(enumerate(self._unrolled_range()))
        for first in range(0, len(steps), self._batch):
            for step in [(*step, load_early(*step)) for step in steps[first : first + self._batch]]:
                state = visit_if_real(*step, state)
        return state


def _each(action: Callable[[int], None], positions: Sequence[int]) -> None:
    for position in positions:
        action(position)
