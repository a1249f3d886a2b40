"""From the totals of each thread's run to what comes before it: in a warp, a block, a cluster, and scratch.

A scan need not commute, so everything here is combined in the order of the sweep, and slots are numbered so.
"""

import functools
from collections.abc import Sequence
from typing import Any

from credit_numba.collectives.scan import scan_lanes, value_of_lane
from credit_numba.intrinsics.arithmetic import minimum, where
from credit_numba.intrinsics.control import loop, when
from credit_numba.intrinsics.machine import Array
from credit_numba.intrinsics.vector import load_vector, store_vector
from credit_numba.kernel.limits import ALL_LANES, WARP_SIZE
from credit_numba.rowwise.targets.cuda.emit.folds import Values
from credit_numba.rowwise.targets.cuda.emit.passes import Kernel
from credit_numba.rowwise.targets.cuda.emit.strips.reduction import PARTS_AT_ONCE, StripReduction, Totals
from credit_numba.rowwise.targets.cuda.emit.strips.slice import Rows
from credit_numba.rowwise.targets.cuda.schedule.strips.variant import Strip


class StripScan(StripReduction):
    """A stage with scans. Its reductions go through the same exchange, and end as totals of the whole row."""

    def __init__(self, variant: Strip, number: int, kernel: Kernel, rows: Rows, iteration: Any) -> None:
        super().__init__(variant, number, kernel, rows, iteration)
        stage = variant.program.stages[number]
        self._direction, self._reduced = stage.direction, len(stage.reductions)
        self._scans = {at: variant.program.nodes[at] for at in variant.scans(stage)}
        self._rank = self._place(self._rank, variant.blocks)
        self._layer = self._place(self._layer, variant.layers)
        neutral = [each for scan in self._scans.values() for each in scan.primitive.neutral(scan.dtype)]
        self.start = ((*self.folds.start, *neutral),) * self._lanes

    def _place(self, index: Any, count: Any) -> Any:
        return index if self._direction > 0 else count - 1 - index

    def _state(self, of_row: Sequence[Any], node: int) -> tuple[Any, ...]:
        return tuple([value for each, value in zip(self._totals, of_row, strict=True) if each.node == node])

    def named(self, of_row: Sequence[Any]) -> Values:
        return super().named(of_row) | {at: self._state(of_row, at) for at in self._scans}

    def _combine_row(self, earlier: Sequence[Any], later: Sequence[Any]) -> tuple[Any, ...]:
        totals = self.folds.combine(earlier[: self._reduced], later[: self._reduced]) if self._reduced else ()
        for at, scan in self._scans.items():
            totals += scan.primitive.combine(self._state(earlier, at), self._state(later, at))
        return totals

    def combine(self, left: Totals, right: Totals) -> Totals:
        return tuple([self._combine_row(*pair) for pair in zip(left, right, strict=True)])

    def combine_all(self, parts: Sequence[Totals]) -> Totals:
        return functools.reduce(self.combine, parts)

    def add(self, of_row: Sequence[Any], elements: Sequence[Values], compute: Any) -> tuple[Any, ...]:
        totals = super().add(of_row[: self._reduced], elements, compute)
        for at, scan in self._scans.items():
            terms = [tuple([values[row] for row in scan.operands]) for values in elements]
            totals += functools.reduce(scan.primitive.combine, terms, self._state(of_row, at))
        return totals

    def _joined(self, reduced: Totals, scanned: Totals) -> Totals:
        """The reductions of one, and the scans of the other."""
        count = self._reduced
        return tuple([(*a[:count], *b[count:]) for a, b in zip(reduced, scanned, strict=True)])

    def _in_warp(self, partials: Totals) -> tuple[Totals, Totals]:
        """What comes before this thread in its warp, and the warp's totals."""
        across, lane = self._variant.across, self._kernel.thread & WARP_SIZE - 1
        if across >= WARP_SIZE:
            return self.start, partials
        lines, step = WARP_SIZE // across, self._direction * across
        place = self._place(lane // across, lines)
        so_far = [
            scan_lanes(each, self._combine_row, ALL_LANES, lane, place, lines, step) for each in partials
        ]
        before, totals = [
            tuple([value_of_lane(ALL_LANES, each, source) for each in so_far])
            for source in (lane - step, lane + (lines - 1 - place) * step)
        ]
        return self._or_start(place > 0, before), totals

    def _after(self, level: str, first: Any, count: Any, later: Totals) -> Totals:
        """`count` sets of totals, from element `first` of the level's slots, and then `later`."""

        def one_set(at: Any, totals: Totals) -> Totals:
            return self.combine(totals, self._read(level, first + at * self._strip + self._own, self._lanes))

        return self.combine(loop(0, count, 1, one_set, self.start), later)

    def _prefixed(self, partials: Totals, blocks: int, needs_totals: bool) -> tuple[Totals, Totals]:
        """What comes before this thread among so many blocks, and if needed their totals."""
        (before, totals), layers = self._in_warp(partials), self._variant.layers
        if layers == 1 and blocks == 1:
            return before, totals
        self._deposit(totals)
        before, level, first, count = self._after("warp", 0, self._layer, before), "warp", 0, layers
        if blocks > 1:
            level, first, count = "block", self._gather(), blocks
            before = self._after(level, first, self._rank, before)
        return before, self._fold(level, first, count) if needs_totals else self.start

    def over_cluster(self, partials: Totals) -> Totals:
        before, totals = self._prefixed(partials, self._variant.blocks, self._reduced > 0)
        return self._joined(totals, before)

    def _run_cells(self) -> list[Array]:
        """For each member of the scans, where this thread keeps what comes before it in its part."""
        line = self._kernel.rank * self._variant.team + self._rows.line
        return [self._scratch(each, self._kernel.part, line) for each in self._totals[self._reduced :]]

    def publish(self, partials: Totals) -> None:
        before, totals = self._prefixed(partials, self._variant.blocks, True)
        members = list(zip(*before, strict=True))[self._reduced :]

        def write() -> None:
            for cells, values in zip(self._run_cells(), members, strict=True):
                store_vector(cells, 0, values)

        when(self._rows.exists, write)
        self._write_part(self._kernel.part, totals)

    def collect(self) -> Totals:
        """Each line takes an unbroken run of the parts. The scans count only those before this cluster's."""
        split, team = self._kernel.extent.split, self._variant.team
        share, own = (split + (team - 1)) // team, self._place(self._kernel.part, split)
        first = self._place(self._rows.line, team) * share
        end = minimum(first + share, split if self._reduced else own)
        loaded = zip(*[load_vector(cells, 0, self._lanes) for cells in self._run_cells()], strict=True)
        in_part = tuple([(*self.folds.start, *each) for each in loaded])

        def load(place: Any) -> Totals:
            totals = self._read_part(self._place(where(place < end, place, first), split))
            totals = self._or_start(place < end, totals)
            return self._joined(totals, self._or_start(place < own, totals)) if self._reduced else totals

        def add_batch(place: Any, totals: Totals) -> Totals:
            return functools.reduce(
                self.combine, [load(place + step) for step in range(PARTS_AT_ONCE)], totals
            )

        _, totals = self._prefixed(loop(first, end, PARTS_AT_ONCE, add_batch, self.start), 1, True)
        return self.combine(totals, in_part)
