"""One thread's work on a strip: each stage, and then the writes."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import cuda

from credit_numba.intrinsics.arithmetic import OPERATIONS, where
from credit_numba.intrinsics.assertion import fail
from credit_numba.intrinsics.control import either, when
from credit_numba.intrinsics.convert import BOOL, cast, cast_all
from credit_numba.intrinsics.device_function import inlined
from credit_numba.intrinsics.indices import opaque
from credit_numba.rowwise.frontend.arguments import Role
from credit_numba.rowwise.staging.passes import Pass
from credit_numba.rowwise.staging.sweeps import StraightLine
from credit_numba.rowwise.targets.cuda.emit.folds import folded
from credit_numba.rowwise.targets.cuda.emit.passes import Kernel
from credit_numba.rowwise.targets.cuda.emit.row_slice import Piece
from credit_numba.rowwise.targets.cuda.emit.strips.reduction import StripReduction, Totals
from credit_numba.rowwise.targets.cuda.emit.strips.scan import StripScan
from credit_numba.rowwise.targets.cuda.emit.strips.slice import Column, Rows, StripSlice
from credit_numba.rowwise.targets.cuda.emit.sweep import Sweeper, Values
from credit_numba.rowwise.targets.cuda.schedule.strips.variant import Strip

_not = OPERATIONS["invert"]
Carries = tuple[tuple[Any, ...], ...]  # for each of a thread's rows, the state of each scan in a pass


@inlined
def _in_any_thread(flag: bool) -> bool:
    return cuda.syncthreads_or(int(flag)) != 0


class _RowOf:
    """One of a thread's rows, as a `Sweeper` reads it at any column."""

    def __init__(self, part: StripSlice, lane: int) -> None:
        self.element = lambda position, column: part.element(position, lane, column)


class _RowSweeper(Sweeper):
    def __init__(self, variant: Strip, slices: Sequence[_RowOf], values: Values, is_active: Any) -> None:
        super().__init__(variant.program, slices, (), None, values)
        self._variant, self._is_active = variant, is_active

    def load(self, node: int, index: Any) -> Any:
        """An idle row's totals mean nothing, so an index that follows from them may lie anywhere."""
        if node not in self._program.tables.slot_of:
            return super().load(node, where(self._is_active, index, np.int64(0)))
        # An idle thread has the position of a row whose table another cluster may be writing.
        read = functools.partial(self._slices[0].element, self._variant.table_position(node), index)
        return when(self._is_active, read, otherwise=self._program.nodes[node].dtype.type(0))


class StripPasses:
    def __init__(self, variant: Strip, kernel: Kernel, rows: Rows, iteration: Any, given: Any) -> None:
        """`given(program, rows, lane)` is what a row starts with. `iteration` counts finished strips."""
        self._variant, self._program, self._kernel = variant, variant.program, kernel
        self._iteration, self._given, self._lanes = iteration, given, range(variant.addressing.lanes)
        self._values: list[Values] = [given(self._program, rows, lane) for lane in self._lanes]
        self._remembered: dict[tuple[int | None, int], Values] = {}  # by register and lane
        self._take(rows)

    def _take(self, rows: Rows) -> None:
        domains = map(self._variant.in_domain, range(self._program.domains))
        self._rows, self.slices = rows, [StripSlice(each, self._kernel, rows) for each in domains]
        self._sweepers = [
            _RowSweeper(
                self._variant, [_RowOf(each, lane) for each in self.slices], values, rows.is_active(lane)
            )
            for lane, values in enumerate(self._values)
        ]

    def run(self, number: int = 0) -> None:
        """From stage `number` on. With split rows, one launch runs each, and later ones know its totals."""
        stages, phase = self._program.stages, self._kernel.extent.phase
        for sweeper in self._sweepers:
            (*stages, *self._program.region.writes)[number].prologue.run(sweeper.values, sweeper.load)
        if number == len(stages):
            return self._finish()
        stage, has_totals = stages[number], bool(self._variant.totals(stages[number]))
        kind = StripScan if self._variant.scans(stage) else StripReduction
        reduction = kind(self._variant, number, self._kernel, self._rows, self._iteration)

        def go_on(totals: Totals) -> None:
            for sweeper, of_row in zip(self._sweepers, totals, strict=True):
                sweeper.values.update(reduction.named(of_row))
                reduction.folds.finish(sweeper.values, sweeper.load)
            self.run(number + 1)

        def sweep(finish: Callable[[Totals], Any]) -> Any:
            partials = self._partials(stage, reduction)
            return finish(partials) if has_totals else None

        if self._variant.skips(stage):
            return go_on(reduction.start)
        if self._variant.split == 1:
            totals = sweep(reduction.over_cluster)
            if self._program.tables.needs_barrier(stage):
                reduction.share_tables()
            return go_on(totals or reduction.start)
        return either(
            phase > number,
            lambda: go_on(reduction.collect() if has_totals else reduction.start),
            lambda: sweep(reduction.publish),
        )

    def _carries(self, sweep: Pass) -> Carries:
        """What comes before this thread's run."""
        totals = [self._program.nodes[at].operands[-1] for at in sweep.body.lane_steps]
        return tuple([tuple([values[at] for at in totals]) for values in self._values])

    def _in_pass(self, sweep: Pass, column: Column, lane: int, carries: list[Any]) -> Values:
        """An element's values, starting from any that an earlier stage left in registers."""
        stages, rests = self._variant.remembered
        known = self._remembered.get((column.register, lane))
        values = self._element(sweep.body if known is None else rests[sweep], column, lane, carries, known)
        if column.register is not None and sweep in stages:
            self._remembered[column.register, lane] = values
        return values

    def _element(
        self, body: StraightLine, column: Column, lane: int, carries: list[Any], assumed: Values | None = None
    ) -> Values:
        """It moves the row's `carries` past the column."""
        inputs = {
            at: row[lane : lane + 1] for at, row in column.inputs.items() if at < len(self._program.inputs)
        }
        stored = {at: column.inputs[self._variant.table_position(at)][lane] for at in body.tables}
        piece, assumed = Piece(column.number, 1, inputs), stored | (assumed or {})
        return self._sweepers[lane].computed(body, piece, carries, assumed).elements[0]

    def _partials(self, stage: Pass, reduction: StripReduction) -> Totals:
        def of_row(columns: Sequence[Column], lane: int, partials: Any, before: Any) -> Any:
            def compute(body: StraightLine, assumed: Values) -> list[Values]:
                return [self._element(body, each, lane, carries, assumed) for each in columns]

            carries = list(before)
            elements = [self._in_pass(stage, each, lane, carries) for each in columns]
            return reduction.add(partials, elements, compute), tuple(carries), elements

        def add(columns: Sequence[Column], state: tuple[Totals, Carries]) -> Any:
            rows = [of_row(columns, *each) for each in zip(self._lanes, *state, strict=True)]
            partials, carries, elements = zip(*rows, strict=True)
            for at in self._variant.stores(stage):
                position, row = self._variant.table_position(at), self._program.nodes[at].operands[0]
                for column, *of_rows in zip(columns, *elements, strict=True):
                    part.store(position, column, tuple([values[row] for values in of_rows]))
            return partials, carries

        def merge(first: Any, second: Any) -> Any:
            return reduction.combine(first[0], second[0]), second[1]

        part, start = self.slices[stage.domain or 0], (reduction.start, self._carries(stage))
        return part.sweep(stage, add, start, merge)[0]

    def _finish(self) -> None:
        if (fallback := self._variant.fallback) is None:
            return self._write()
        rows, kernel = self._rows, self._kernel
        is_usual = [values[self._program.is_usual] for values in self._values]
        is_unusual = tuple([rows.exists & _not(each) for each in is_usual])

        def fall_back() -> None:
            # Values that it shared with the usual rows' code would take registers from that.
            apart = kernel._replace(thread=opaque(kernel.thread), part=0)
            unusual = rows._replace(line=opaque(rows.line), chosen=is_unusual)
            StripPasses(fallback, apart, unusual, self._iteration, self._given).run()

        def row_by_row() -> None:
            """The usual rows keep their bits. The first cluster of a split strip takes all of the others."""
            usual, chosen = copy.copy(self), tuple([rows.exists & each for each in is_usual])
            usual._take(rows._replace(line=opaque(rows.line), chosen=chosen))
            usual._write()
            when(kernel.part < 1, fall_back) if self._variant.split > 1 else fall_back()

        has_unusual = _in_any_thread(functools.reduce(OPERATIONS["bitwise_or"], is_unusual))
        return either(_not(has_unusual), self._write, row_by_row)

    def _write(self) -> None:
        program, kernel, rows = self._program, self._kernel, self._rows
        outputs = enumerate(program.outputs, len(program.inputs))
        per_row = {at: output for at, output in outputs if output.role is Role.PER_ROW}

        def write_per_row_values(lane: int) -> None:
            values = self._values[lane]
            for check, message in program.checks:
                when(_not(values[check]), functools.partial(fail, message))
            for position, output in per_row.items():
                kernel.arrays[position][rows.at(lane)] = cast(values[output.node], output.dtype)

        def write_rows() -> None:
            for sweep in filter(lambda sweep: sweep.writes, program.region.writes):
                part, visit = self.slices[sweep.domain or 0], functools.partial(self._write_columns, sweep)
                if kernel.sums and sweep.domain == 0:
                    part.sweep_together(sweep, visit, self._carries(sweep), kernel.sums.so_far)
                else:
                    part.sweep(sweep, visit, self._carries(sweep))

        is_first = rows.line + kernel.rank + kernel.part < 1
        for lane in self._lanes if per_row or program.checks else ():
            when(is_first & rows.is_active(lane), functools.partial(write_per_row_values, lane))
        if program.skip_flag is None or program.may_exit:
            return write_rows()
        return when(_not(cast(self._values[0][program.inputs[program.skip_flag].node], BOOL)), write_rows)

    def _write_columns(self, sweep: Pass, columns: Sequence[Column], before: Carries) -> Carries:
        program, carries = self._program, list(map(list, before))

        def store(column: Column, elements: Sequence[Values]) -> None:
            for number in sweep.writes:
                if (output := program.outputs[number]).role is Role.ROW:
                    results = cast_all([values[output.node] for values in elements], output.dtype)
                    self.slices[output.domain].store(len(program.inputs) + number, column, results)

        def compute(column: Column) -> list[Values]:
            return [self._in_pass(sweep, column, lane, carries[lane]) for lane in self._lanes]

        # No load can move ahead of a store, so a batch that fetches is computed before any of it is stored.
        computed = (
            list(map(compute, columns)) if self._variant.fetched_bytes(sweep) else map(compute, columns)
        )
        for column, elements in zip(columns, computed, strict=True):
            if column.extra is None:
                store(column, elements)
                continue
            when(self._rows.exists, functools.partial(store, column, elements))
            terms = [self._summed(program.operands[at].node, elements) for at in program.column_sums]
            self._kernel.sums.add(column, tuple(terms))
        return tuple(map(tuple, carries))

    def _summed(self, term: int, elements: Sequence[Values]) -> Any:
        """Over those of this thread's rows that count."""
        nodes, chosen = self._program.nodes, self._rows.chosen
        zero = nodes[term].dtype.type(0)
        if chosen is None:
            return where(self._rows.exists, folded(nodes, "add", term, elements), zero)
        terms = [where(counts, values[term], zero) for counts, values in zip(chosen, elements, strict=True)]
        return functools.reduce(OPERATIONS["add"], terms)
