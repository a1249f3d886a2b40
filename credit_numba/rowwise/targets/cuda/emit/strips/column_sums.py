"""The sums down a strip's columns, such as the gradient of a weight."""

from collections.abc import Sequence
from typing import Any

from credit_numba.collectives.fold import fold_team, team_mask
from credit_numba.intrinsics.control import when
from credit_numba.intrinsics.vector import load_vector, store_vector
from credit_numba.kernel.limits import ALL_LANES, WARP_SIZE
from credit_numba.rowwise.targets.cuda.emit.folds import combiner
from credit_numba.rowwise.targets.cuda.emit.passes import Kernel
from credit_numba.rowwise.targets.cuda.emit.strips.slice import Column
from credit_numba.rowwise.targets.cuda.schedule.strips.variant import Strip


class StripSums:
    """A warp's sums down the columns of all the strips that it takes, in its own row of partial sums.

    A column belongs to the same thread in every strip, so the sums need no atomics, and their order is fixed.
    """

    def __init__(self, variant: Strip, kernel: Kernel, worker: Any) -> None:
        program, self._threads = variant.program, min(variant.across, WARP_SIZE)
        self._partials = [kernel.arrays[at][worker] for at in program.column_sums]
        self._zeros = tuple([program.operands[at].dtype.type(0) for at in program.column_sums])
        self._is_owner, self._add = (
            kernel.thread & self._threads - 1 < 1,
            combiner(("add",) * len(self._zeros)),
        )

    def _store(self, column: Column, sums: Sequence[Any]) -> None:
        def store() -> None:
            for partials, total in zip(self._partials, sums, strict=True):
                store_vector(partials, column.number, (total,))

        when(self._is_owner, store)

    def clear(self, columns: Sequence[Column], state: None) -> None:
        for column in columns:
            self._store(column, self._zeros)

    def so_far(self, numbers: Sequence[Any]) -> Sequence[Any]:
        def load() -> tuple[Any, ...]:
            return tuple([tuple([load_vector(each, at, 1)[0] for each in self._partials]) for at in numbers])

        return when(self._is_owner, load, otherwise=(self._zeros,) * len(numbers))

    def add(self, column: Column, terms: tuple[Any, ...]) -> None:
        """All the threads of a line call it together."""
        mask = team_mask(self._threads) if self._threads < WARP_SIZE else ALL_LANES
        self._store(column, self._add(column.extra, fold_team(terms, self._add, self._threads, mask)))
