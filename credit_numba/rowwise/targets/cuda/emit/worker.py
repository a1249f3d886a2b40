"""One thread of the cluster that takes a row: the loads that start each row, and the loop over rows.

Like `row_slice`, this is macro code, so its loops over operands, lanes and stages cost nothing at run time.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from credit_numba.collectives.reduce import sync_block
from credit_numba.intrinsics import cluster, dependent_launch, fence, mbarrier
from credit_numba.intrinsics.arithmetic import minimum, where
from credit_numba.intrinsics.control import loop, when
from credit_numba.intrinsics.convert import BOOL, INT64, cast
from credit_numba.intrinsics.indices import opaque
from credit_numba.intrinsics.machine import Array
from credit_numba.intrinsics.views import dynamic_shared
from credit_numba.rowwise.frontend.arguments import Role
from credit_numba.rowwise.staging.program import Program
from credit_numba.rowwise.targets.cuda.emit.column_sums import ColumnSums, Held
from credit_numba.rowwise.targets.cuda.emit.ordered_slice import OrderedSlice
from credit_numba.rowwise.targets.cuda.emit.passes import Kernel, Passes, Row
from credit_numba.rowwise.targets.cuda.emit.places import INDEX_BITS, unravel
from credit_numba.rowwise.targets.cuda.emit.reduction import alternate
from credit_numba.rowwise.targets.cuda.emit.row_slice import RowSlice
from credit_numba.rowwise.targets.cuda.schedule.geometry import Extent
from credit_numba.rowwise.targets.cuda.schedule.memory import shared_layout
from credit_numba.rowwise.targets.cuda.schedule.variant import Variant


class Place(NamedTuple):
    worker: Any  # the cluster's index, which is also its first row
    part: Any  # of a split row
    thread: Any  # among those of its block that work on the row


class Worker:
    """One thread of the cluster, or team, that takes a row."""

    def __init__(
        self,
        variant: Variant,
        place: Place,
        extent: Extent,
        inner: Any,
        arrays: Sequence[Array],
        parameters: Sequence[Any],
        launched: Variant | None = None,
    ) -> None:
        """For a fallback, `launched` is the variant whose kernel it runs in."""
        self.variant, self.program, self.arrays = variant, variant.program, arrays
        self.extent, self.inner = extent, inner
        self.worker, self.part, self.thread = place
        self.rank = cluster.rank() + 0 if variant.blocks > 1 else 0
        slices = variant.blocks * (extent.split if variant.split > 1 else 1)
        self.share = self.part * variant.blocks + self.rank, slices
        count = len(self.program.parameters)
        self.parameters, self.sizes = parameters[:count], (extent.width, *parameters[count:])
        layout, _ = shared_layout(launched or variant, self.sizes)
        self.shared = {name: dynamic_shared(*array) for name, array in layout.items()}
        self.sums: ColumnSums | None = None

    def run(self, follows_stream: bool) -> None:
        variant, first = self.variant, self._row(self.worker)
        self._open(first, follows_stream)
        if self.variant.loops:
            return self._iterate_over_rows(first)
        self._start_loads(first.slice, 0)
        if variant.meets_first:
            cluster.arrive(relaxed=True)
            cluster.wait()  # every peer has started, and has initialised its mbarriers
        elif variant.exchanges:
            # The first exchange waits for it, so the loads hide its latency.
            will_exchange = variant.split == 1 or self.extent.phase < variant.exchanges
            when(will_exchange, lambda: cluster.arrive(relaxed=True))
        self._work_on(first, 0, None)

    def _iterate_over_rows(self, first: Row) -> None:
        variant, workers, end = self.variant, self.extent.workers, self.extent.rows
        if self.program.may_exit:
            end = where(cast(self.arrays[self.program.skip_flag][first.indices], BOOL), self.worker * 0, end)
        if variant.buffers > 1:
            self._start_loads(first.slice, 0)
        if variant.meets_first:
            cluster.arrive(relaxed=True)
            cluster.wait()
        own_columns = self._row(self.worker, certainly=True).slice
        if variant.loaded_once:
            own_columns.fill(
                {at: tile for at, tile in self._tiles(0)[0].items() if at in variant.loaded_once}
            )
        if self.program.column_sums:
            self.sums = ColumnSums(variant, own_columns)
            when(self.extent.phase > variant.launches - 2, self.sums.clear)
        # The teams of a block share shuffles, so all take as many iterations, even past the last row.
        team = self.worker & (variant.rows_per_block - 1)

        def one_iteration(lowest: Any, state: tuple[Any, Held]) -> tuple[Any, Held]:
            iteration, held = state
            row = self._row(lowest + team)
            if variant.bulk_loaded:
                fence.proxy_async_shared()
            if variant.rows_per_block == 1:
                sync_block()  # all are done with the last row's tiles and slots
            if variant.buffers > 1:
                following = lowest + workers
                when(following < end, lambda: self._start_loads(self._row(following).slice, iteration + 1))
            else:
                self._start_loads(row.slice, iteration)
            return iteration + 1, self._work_on(row, iteration, held)

        start = self.worker * 0, self.sums.start if self.sums else ()
        _, held = loop(self.worker - team, end, workers, one_iteration, start)
        if self.sums:
            self.sums.finish(held)

    def _row(self, number: Any, certainly: bool = False) -> Row:
        """A team that loops may be past the last row. Its slice is then empty, unless `certainly` is set."""
        exists = None
        if self.variant.loops and self.variant.rows_per_block > 1:
            exists, number = (
                None if certainly else number < self.extent.rows,
                minimum(number, self.extent.rows - 1),
            )
        indices = unravel(self._place_of(number), self.inner)
        return Row(number & INDEX_BITS, indices, self._slices(indices, exists), exists)

    def _place_of(self, number: Any) -> Any:
        """In the batch, of the row that is taken in this turn."""
        return self.extent.rows - 1 - number if self.variant.takes_rows_backwards else number

    def _row_of(self, position: int, indices: tuple[Any, ...]) -> Array:
        if position in self.program.column_sums:
            return self.arrays[position][self.worker & INDEX_BITS]
        is_shared = self.program.operands[position].role is Role.SHARED
        return self.arrays[position] if is_shared else self.arrays[position][indices]

    def _slices(self, indices: tuple[Any, ...], exists: Any) -> list[RowSlice]:
        operands = self.program.operands

        def slice_in(domain: int) -> RowSlice:
            own = [
                at
                for at, each in enumerate(operands)
                if each.role is not Role.PER_ROW and each.domain == domain
            ]
            kind = OrderedSlice if domain in self.program.ordered_domains else RowSlice
            rows = {at: self._row_of(at, indices) for at in own}
            share = (0, 1) if self.variant.replicates(domain) else self.share
            return kind(
                self.variant.in_domain(domain), rows, self.extent, self.sizes, share, self.thread, exists
            )

        return list(map(slice_in, range(self.program.domains)))

    def _open(self, first: Row, follows_stream: bool) -> None:
        """All that may happen before the previous kernel ends, and then the wait for it."""
        variant = self.variant

        def open_barriers() -> None:
            for slot in range(variant.barrier_count):
                mbarrier.init(self.shared["barriers"], slot, 1)
            fence.mbarrier_init()

        if variant.barrier_count:
            when(self.thread < 1, open_barriers)
        if variant.bulk_loaded:
            sync_block()  # no thread may use the loads' mbarrier before it exists
        if variant.has_clusters and follows_stream:
            if variant.prefetched and not variant.loops:
                when((self.thread < 1) & (self.worker < self.extent.early_rows), first.slice.prefetch)
            dependent_launch.wait_for_previous_kernel()
            when(self.extent.is_followed > 0, dependent_launch.let_next_kernel_start)

    def _tiles(self, iteration: Any) -> tuple[dict[int, Array], Any, Any]:
        """An iteration's tiles, and the slot and parity of the mbarrier that counts their bytes."""
        variant = self.variant
        which, parity = alternate(iteration, variant.buffers)
        tiles = {
            at: self.shared[f"tile_{at}"][which if at in variant.bulk_loaded else 0] for at in variant.tiled
        }
        return tiles, variant.barrier_count - variant.buffers + which, parity

    def _start_loads(self, piece: RowSlice, iteration: Any) -> None:
        if self.variant.bulk_loaded:
            tiles, slot, _ = self._tiles(iteration)
            when(self.thread < 1, lambda: piece.start_bulk_loads(tiles, self.shared["barriers"], slot))

    def _work_on(self, row: Row, iteration: Any, held: Held | None) -> Any:
        values = self._load(row, iteration)
        if self.variant.may_look_ahead:
            ahead = row.number + self.extent.lookahead
            when(
                (self.thread < 1) & (ahead > row.number) & (ahead < self.extent.rows),
                lambda: self._row(ahead).slice.prefetch(),
            )
        self._await_loads(iteration)
        return self._compute(row, iteration, values, held)

    def _load(self, row: Row, iteration: Any) -> dict[int, Any]:
        """What threads fetch themselves. It returns the values that the row starts with."""
        tiles, values = self._tiles(iteration)[0], self._given(self.program, row)
        for domain, row_slice in enumerate(row.slices):
            row_slice.load_the_rest({} if domain else tiles)
        return values

    def _await_loads(self, iteration: Any) -> None:
        if self.variant.bulk_loaded:
            mbarrier.wait(self.shared["barriers"], *self._tiles(iteration)[1:], "block")

    def _compute(self, row: Row, iteration: Any, values: dict[int, Any], held: Held | None) -> Any:
        passes = Passes(self.variant, self._kernel(), row, iteration, values)
        return passes.run(held, lambda: self._fall_back(row, iteration, held))

    def _kernel(self) -> Kernel:
        return Kernel(
            self.extent, self.sizes, self.arrays, self.shared, self.thread, self.rank, self.part, self.sums
        )

    def _given(self, program: Program, row: Row) -> dict[int, Any]:
        """The parameters, the row's number and the per-row inputs."""
        values = dict(zip(program.parameters, self.parameters, strict=True))
        for position in [at for at, node in enumerate(program.nodes) if node.op == "row_number"]:
            values[position] = cast(self._place_of(row.number), INT64)
        return values | {
            operand.node: self.arrays[position][row.indices]
            for position, operand in enumerate(program.inputs)
            if operand.role is Role.PER_ROW
        }

    def _fall_back(self, row: Row, iteration: Any, held: Held | None) -> Any:
        """Computes an unusual row from the start. The first cluster of a split row takes all of it."""
        variant = self.variant.fallback
        assert variant is not None

        def run() -> Any:
            # Values that it shared with the usual rows' code would take registers from that.
            place = Place(opaque(self.worker), 0, opaque(self.thread))
            extent = self.extent._replace(width=opaque(self.extent.width))
            worker = type(self)(
                variant, place, extent, self.inner, self.arrays, self.parameters, self.variant
            )
            whole = worker._row(opaque(row.number))
            if variant.loops and row.exists is not None:
                whole = whole._replace(slices=worker._slices(whole.indices, row.exists), exists=row.exists)
            whole.slice.load_the_rest({})
            kernel = worker._kernel()._replace(sums=self.sums)
            return Passes(variant, kernel, whole, iteration, self._given(variant.program, whole)).run(held)

        return run() if self.variant.split == 1 else when(self.part < 1, run, otherwise=held)
