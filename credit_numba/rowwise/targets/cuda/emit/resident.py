"""A row that stays on chip across several clusters, which exchange its totals through semaphores.

The launch is cooperative, so all its clusters run together, and there are at least as many as a row has
parts. Each takes every so many parts of the batch, in order. So the parts of the first unfinished row are
all with clusters that have nothing earlier left to do, and no wait can last.
"""

import copy
from typing import Any

import numpy as np

from credit_numba.collectives.reduce import sync_block
from credit_numba.intrinsics import cluster, fence
from credit_numba.intrinsics.arithmetic import where
from credit_numba.intrinsics.control import either, loop, when
from credit_numba.intrinsics.convert import BOOL, cast
from credit_numba.rowwise.targets.cuda.emit.passes import Row
from credit_numba.rowwise.targets.cuda.emit.worker import Worker


class ResidentWorker(Worker):
    def run(self, follows_stream: bool) -> None:
        """The first of its two launches clears the semaphores, so that a CUDA graph can replay both."""
        self._open(self._part(self.worker), follows_stream)
        either(self.extent.phase > 0, self._iterate_over_parts, self._clear)

    def _clear(self) -> None:
        arrivals, threads = self.arrays[-1], self.variant.blocks * self.variant.threads

        def clear_row(row: Any, state: None) -> None:
            for stage in range(len(self.program.stages)):
                arrivals[row, stage] = np.int32(0)

        own = self.worker * threads + self.rank * self.variant.threads + self.thread
        loop(own, self.extent.rows, self.extent.workers * threads, clear_row)

    def _part(self, number: Any) -> Row:
        """Turn to this one of the batch's parts, and return its row."""
        variant = self.variant
        self.part = number % variant.split
        self.share = self.part * variant.blocks + self.rank, variant.blocks * variant.split
        return self._row(number // variant.split)

    def _fetch(self, number: Any, iteration: Any) -> None:
        """Start bringing a later part to its tiles if those are free, and otherwise to L2."""
        row_slice = copy.copy(self)._part(number).slice
        if self.variant.loads_ahead:
            self._start_loads(row_slice, iteration)
        else:
            when(self.thread < 1, lambda: row_slice.prefetch(self.extent.lookahead))

    def _free_tiles(self) -> None:
        """Wait until all are done with the tiles, and with the last part's slots."""
        if self.variant.bulk_loaded:
            fence.proxy_async_shared()
        sync_block()

    def _iterate_over_parts(self) -> None:
        variant, workers = self.variant, self.extent.workers
        end = self.extent.rows * variant.split
        if self.program.may_exit:
            is_skipped = cast(self.arrays[self.program.skip_flag][self._part(self.worker).indices], BOOL)
            end = where(is_skipped, end * 0, end)
        if variant.meets_first:
            cluster.arrive(relaxed=True)
            cluster.wait()

        if variant.loads_ahead:
            when(self.worker < end, lambda: self._fetch(self.worker, 0))

        def one_part(number: Any, iteration: Any) -> Any:
            row, following = self._part(number), number + workers
            if variant.loads_ahead:
                self._await_loads(iteration)
                values = self._load(row, iteration)
                self._free_tiles()
            else:
                self._free_tiles()
                self._start_loads(row.slice, iteration)
                values = self._load(row, iteration)
                self._await_loads(iteration)
            # Memory would be idle while the parts wait for each other.
            if variant.loads_ahead or variant.prefetched:
                when(following < end, lambda: self._fetch(following, iteration + 1))
            self._compute(row, iteration, values, None)
            return iteration + 1

        loop(self.worker, end, workers, one_part, self.worker * 0)
