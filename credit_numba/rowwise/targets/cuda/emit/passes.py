"""One thread's work on a loaded row: reduce and exchange once per stage, then write. This is macro code."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from credit_numba.intrinsics.arithmetic import OPERATIONS, multiply_add
from credit_numba.intrinsics.assertion import fail
from credit_numba.intrinsics.control import either, when
from credit_numba.intrinsics.convert import BOOL, INT32, INT64, cast, cast_all
from credit_numba.intrinsics.machine import Array
from credit_numba.rowwise.frontend.arguments import Role
from credit_numba.rowwise.staging.program import INDEX_OUTSIDE, Pass
from credit_numba.rowwise.targets.cuda.emit.column_sums import ColumnSums
from credit_numba.rowwise.targets.cuda.emit.reduction import Totals
from credit_numba.rowwise.targets.cuda.emit.row_slice import Piece, RowSlice
from credit_numba.rowwise.targets.cuda.schedule.geometry import Extent
from credit_numba.rowwise.targets.cuda.schedule.variant import Variant


class Row(NamedTuple):
    number: Any
    indices: tuple[Any, ...]
    slice: RowSlice
    exists: Any  # None if it is certain to


class Passes:
    def __init__(
        self,
        variant: Variant,
        extent: Extent,
        arrays: Sequence[Array],
        shared: dict[str, Array],
        row: Row,
        place: tuple[Any, Any, Any, Any],
        sums: ColumnSums | None,
    ) -> None:
        """`place` is the thread, its block's rank, its cluster's part of a split row, and the turn."""
        self.variant, self.program, self.extent = variant, variant.program, extent
        self.arrays, self.shared, self.row, self.sums = arrays, shared, row, sums
        self.thread, self.rank, self.part, self.turn = place
        self.outputs = dict(enumerate(self.program.outputs, len(self.program.inputs)))
        self.values: dict[int, Any] = {}

    def run(self, values: dict[int, Any], held: Any, fall_back: Callable[[], Any] | None = None) -> Any:
        """`values` has the parameters and per-row inputs. It returns the new `held` column sums.

        `fall_back` computes and writes an unusual row, and returns those sums too.
        """
        self.values = values
        for number, stage in enumerate(self.program.stages):
            self._begin(number)
            self.values.update(zip(stage.reductions, self._totals(number, stage), strict=True))
        self._begin(last := len(self.program.stages))

        def finish() -> Any:
            if self.program.fallback is None:
                return self._write(self.program.passes[last], held)
            is_usual = self.values[self.program.is_usual]
            return either(is_usual, lambda: self._write(self.program.passes[last], held), fall_back)

        if self.variant.split == 1:
            return finish()
        return when(self.extent.phase > last - 1, finish, otherwise=held)

    def _gather(self, node: int, column: Any) -> Any:
        position = next(at for at, operand in enumerate(self.program.inputs) if operand.node == node)
        return self.row.slice.element(position, column)

    def _begin(self, number: int) -> None:
        self.program.passes[number].prologue.run(self.values, self._gather)
        self.row.slice.backwards = self.variant.split > 1 and number % 2 == 1 and not self.sums

    def _totals(self, number: int, stage: Pass) -> Any:
        """With split rows, one launch reduces each stage, and only the later ones know its totals."""
        totals = Totals(self.variant, number, self.shared, self.thread, self.turn)
        if self.variant.split == 1:
            return self._reduce(stage, totals)
        scratch = [array[self.row.number] for array in self.arrays[max(self.outputs) + 1 :]]

        def reduce_part() -> None:
            of_part = self._reduce(stage, totals)
            when(self.thread + self.rank < 1, lambda: totals.publish(of_part, scratch, self.part))

        phase = self.extent.phase
        when((phase > number - 1) & (phase < number + 1), reduce_part)
        return when(phase > number, lambda: totals.collect(scratch, self.extent.split), totals.start)

    def _elements(self, sweep: Pass, piece: Piece) -> list[dict[int, Any]]:
        """The pass's values for each element of a piece."""
        inputs, elements = self.program.inputs, []
        # Subtracted once for the piece, which leaves each element one 32-bit comparison.
        marks = {
            at: cast(self.values[column] - piece.column, INT32) for at, column in sweep.body.column_marks
        }
        for lane in range(piece.length):
            values = {inputs[position].node: lanes[lane] for position, lanes in piece.inputs.items()}
            if self.program.columns is not None:
                values[self.program.columns] = cast(piece.column + lane, INT64)
            for position, marked in marks.items():
                values[position] = OPERATIONS["equal"](marked, np.int32(lane))
            elements.append(sweep.body.run(self.values | values))
        return elements

    def _combine(self, operation: str, total: Any, term: int, values: dict[int, Any]) -> Any:
        node = self.program.nodes[term]
        if (operation, node.op, node.dtype.kind) == ("add", "multiply", "f"):
            return multiply_add(*[values[factor] for factor in node.operands], total)
        return OPERATIONS[operation](total, values[term])

    def _reduce(self, stage: Pass, totals: Totals) -> tuple[Any, ...]:
        def fold(reduction: int, elements: Sequence[dict[int, Any]]) -> Any:
            node = self.program.nodes[reduction]
            total = elements[0][node.operands[0]]
            for values in elements[1:]:
                total = self._combine(node.detail, total, node.operands[0], values)
            return total

        def accumulate(pieces: Sequence[Piece], partials: Any) -> Any:
            elements = [values for piece in pieces for values in self._elements(stage, piece)]
            return totals.combine(
                partials, tuple([fold(reduction, elements) for reduction in stage.reductions])
            )

        return totals.over_cluster(
            self.row.slice.sweep(stage.inputs, accumulate, totals.start, totals.combine)
        )

    def _add_to_sums(self, sums: ColumnSums, piece: Piece, elements: list[dict[int, Any]], held: Any) -> Any:
        added = [
            tuple(
                [
                    self._combine("add", total, self.outputs[at].node, values)
                    for total, values in zip(totals, elements, strict=True)
                ]
            )
            for at, totals in zip(self.program.column_sums, sums.so_far(piece, held), strict=True)
        ]
        return sums.updated(piece, held, tuple(added))

    def _write(self, last: Pass, held: Any) -> Any:
        rows = {at: output for at, output in self.outputs.items() if output.role is Role.ROW}
        per_row = {at: output for at, output in self.outputs.items() if output.role is Role.PER_ROW}

        def write_rows(pieces: Sequence[Piece], held: Any) -> Any:
            for piece in pieces:
                elements = self._elements(last, piece)
                for position, output in rows.items():
                    results = cast_all([values[output.node] for values in elements], output.dtype)
                    self.row.slice.store(position, piece.column, results)
                if self.sums:
                    held = self._add_to_sums(self.sums, piece, elements, held)
            return held

        def write_per_row_values() -> None:
            for position, output in per_row.items():
                self.arrays[position][self.row.indices] = cast(self.values[output.node], output.dtype)

        is_first = self.thread + self.rank + self.part < 1
        is_first = is_first if self.row.exists is None else is_first & self.row.exists
        for check in self.program.index_checks:
            when(is_first & OPERATIONS["invert"](self.values[check]), lambda: fail(INDEX_OUTSIDE))
        if self.program.skip is not None and not self.program.may_exit:
            is_wanted = OPERATIONS["invert"](
                cast(self.values[self.program.inputs[self.program.skip].node], BOOL)
            )
            held = when(
                is_wanted, lambda: self.row.slice.sweep(last.inputs, write_rows, held), otherwise=held
            )
        elif rows or self.sums:
            held = self.row.slice.sweep(last.inputs, write_rows, held)
        if per_row:
            when(is_first, write_per_row_values)
        return held
