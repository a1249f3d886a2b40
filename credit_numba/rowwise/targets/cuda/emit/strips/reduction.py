"""From each thread's partials to the totals of a strip's rows: in a warp, a block, a cluster, and scratch.

Totals are a tuple with an entry for each of the thread's rows, each a tuple with one for each reduction.
"""

from collections.abc import Callable, Sequence
from typing import Any

from credit_numba.collectives.fold import fold_team, value_from_above
from credit_numba.collectives.reduce import sync_block
from credit_numba.intrinsics import cluster, mbarrier
from credit_numba.intrinsics.arithmetic import minimum, where
from credit_numba.intrinsics.asynchronous import store_async
from credit_numba.intrinsics.control import either, loop, short_loop, when
from credit_numba.intrinsics.indices import divide
from credit_numba.intrinsics.machine import Array
from credit_numba.intrinsics.neighbours import neighbours
from credit_numba.intrinsics.vector import load_vector, store_vector
from credit_numba.kernel.limits import ALL_LANES, WARP_SIZE
from credit_numba.rowwise.targets.cuda.emit.folds import Folds, Values
from credit_numba.rowwise.targets.cuda.emit.passes import Kernel
from credit_numba.rowwise.targets.cuda.emit.reduction import alternate
from credit_numba.rowwise.targets.cuda.emit.strips.slice import Rows
from credit_numba.rowwise.targets.cuda.schedule.strips.variant import Strip

Totals = tuple[tuple[Any, ...], ...]
# A thread loads this many parts' totals before it uses any, to hide the latency.
PARTS_AT_ONCE = 4
_WORDS_AT_ONCE = 16  # or as many as fill these registers, if it has so many to load


class StripReduction:
    """The reductions of stage `number`. All the threads of a row get the same bits."""

    def __init__(self, variant: Strip, number: int, kernel: Kernel, rows: Rows, iteration: Any) -> None:
        """`iteration` counts the strips that this cluster has finished."""
        self._variant, self._number, self._kernel, self._rows = variant, number, kernel, rows
        self._iteration, self._totals = iteration, variant.totals(variant.program.stages[number])
        self._rank, self._layer = kernel.rank, kernel.thread // max(variant.across, WARP_SIZE)  # its slots
        self._lanes, self._strip = variant.addressing.lanes, variant.rows_per_block
        self._own = divide(kernel.thread, variant.across)[1] * self._lanes  # its first row, in the strip
        self.folds = Folds(variant.program.nodes, variant.program.stages[number])
        self.start: Totals = (self.folds.start,) * self._lanes

    def combine(self, left: Totals, right: Totals) -> Totals:
        return tuple([self.folds.combine(*pair) for pair in zip(left, right, strict=True)])

    def combine_all(self, parts: Sequence[Totals]) -> Totals:
        return tuple(map(self.folds.over_parts, zip(*parts, strict=True)))

    def named(self, of_row: Sequence[Any]) -> Values:
        """One row's totals, by node."""
        return {each.node: value for each, value in zip(self._totals, of_row, strict=True)}

    def add(self, of_row: Sequence[Any], elements: Sequence[Values], compute: Any) -> tuple[Any, ...]:
        """One row's totals, with these elements too. `compute` is that of `Folds.of`."""
        return self.folds.combine(of_row, self.folds.of(elements, compute)) if of_row else ()

    def over_cluster(self, partials: Totals) -> Totals:
        variant = self._variant
        if variant.blocks == 1:
            return self._over_block(partials)
        self._deposit(self._over_warp(partials))
        return self._fold("block", self._gather(), variant.blocks)

    def share_tables(self) -> None:
        """Wait for the other threads of these rows, after a stage that uses a table at their columns."""
        if self._variant.spacing > 1:
            (cluster.sync if self._variant.blocks > 1 else sync_block)()

    def _over_warp(self, partials: Totals) -> Totals:
        apart = self._variant.across
        if apart >= WARP_SIZE:
            return partials
        if self._variant.is_fitted:
            return self._down_the_warp(self._or_start(self._rows.exists, partials))
        if self._variant.program.stages[self._number].online:
            return tuple([self.folds.over_lanes(each, WARP_SIZE, apart) for each in partials])
        return tuple([fold_team(each, self.folds.combine, WARP_SIZE, apart=apart) for each in partials])

    def _down_the_warp(self, totals: Totals) -> Totals:
        """Only the warp's first `across` lanes get its totals."""
        distance, lane = self._variant.across, self._kernel.thread & WARP_SIZE - 1
        while distance < WARP_SIZE:
            above = tuple([value_from_above(ALL_LANES, each, distance) for each in totals])
            totals = self.combine(totals, self._or_start(lane < WARP_SIZE - distance, above))
            distance *= 2
        return totals

    def _over_block(self, partials: Totals) -> Totals:
        totals = self._over_warp(partials)
        if self._variant.ends_in_a_warp:
            return totals
        self._deposit(totals)
        return self._fold("warp", 0, self._variant.layers)

    def _slots(self, level: str) -> list[Array]:
        return [self._kernel.shared[self._variant.slot_name(level, each)] for each in self._totals]

    def _read(self, level: str, index: Any, rows: int) -> Totals:
        return tuple(zip(*[load_vector(slots, index, rows) for slots in self._slots(level)], strict=True))

    def _write(self, level: str, index: Any, totals: Totals) -> None:
        for slots, values in zip(self._slots(level), zip(*totals, strict=True), strict=True):
            store_vector(slots, index, values)

    def _deposit(self, totals: Totals) -> None:
        index = self._layer * self._strip + self._own
        when(
            self._kernel.thread & WARP_SIZE - 1 < self._variant.across,
            lambda: self._write("warp", index, totals),
        )
        sync_block()

    def _combined(self, level: str, index: Any, count: int, rows: int) -> Totals:
        return self.combine_all(
            [self._read(level, index + each * self._strip, rows) for each in range(count)]
        )

    def _share_out(self, count: int, task: Callable[[Any], None]) -> None:
        """Among the block's threads."""
        thread, threads = self._kernel.thread, self._variant.threads
        if count <= threads:
            return when(thread < count, lambda: task(thread))
        return short_loop(thread, count, threads, lambda number, _: task(number))

    def _fold(self, level: str, first: Any, count: int) -> Totals:
        """Of `count` sets of partial totals, from element `first` of the level's slots."""
        if self._variant.folds_alone(count):
            return self._combined(level, first + self._own, count, self._lanes)

        def one_row(row: Any) -> None:
            self._write("row", row, self._combined(level, first + row, count, 1))

        self._share_out(self._strip, one_row)
        sync_block()
        return self._read("row", self._own, self._lanes)

    def _gather(self) -> Any:
        """Push the block's totals to every peer, and return where all the blocks' start in the slots.

        No block can exit early: each waits here for all that its peers will ever send it.
        """
        variant, kernel, strip = self._variant, self._kernel, self._strip
        is_async = variant.exchange == "async"
        which, parity = alternate(self._iteration, variant.slot_sets if is_async else 1)
        first, barrier = which * variant.blocks * strip, self._number * variant.slot_sets + which

        def push(task: Any) -> None:
            peer, row = divide(task, strip)
            index, (totals,) = (
                first + self._rank * strip + row,
                self._combined("warp", row, variant.layers, 1),
            )
            for slots, total in zip(self._slots("block"), totals, strict=True):
                if is_async:
                    store_async(slots, index, total, kernel.shared["barriers"], barrier, peer)
                else:
                    store_vector(cluster.map_shared(slots, peer), index, (total,))

        if is_async:
            nbytes = variant.blocks * strip * sum(each.dtype.itemsize for each in self._totals)
            when(
                kernel.thread < 1, lambda: mbarrier.arrive_expect(kernel.shared["barriers"], barrier, nbytes)
            )
        elif variant.loops:
            cluster.sync()  # every peer has read the last strip's totals
        self._share_out(variant.blocks * strip, push)
        if is_async:
            mbarrier.wait(kernel.shared["barriers"], barrier, parity, "cluster")
        else:
            cluster.sync()
        return first

    def _cells(self, part: Any) -> Sequence[Array]:
        """For each total, one part's values for this thread's rows."""
        groups = self._variant.totals_by_dtype
        return [self._scratch(each.dtype, groups[each.dtype].index(each), part) for each in self._totals]

    def _scratch(self, key: Any, *indices: Any) -> Array:
        program = self._variant.program
        position = len(program.operands) + len(program.tables.slots) + list(self._variant.scratch).index(key)
        return neighbours(
            self._kernel.arrays[position], (*indices, self._rows.position), (), self._lanes, False
        )

    def publish(self, partials: Totals) -> None:
        """Leave the cluster's totals for the later launches."""
        self._write_part(self._kernel.part, self.over_cluster(partials))

    def _write_part(self, part: Any, totals: Totals) -> None:
        def write() -> None:
            for cells, values in zip(self._cells(part), zip(*totals, strict=True), strict=True):
                store_vector(cells, 0, values)

        when(self._rows.exists & (self._rows.line + self._kernel.rank < 1), write)

    def _read_part(self, part: Any) -> Totals:
        return tuple(zip(*[load_vector(cells, 0, self._lanes) for cells in self._cells(part)], strict=True))

    def _or_start(self, condition: Any, totals: Totals) -> Totals:
        return tuple(
            [
                tuple([where(condition, *pair) for pair in zip(of_row, self.start[0], strict=True)])
                for of_row in totals
            ]
        )

    def collect(self) -> Totals:
        """What an earlier launch published. The next one combines it, and leaves that after the parts."""
        kernel = self._kernel

        def combine_and_leave() -> Totals:
            totals = self._over_parts()
            when(kernel.part < 1, lambda: self._write_part(kernel.extent.split, totals))
            return totals

        if self._number + 1 == len(self._variant.program.stages):
            return self._over_parts()
        is_left = kernel.extent.phase > self._number + 1
        return either(is_left, lambda: self._read_part(kernel.extent.split), combine_and_leave)

    def _over_parts(self) -> Totals:
        split, team = self._kernel.extent.split, self._variant.team

        def load(part: Any) -> Totals:
            return self._or_start(part < split, self._read_part(minimum(part, split - 1)))

        def add_batch(first: Any, totals: Totals) -> Totals:
            loaded = [load(first + step * team) for step in range(few)]
            return self.combine_all([totals, *loaded])

        def add_many(first: Any, totals: Totals) -> Totals:
            loaded = [self._read_part(first + step * team) for step in range(many)]
            return self.combine_all([totals, *loaded])

        many = 4 * _WORDS_AT_ONCE // (self._lanes * sum(each.dtype.itemsize for each in self._totals))
        few, rest, totals = min(PARTS_AT_ONCE, max(2, 2 * many)), 0, self.start
        if many > few:
            rest = split // (many * team) * (many * team)
            totals = loop(self._rows.line, rest, many * team, add_many, totals)
        return self._over_block(loop(rest + self._rows.line, split, few * team, add_batch, totals))
