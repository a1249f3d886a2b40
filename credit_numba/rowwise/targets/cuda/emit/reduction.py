"""From each thread's partials to a row's totals: within a warp, a block, a cluster, and a split row.

This is macro code.
"""

import functools
from typing import Any

from credit_numba.collectives.fold import deposit_warp_totals, fold_slots, fold_team, read_slot, team_mask
from credit_numba.collectives.gather import all_gather, all_gather_async, write_slot
from credit_numba.collectives.reduce import sync_block
from credit_numba.intrinsics import cluster
from credit_numba.intrinsics.arithmetic import minimum, where
from credit_numba.intrinsics.control import loop, when
from credit_numba.intrinsics.device_function import inlined
from credit_numba.intrinsics.machine import Array
from credit_numba.intrinsics.ordered import add_release, load_acquire
from credit_numba.intrinsics.words import to_words
from credit_numba.kernel.limits import ALL_LANES, WARP_SIZE
from credit_numba.rowwise.staging.passes import Pass
from credit_numba.rowwise.targets.cuda.emit.folds import Folds
from credit_numba.rowwise.targets.cuda.schedule.variant import Variant

# A thread loads this many parts' totals before it uses any, to hide the latency.
_PARTS_AT_ONCE = 4


@inlined
def _await_count(counters: Array, index: int, target: int) -> None:
    while load_acquire(counters, index) < target:
        pass


def alternate(iteration: Any, sets: int) -> tuple[Any, Any]:
    """Which of one or two sets an iteration uses, and the parity of that use."""
    return iteration & (sets - 1), iteration // sets & 1


class ClusterReduction:
    """The reductions of stage `number`. Every thread of a row gets the same bits."""

    def __init__(
        self,
        variant: Variant,
        number: int,
        stage: Pass,
        shared: dict[str, Array],
        thread: Any,
        iteration: Any,
    ) -> None:
        """`iteration` counts the rows that this cluster has finished."""
        self._variant, self._number, self._shared, self._thread = variant, number, shared, thread
        self._iteration, self._reductions, self._domain = iteration, stage.reductions, stage.domain
        # Only some rows, or some iterations of a row, come to these stages. They share one set of slots.
        self._is_irregular = variant.is_fallback or stage.is_in_loop
        self.folds, self._is_online = Folds(variant.program.nodes, stage), stage.online is not None
        self.combine, self.start = self.folds.combine, self.folds.start

    def over_cluster(self, partials: Any) -> Any:
        variant = self._variant
        if variant.rows_per_block > 1:
            mask = team_mask(variant.team) if self._is_irregular else ALL_LANES
            return fold_team(partials, self.combine, variant.team, mask)
        block_totals = self._over_block(partials)
        if variant.blocks_in(self._domain) == 1:
            return block_totals()
        senders = WARP_SIZE if self._is_online else variant.blocks
        slots = self._gather(to_words(when(self._thread < senders, block_totals, partials)))
        return self._over_slots(slots, variant.blocks)

    def _over_slots(self, slots: Array, count: int) -> Any:
        """Online totals take two exponentials to combine, so the lanes of a warp share that work."""
        if not self._is_online or count == 1:
            return fold_slots(slots, count, self.start, self.combine)
        lanes = 1 << (count - 1).bit_length()
        slot = self._thread & (lanes - 1)
        own = when(slot < count, lambda: read_slot(slots, slot, self.start), otherwise=self.start)
        return self.folds.over_lanes(own, lanes)

    def _over_block(self, partials: Any) -> Any:
        """Returns a function, so that only the threads that need the totals fold them."""
        if self._is_irregular:
            sync_block()  # all have read the last totals
        name = "reused_warp_totals" if self._is_irregular else f"warp_totals_{self._number}"
        slots, threads = self._shared[name], self._variant.threads
        if self._is_online:
            words = to_words(self.folds.over_lanes(partials, WARP_SIZE))
            when(self._thread & (WARP_SIZE - 1) < 1, lambda: write_slot(slots, self._thread >> 5, words))
            sync_block()
        else:
            deposit_warp_totals(partials, self.combine, slots, self._thread, threads)
        return lambda: self._over_slots(slots, threads // WARP_SIZE)

    def _gather(self, words: Any) -> Array:
        """No block can exit early: each waits here for all that its peers will ever send it."""
        variant = self._variant
        is_first = (self._number == 0 or variant.split > 1) and not (
            variant.meets_first or self._is_irregular
        )
        if is_first:
            cluster.wait()  # every peer has started, and has initialised its mbarriers
        if variant.exchange == "async" and not self._is_irregular:
            which, parity = alternate(self._iteration, variant.slot_sets)
            slots = self._shared[f"block_totals_{self._number}"][which]
            barrier = self._number * variant.slot_sets + which
            all_gather_async(words, slots, self._shared["barriers"], barrier, parity)
            return slots
        if not is_first:
            cluster.sync()  # every peer has read the last stage's totals
        slots = self._shared["reused_block_totals" if self._is_irregular else "block_totals"]
        all_gather(words, slots)
        return slots

    def _cells(self, scratch: dict[str, Array]) -> list[tuple[Array, int]]:
        """Each reduction's array, among a split row's `[split, totals]` of each dtype, and its column."""
        program = self._variant.program
        places = {
            position: (scratch[f"totals_{dtype}"], column)
            for dtype, group in program.reductions_by_dtype.items()
            for column, position in enumerate(group)
        }
        return [places[position] for position in self._reductions]

    def publish(self, totals: Any, scratch: dict[str, Array], part: Any) -> None:
        """For one thread."""
        for (array, column), total in zip(self._cells(scratch), totals, strict=True):
            array[part, column] = total

    def over_parts(self, of_part: Any, scratch: dict[str, Array], part: Any, rank: Any) -> Any:
        """Exchange the totals of a resident row's clusters. Each adds 1 to the stage's semaphore."""
        arrivals, split = scratch["arrivals"], self._variant.split

        def post() -> None:
            self.publish(of_part, scratch, part)
            add_release(arrivals, self._number, 1)

        when(self._thread + rank < 1, post)
        when(self._thread < 1, lambda: _await_count(arrivals, self._number, split))
        sync_block()
        return self.collect(scratch, split)

    def collect(self, scratch: dict[str, Array], split: Any) -> Any:
        """Combine what all the parts have published."""
        if not self._reductions:
            return ()
        threads, cells = self._variant.threads, self._cells(scratch)

        def load(part: Any) -> Any:
            values = [array[minimum(part, split - 1), column] for array, column in cells]
            return tuple([where(part < split, *pair) for pair in zip(values, self.start, strict=True)])

        if isinstance(split, int) and split <= threads:
            return self._over_block(load(self._thread))()

        def add_batch(first: Any, totals: Any) -> Any:
            loaded = [load(first + step * threads) for step in range(_PARTS_AT_ONCE)]
            return functools.reduce(self.combine, loaded, totals)

        return self._over_block(loop(self._thread, split, _PARTS_AT_ONCE * threads, add_batch, self.start))()
