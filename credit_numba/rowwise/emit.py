"""The kernel of a variant: start the loads, reduce and exchange once per stage, then write.

Like `row_slice`, this is macro code, so its loops over operands, lanes and stages cost nothing at run time.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from numba import cuda

from credit_numba.collectives.fold import deposit_warp_totals, fold_slots
from credit_numba.collectives.gather import all_gather, all_gather_async
from credit_numba.intrinsics import cluster, dependent_launch, fence, mbarrier
from credit_numba.intrinsics.arithmetic import OPERATIONS, multiply_add
from credit_numba.intrinsics.control import when
from credit_numba.intrinsics.convert import INT64, cast, cast_all
from credit_numba.intrinsics.definition import Intrinsic, macro
from credit_numba.intrinsics.device_function import inlined
from credit_numba.intrinsics.machine import Array
from credit_numba.intrinsics.views import dynamic_shared
from credit_numba.intrinsics.words import to_words
from credit_numba.kernel.backend import Source
from credit_numba.kernel.limits import WARP_SIZE
from credit_numba.rowwise.arguments import Role
from credit_numba.rowwise.graph import identity
from credit_numba.rowwise.program import Pass
from credit_numba.rowwise.row_slice import Piece, RowSlice
from credit_numba.rowwise.variant import Variant


class Extent(NamedTuple):
    """The sizes that a kernel learns only at run time."""

    rows: int
    width: int
    early_rows: int  # these rows prefetch themselves, before the previous kernel has ended
    lookahead: int  # each block prefetches its slice of the row this far ahead; 0 for none


def kernel_source(variant: Variant, name: str) -> Source:
    """`inner` is the leading shape without its first length. `arrays` has the inputs, then the outputs."""
    blocks = variant.blocks

    def run_row(row: int, thread: int, extent: Any, inner: Any, arrays: Any, parameters: Any) -> None:
        _RowThread(variant, row, thread + 0, Extent(*extent), inner, arrays).run(parameters)

    body = macro(run_row, returns_nothing=True)

    def kernel(extent: Extent, inner: Any, arrays: Any, parameters: Any) -> None:
        row = (cuda.blockIdx.y * cuda.gridDim.x + cuda.blockIdx.x) // blocks
        if row < extent.rows:
            body(row, cuda.threadIdx.x, extent, inner, arrays, parameters)

    kernel.__name__ = kernel.__qualname__ = name
    return Source(kernel, {"launch_bounds": variant.threads})


@inlined
def _sync_block() -> None:
    cuda.syncthreads()


@functools.cache
def _combiner(operations: tuple[str, ...]) -> Intrinsic:
    """Cached, so that stages with the same reductions share Numba's compiled collectives."""

    def combine(left: Any, right: Any) -> Any:
        return tuple([OPERATIONS[name](a, b) for name, a, b in zip(operations, left, right, strict=True)])

    return macro(combine)


def _unravel(row: Any, inner: tuple[Any, ...]) -> tuple[Any, ...]:
    row = row & (2**62 - 1)  # shows LLVM that no index is negative
    indices = []
    for length in inner[::-1]:
        indices.append(row % length)
        row = row // length
    return (row, *indices[::-1])


class _RowThread:
    def __init__(
        self, variant: Variant, row: Any, thread: Any, extent: Extent, inner: Any, arrays: Sequence[Array]
    ) -> None:
        self.variant, self.program, self.thread, self.arrays = variant, variant.program, thread, arrays
        self.row, self.extent, self.inner = row, extent, inner
        self.operands = (*self.program.inputs, *self.program.outputs)
        self.rank = cluster.rank() + 0 if variant.blocks > 1 else 0
        self.indices = _unravel(row, inner)
        self.slice = self._slice_of(self.indices)
        layout, _ = variant.shared_layout(extent.width)
        self.shared = {name: dynamic_shared(*array) for name, array in layout.items()}
        self.values: dict[int, Any] = {}

    def _slice_of(self, indices: tuple[Any, ...]) -> RowSlice:
        rows = {
            position: array if operand.role is Role.SHARED else array[indices]
            for position, (operand, array) in enumerate(zip(self.operands, self.arrays, strict=True))
            if operand.role is not Role.PER_ROW
        }
        return RowSlice(self.variant, rows, self.extent.width, self.rank, self.thread)

    def run(self, parameters: Sequence[Any]) -> None:
        self.values.update(zip(self.program.parameters, parameters, strict=True))
        self._load()
        for number, stage in enumerate(self.program.stages):
            stage.prologue.run(self.values)
            self.values.update(zip(stage.reductions, self._reduce(number, stage), strict=True))
        self._write(self.program.passes[-1])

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
            _sync_block()  # no thread may use the loads' mbarrier before it exists
        if variant.has_clusters:
            if variant.prefetched:
                when((self.thread < 1) & (self.row < self.extent.early_rows), self.slice.prefetch)
            dependent_launch.wait_for_previous_kernel()
            dependent_launch.let_next_kernel_start()
        if variant.bulk_loaded:
            when(self.thread < 1, lambda: self.slice.start_bulk_loads(tiles, barriers, load_slot))
        if variant.exchanges:
            cluster.arrive(relaxed=True)  # waited for at the first exchange, so the loads hide its latency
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

    def _reduce(self, number: int, stage: Pass) -> tuple[Any, ...]:
        nodes = [self.program.nodes[position] for position in stage.reductions]
        combine = _combiner(tuple(node.detail for node in nodes))

        def accumulate(pieces: Sequence[Piece], totals: Any) -> Any:
            elements = [values for piece in pieces for values in self._elements(stage, piece)]
            return combine(
                totals, tuple([self._fold_elements(reduction, elements) for reduction in stage.reductions])
            )

        partials = self.slice.sweep(stage.inputs, accumulate, tuple(map(identity, nodes)), combine)
        warp_totals = self.shared[f"warp_totals_{number}"]
        deposit_warp_totals(partials, combine, warp_totals, self.thread, self.variant.threads)

        def block_totals() -> Any:
            return fold_slots(warp_totals, self.variant.threads // WARP_SIZE, partials, combine)

        if not self.variant.exchanges:
            return block_totals()
        slots = self._gather(
            number, to_words(when(self.thread < self.variant.blocks, block_totals, partials))
        )
        return fold_slots(slots, self.variant.blocks, partials, combine)

    def _gather(self, number: int, words: Any) -> Array:
        """No block can exit early: each waits here for all that its peers will ever send it."""
        if number == 0:
            cluster.wait()  # every peer has started, and has initialised its mbarriers
        if self.variant.exchange == "async":
            slots = self.shared[f"block_totals_{number}"]
            all_gather_async(words, slots, self.shared["barriers"], number, 0)
            return slots
        if number > 0:
            cluster.sync()  # every peer has read the last stage's totals
        all_gather(words, self.shared["block_totals"])
        return self.shared["block_totals"]

    def _write(self, last: Pass) -> None:
        last.prologue.run(self.values)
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
            when(self.thread + self.rank < 1, write_per_row_values)
