"""The kernel of a variant: start the loads, reduce and exchange once per stage, then write.

Like `row_slice`, this is macro code, so its loops over operands, lanes and stages cost nothing at run time.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from numba import cuda

from credit_numba.collectives.reduce import sync_block
from credit_numba.intrinsics import cluster, dependent_launch, fence, mbarrier
from credit_numba.intrinsics.arithmetic import OPERATIONS, multiply_add, where
from credit_numba.intrinsics.control import when
from credit_numba.intrinsics.convert import INT64, cast, cast_all
from credit_numba.intrinsics.definition import macro
from credit_numba.intrinsics.machine import Array
from credit_numba.intrinsics.views import dynamic_shared
from credit_numba.kernel.backend import Source
from credit_numba.rowwise.arguments import Role
from credit_numba.rowwise.geometry import Extent
from credit_numba.rowwise.program import Pass
from credit_numba.rowwise.row_slice import Piece, RowSlice
from credit_numba.rowwise.totals import Totals
from credit_numba.rowwise.variant import Variant

# Clearing an index's top bits shows LLVM that it is not negative.
_INDEX_BITS = 2**62 - 1


class _Place(NamedTuple):
    row: Any
    part: Any  # of a split row
    thread: Any  # among those of its block that work on the row


def kernel_source(variant: Variant, name: str) -> Source:
    """`inner` is the leading shape without its first length. `arrays` has inputs, outputs and any scratch."""

    def run(block: int, thread: int, extent: Any, inner: Any, arrays: Any, parameters: Any) -> None:
        extent = Extent(*extent)
        has_work, place = _locate(variant, block // variant.blocks, thread + 0, extent)
        when(has_work, lambda: _RowThread(variant, place, extent, inner, arrays).run(parameters))

    body = macro(run, returns_nothing=True)

    def kernel(extent: Extent, inner: Any, arrays: Any, parameters: Any) -> None:
        block = cuda.blockIdx.y * cuda.gridDim.x + cuda.blockIdx.x
        body(block, cuda.threadIdx.x, extent, inner, arrays, parameters)

    kernel.__name__ = kernel.__qualname__ = name
    return Source(kernel, {"launch_bounds": variant.threads})


def _locate(variant: Variant, cluster_index: Any, thread: Any, extent: Extent) -> tuple[Any, _Place]:
    if variant.rows_per_block > 1:
        row = cluster_index * variant.rows_per_block + thread // variant.team
        return row < extent.rows, _Place(row, 0, thread & (variant.team - 1))
    if variant.split == 1:
        return cluster_index < extent.rows, _Place(cluster_index, 0, thread)
    clusters = extent.rows * extent.split
    # Every other pass runs backwards, and so starts with what the last one left in L2.
    index = where(extent.phase & 1 > 0, clusters - 1 - cluster_index, cluster_index) & _INDEX_BITS
    return cluster_index < clusters, _Place(index // extent.split, index % extent.split, thread)


def _unravel(row: Any, inner: tuple[Any, ...]) -> tuple[Any, ...]:
    row = row & _INDEX_BITS
    indices = []
    for length in inner[::-1]:
        indices.append(row % length)
        row = row // length
    return (row, *indices[::-1])


class _RowThread:
    def __init__(
        self, variant: Variant, place: _Place, extent: Extent, inner: Any, arrays: Sequence[Array]
    ) -> None:
        self.variant, self.program, self.arrays = variant, variant.program, arrays
        self.extent, self.inner = extent, inner
        self.row, self.part, self.thread = place
        self.operands = (*self.program.inputs, *self.program.outputs)
        self.rank = cluster.rank() + 0 if variant.blocks > 1 else 0
        slices = variant.blocks * (extent.split if variant.split > 1 else 1)
        self.share = self.part * variant.blocks + self.rank, slices
        self.indices = _unravel(self.row, inner)
        self.slice = self._slice_of(self.indices)
        layout, _ = variant.shared_layout(extent.width)
        self.shared = {name: dynamic_shared(*array) for name, array in layout.items()}
        self.values: dict[int, Any] = {}

    def _slice_of(self, indices: tuple[Any, ...]) -> RowSlice:
        rows = {
            position: self.arrays[position] if operand.role is Role.SHARED else self.arrays[position][indices]
            for position, operand in enumerate(self.operands)
            if operand.role is not Role.PER_ROW
        }
        return RowSlice(self.variant, rows, self.extent.width, self.share, self.thread)

    def run(self, parameters: Sequence[Any]) -> None:
        self.values.update(zip(self.program.parameters, parameters, strict=True))
        self._load()
        self._run_from(0)

    def _run_from(self, number: int) -> None:
        """All the remaining passes. With split rows, just this launch's, on the totals of those before it."""
        sweep = self.program.passes[number]
        sweep.prologue.run(self.values)
        self.slice.backwards = self.variant.split > 1 and number % 2 == 1
        if not sweep.reductions:
            return self._write(sweep)
        totals = Totals(self.variant, number, self.shared, self.thread)

        def go_on(with_totals: Any) -> None:
            self.values.update(zip(sweep.reductions, with_totals, strict=True))
            self._run_from(number + 1)

        if self.variant.split == 1:
            return go_on(self._reduce(sweep, totals))
        scratch = [array[self.row & _INDEX_BITS] for array in self.arrays[len(self.operands) :]]

        def reduce_part() -> None:
            of_part = self._reduce(sweep, totals)
            when(self.thread + self.rank < 1, lambda: totals.publish(of_part, scratch, self.part))

        when(self.extent.phase < number + 1, reduce_part)
        when(self.extent.phase > number, lambda: go_on(totals.collect(scratch, self.extent.split)))

    def _load(self) -> None:
        variant, barriers = self.variant, self.shared.get("barriers")
        tiles = {position: self.shared[f"tile_{position}"] for position in variant.tiled}
        load_slot = variant.barrier_count - 1

        def open_barriers() -> None:
            for slot in range(variant.barrier_count):
                mbarrier.init(barriers, slot, 1)
            fence.mbarrier_init()

        if variant.barrier_count:
            when(self.thread < 1, open_barriers)
        if variant.bulk_loaded:
            sync_block()  # no thread may use the loads' mbarrier before it exists
        if variant.has_clusters:
            if variant.prefetched:
                when((self.thread < 1) & (self.row < self.extent.early_rows), self.slice.prefetch)
            dependent_launch.wait_for_previous_kernel()
            dependent_launch.let_next_kernel_start()
        if variant.bulk_loaded:
            when(self.thread < 1, lambda: self.slice.start_bulk_loads(tiles, barriers, load_slot))
        if variant.exchanges:
            # The first exchange waits for it, so the loads hide its latency.
            will_exchange = variant.split == 1 or self.extent.phase < variant.exchanges
            when(will_exchange, lambda: cluster.arrive(relaxed=True))
        for position, operand in enumerate(self.program.inputs):
            if operand.role is Role.PER_ROW:
                self.values[operand.node] = self.arrays[position][self.indices]
        self.slice.load_the_rest(tiles)
        if variant.prefetched:
            ahead = self.row + self.extent.lookahead
            when(
                (self.thread < 1) & (ahead > self.row) & (ahead < self.extent.rows),
                lambda: self._slice_of(_unravel(ahead, self.inner)).prefetch(),
            )
        if variant.bulk_loaded:
            mbarrier.wait(barriers, load_slot, 0, "block")

    def _elements(self, sweep: Pass, piece: Piece) -> list[dict[int, Any]]:
        """The pass's values for each element of a piece."""
        elements = []
        for lane in range(piece.length):
            values = {
                self.program.inputs[position].node: lanes[lane] for position, lanes in piece.inputs.items()
            }
            if self.program.columns is not None:
                values[self.program.columns] = cast(piece.column + lane, INT64)
            elements.append(sweep.body.run(self.values | values))
        return elements

    def _fold_elements(self, reduction: int, elements: Sequence[dict[int, Any]]) -> Any:
        node = self.program.nodes[reduction]
        term, summand = node.operands[0], self.program.nodes[node.operands[0]]
        total = elements[0][term]
        for values in elements[1:]:
            if (node.detail, summand.op, node.dtype.kind) == ("add", "multiply", "f"):
                total = multiply_add(*[values[factor] for factor in summand.operands], total)
            else:
                total = OPERATIONS[node.detail](total, values[term])
        return total

    def _reduce(self, stage: Pass, totals: Totals) -> tuple[Any, ...]:
        def accumulate(pieces: Sequence[Piece], partials: Any) -> Any:
            elements = [values for piece in pieces for values in self._elements(stage, piece)]
            folded = [self._fold_elements(reduction, elements) for reduction in stage.reductions]
            return totals.combine(partials, tuple(folded))

        return totals.over_cluster(self.slice.sweep(stage.inputs, accumulate, totals.start, totals.combine))

    def _write(self, last: Pass) -> None:
        outputs = list(enumerate(self.operands))[len(self.program.inputs) :]
        rows = [(position, output) for position, output in outputs if output.role is Role.ROW]

        def write_rows(pieces: Sequence[Piece], state: None) -> None:
            for piece in pieces:
                elements = self._elements(last, piece)
                for position, output in rows:
                    results = cast_all([values[output.node] for values in elements], output.dtype)
                    self.slice.store(position, piece.column, results)

        def write_per_row_values() -> None:
            for position, output in outputs:
                if output.role is Role.PER_ROW:
                    self.arrays[position][self.indices] = cast(self.values[output.node], output.dtype)

        if rows:
            self.slice.sweep(last.inputs, write_rows)
        if len(rows) < len(outputs):
            when(self.thread + self.share[0] < 1, write_per_row_values)
