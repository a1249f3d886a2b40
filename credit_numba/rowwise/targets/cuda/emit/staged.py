"""Narrow rows that a block copies to shared memory, and back, as one unbroken run. This is macro code."""

import functools
from typing import Any

from credit_numba.collectives.reduce import sync_block
from credit_numba.intrinsics import dependent_launch, fence, mbarrier
from credit_numba.intrinsics.arithmetic import minimum
from credit_numba.intrinsics.asynchronous import bulk_load
from credit_numba.intrinsics.control import loop, when
from credit_numba.intrinsics.indices import short
from credit_numba.intrinsics.machine import Array
from credit_numba.intrinsics.vector import VECTOR_BYTES, load_vector, store_vector
from credit_numba.intrinsics.views import rows_from, window
from credit_numba.rowwise.targets.cuda.emit.passes import Row
from credit_numba.rowwise.targets.cuda.emit.places import INDEX_BITS
from credit_numba.rowwise.targets.cuda.emit.worker import Worker
from credit_numba.rowwise.targets.cuda.schedule.staged.variant import Staged


class StagedWorker(Worker):
    """A team past the last row computes that row again, into a copy that is never stored."""

    variant: Staged

    def run(self, follows_stream: bool) -> None:
        variant = self.variant
        if follows_stream:
            dependent_launch.wait_for_previous_kernel()
            when(self.extent.is_followed > 0, dependent_launch.let_next_kernel_start)
        if variant.staged_inputs:
            self._copy_in()
        row = self._row(self.worker)
        self._compute(row, 0, self._load(row, 0), None)
        if variant.staged_outputs:
            sync_block()
        for position in variant.staged_outputs:
            self._copy_out(position)

    @property
    def _team(self) -> Any:
        return short(self.worker & (self.variant.rows_per_block - 1))

    @property
    def _in_block(self) -> Any:
        """This thread's place."""
        return short(self._team * self.variant.team + self.thread)

    def _run(self, position: int) -> tuple[Array, Array, Any, Any]:
        """The block's rows in memory and on chip, their elements, and how many of those fill vectors."""
        first = self.worker & -self.variant.rows_per_block & INDEX_BITS
        rows = minimum(self.extent.rows - first, self.variant.rows_per_block)
        count, copy = short(short(rows) * short(self.extent.width)), self.shared[f"rows_{position}"]
        return rows_from(self.arrays[position], first, count), copy, count, count & -self._lanes(position)

    def _lanes(self, position: int) -> int:
        return VECTOR_BYTES // self.program.operands[position].dtype.itemsize

    def _copy_rest(self, destination: Array, source: Array, count: Any, whole: Any) -> None:
        """Only the last block can have elements beyond its vectors."""
        at = short(whole + self._in_block)
        when(at < count, lambda: store_vector(destination, at, load_vector(source, at, 1)))

    def _copy_in(self) -> None:
        runs, barriers = {at: self._run(at) for at in self.variant.staged_inputs}, self.shared["barriers"]

        def start() -> None:
            mbarrier.init(barriers, 0, 1)
            fence.mbarrier_init()
            nbytes = sum([run[-1] * (VECTOR_BYTES // self._lanes(at)) for at, run in runs.items()])
            mbarrier.arrive_expect(barriers, 0, nbytes)
            for source, copy, _, whole in runs.values():
                when(whole > 0, functools.partial(bulk_load, copy, window(source, 0, whole), barriers, 0))

        when(self._in_block < 1, start)
        for source, copy, count, whole in runs.values():
            self._copy_rest(copy, source, count, whole)
        sync_block()
        mbarrier.wait(barriers, 0, 0, "block")

    def _copy_out(self, position: int) -> None:
        (result, copy, count, whole), lanes = self._run(position), self._lanes(position)

        def one_vector(at: Any, state: None) -> None:
            store_vector(result, short(at), load_vector(copy, short(at), lanes))

        loop(self._in_block * lanes, whole, self.variant.threads * lanes, one_vector)
        self._copy_rest(result, copy, count, whole)

    def _row(self, number: Any, certainly: bool = False) -> Row:
        last = minimum(number, self.extent.rows - 1) & INDEX_BITS
        return Row(last, (last,), self._slices((last,), None), self.worker < self.extent.rows)

    def _row_of(self, position: int, indices: tuple[Any, ...]) -> Array:
        variant, width = self.variant, short(self.extent.width)
        if position not in variant.staged:
            return super()._row_of(position, indices)
        own = self._team if position in variant.staged_outputs else indices[0] & (variant.rows_per_block - 1)
        return window(self.shared[f"rows_{position}"], short(short(own) * width), width)
