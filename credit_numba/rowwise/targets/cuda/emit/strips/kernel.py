"""Which strips a block takes, and the loads that start each."""

from collections.abc import Sequence
from typing import Any

from credit_numba.collectives.reduce import sync_block
from credit_numba.intrinsics import cluster, dependent_launch, fence, mbarrier
from credit_numba.intrinsics.arithmetic import minimum, where
from credit_numba.intrinsics.control import loop, when
from credit_numba.intrinsics.convert import BOOL, INT64, cast
from credit_numba.intrinsics.indices import divide, short
from credit_numba.intrinsics.machine import Array
from credit_numba.intrinsics.views import dynamic_shared
from credit_numba.kernel.limits import WARP_SIZE
from credit_numba.rowwise.frontend.arguments import Role
from credit_numba.rowwise.staging.program import Program
from credit_numba.rowwise.targets.cuda.emit.passes import Kernel
from credit_numba.rowwise.targets.cuda.emit.places import INDEX_BITS, strip_and_part, unravel
from credit_numba.rowwise.targets.cuda.emit.strips.column_sums import StripSums
from credit_numba.rowwise.targets.cuda.emit.strips.passes import StripPasses
from credit_numba.rowwise.targets.cuda.emit.strips.slice import Rows, StripSlice
from credit_numba.rowwise.targets.cuda.emit.sweep import Values
from credit_numba.rowwise.targets.cuda.schedule.geometry import Extent
from credit_numba.rowwise.targets.cuda.schedule.memory import shared_layout
from credit_numba.rowwise.targets.cuda.schedule.strips.variant import Strip


class StripWorker:
    """One thread of the cluster that takes a strip."""

    def __init__(
        self,
        variant: Strip,
        cluster_index: Any,
        thread: Any,
        extent: Extent,
        inner: Sequence[Any],
        arrays: Sequence[Array],
        parameters: Sequence[Any],
    ) -> None:
        """After the leading shape without its first length, `inner` has any steps of the rows' numbers."""
        program, count = variant.program, len(variant.program.parameters)
        self._variant, self._parameters = variant, parameters[:count]
        lengths = len(inner) // 2 if program.numbers_rows else len(inner)
        self._inner, self._numbering = inner[:lengths], inner[lengths:]
        self._clusters = (extent.workers + (variant.workers_per_block - 1)) // variant.workers_per_block
        self.has_work, self._first, part = strip_and_part(variant, cluster_index, self._clusters, extent)
        sizes, rank = (extent.width, *parameters[count:]), short(cluster.rank()) if variant.blocks > 1 else 0
        shared = {name: dynamic_shared(*array) for name, array in shared_layout(variant, sizes)[0].items()}
        self._kernel = Kernel(extent, sizes, arrays, shared, short(thread), rank, part, None)

    def run(self) -> None:
        variant, kernel = self._variant, self._kernel

        def open_barriers() -> None:
            for slot in range(variant.barrier_count):
                mbarrier.init(kernel.shared["barriers"], slot, 1)
            fence.mbarrier_init()

        if variant.barrier_count:
            when(kernel.thread < 1, open_barriers)
        if variant.has_clusters:
            dependent_launch.wait_for_previous_kernel()
            when(kernel.extent.is_followed > 0, dependent_launch.let_next_kernel_start)
        if self._meets:
            cluster.arrive(relaxed=True)
        if variant.loops:
            return self._iterate_over_strips()
        passes = self._staged(self._first, 0)
        if variant.prefetched:
            ahead = StripSlice(variant, kernel, self._rows(self._first + kernel.extent.lookahead))
            when(kernel.extent.lookahead > 0, ahead.prefetch)
        if self._meets:
            cluster.wait()  # every peer has started, and has initialised its mbarriers
        passes.slices[0].await_tiles()
        return passes.run()

    @property
    def _meets(self) -> bool:
        program = self._variant.program
        return self._variant.blocks > 1 and bool(program.stages or program.fallback)

    def _iterate_over_strips(self) -> None:
        variant, program, kernel = self._variant, self._variant.program, self._kernel
        end = (kernel.extent.rows + (variant.rows_per_block - 1)) // variant.rows_per_block
        rows = self._rows(self._first)
        if program.may_exit:
            end = where(cast(kernel.arrays[program.skip_flag][rows.indices], BOOL), end * 0, end)
        if self._meets:
            cluster.wait()
        if program.column_sums:
            worker = (
                self._first * variant.workers_per_block + (kernel.thread & variant.across - 1) // WARP_SIZE
            )
            sums, own = StripSums(variant, kernel, worker), StripSlice(variant, kernel, rows)
            when(kernel.extent.phase > variant.launches - 2, lambda: own.sweep_numbers(sums.clear))
            self._kernel = kernel._replace(sums=sums)

        def one_strip(strip: Any, iteration: Any) -> Any:
            sync_block()  # all are done with the last strip's slots
            passes = self._staged(strip, iteration)
            passes.slices[0].await_tiles()
            passes.run()
            return iteration + 1

        loop(self._first, end, self._clusters, one_strip, self._first * 0)

    def _staged(self, strip: Any, iteration: Any) -> StripPasses:
        passes = StripPasses(self._variant, self._kernel, self._rows(strip), iteration, self._given)
        passes.slices[0].stage()
        return passes

    def _rows(self, strip: Any) -> Rows:
        """Strips run on from one index of the outer axes to the next, so only the last can be ragged."""
        variant, thread = self._variant, self._kernel.thread
        line, place = divide(thread, variant.across)
        position = (strip * variant.across + place) * variant.addressing.lanes
        exists = position < self._kernel.extent.rows
        if variant.is_fitted:  # a few threads are left over after the last line
            exists, line = exists & (line < variant.team), minimum(line, variant.team - 1)
        position = where(exists, position, position * 0) & INDEX_BITS
        line = line if variant.team > 1 else thread * 0  # a constant saves arithmetic
        return Rows(unravel(position, self._inner), position, exists, line)

    def _given(self, program: Program, rows: Rows, lane: int) -> Values:
        """The parameters, the row's number and the per-row inputs."""
        values = dict(zip(program.parameters, self._parameters, strict=True))
        for position in [at for at, node in enumerate(program.nodes) if node.op == "row_number"]:
            pairs = zip(rows.at(lane), self._numbering, strict=True)
            values[position] = cast(sum(index * step for index, step in pairs), INT64)
        return values | {
            operand.node: self._kernel.arrays[position][rows.at(lane)]
            for position, operand in enumerate(program.inputs)
            if operand.role is Role.PER_ROW
        }
