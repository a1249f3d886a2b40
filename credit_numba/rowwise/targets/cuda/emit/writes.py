"""One thread's writes of rows, column sums, patches and per-row values. This is macro code."""

import functools
from collections.abc import Sequence
from typing import Any

from credit_numba.intrinsics.arithmetic import OPERATIONS
from credit_numba.intrinsics.assertion import fail
from credit_numba.intrinsics.control import when
from credit_numba.intrinsics.convert import BOOL, cast, cast_all
from credit_numba.rowwise.frontend.arguments import Role
from credit_numba.rowwise.staging.passes import Pass
from credit_numba.rowwise.targets.cuda.emit.folds import combined
from credit_numba.rowwise.targets.cuda.emit.sweep import Collect, Computed, Sweeper, on_real_pieces
from credit_numba.rowwise.targets.cuda.emit.table_barriers import TableBarriers
from credit_numba.rowwise.targets.cuda.emit.tables import (
    store_each,
)
from credit_numba.rowwise.targets.cuda.schedule.variant import Variant


class Writer:
    def __init__(self, variant: Variant, kernel: Any, row: Any, sweeper: Sweeper) -> None:
        """`kernel` and `row` are those of the `Passes`, whose sweeper has the per-row values."""
        self.variant, self.program, self.kernel, self.row = variant, variant.program, kernel, row
        self.sweeper, self.values, self._barriers = sweeper, sweeper.values, TableBarriers(variant)

    def _write_rows(self, sweep: Pass, pieces: Sequence[Computed], held: Any) -> Any:
        program, sums = self.program, self.kernel.sums
        for piece, elements in pieces:
            for number in sweep.writes:
                output, position = program.outputs[number], len(program.inputs) + number
                if output.role is not Role.ROW:
                    continue
                row_slice = self.row.slices[output.domain]
                results = cast_all([values[output.node] for values in elements], output.dtype)
                if output.every == 1:
                    row_slice.store(position, piece.column, results)
                else:
                    store_each(
                        functools.partial(row_slice.store_element, position), piece, results, output.every
                    )
            if sums and sweep.domain == 0:
                added = [
                    tuple(
                        [
                            combined(program.nodes, "add", total, program.operands[at].node, values)
                            for total, values in zip(totals, elements, strict=True)
                        ]
                    )
                    for at, totals in zip(program.column_sums, sums.so_far(piece, held), strict=True)
                ]
                held = sums.updated(piece, held, tuple(added))
        return held

    def _patch(self, number: int, pieces: Sequence[Computed], nothing: None) -> None:
        output, position = self.program.outputs[number], len(self.program.inputs) + number
        for _, elements in pieces:
            for column, value in [[values[at] for at in output.patch] for values in elements]:
                self.row.slices[output.domain].store_element(position, column, cast(value, output.dtype))

    def run(self, held: Any) -> Any:
        """It returns the new `held` column sums."""
        program, kernel, writes = self.program, self.kernel, self.program.region.writes
        outputs = enumerate(program.outputs, len(program.inputs))
        per_row = {at: output for at, output in outputs if output.role is Role.PER_ROW}

        def write(sweep: Pass, collect: Collect, state: Any = None) -> Any:
            run = functools.partial(self.sweeper.sweep, sweep, on_real_pieces(collect), state)
            return when(kernel.rank < 1, run, state) if self.variant.replicates(sweep.domain) else run()

        def write_rows(held: Any) -> Any:
            for sweep in filter(lambda sweep: sweep.writes, writes):
                held = write(sweep, functools.partial(self._write_rows, sweep), held)
            for sweep in writes:
                if sweep.patches is not None:
                    self._barriers.sync()  # other threads filled those columns
                    write(sweep, functools.partial(self._patch, sweep.patches))
            return held

        def write_per_row_values() -> None:
            for position, output in per_row.items():
                kernel.arrays[position][self.row.indices] = cast(self.values[output.node], output.dtype)

        is_first = kernel.thread + kernel.rank + kernel.part < 1
        is_first = is_first if self.row.exists is None else is_first & self.row.exists
        for check, message in program.checks:
            when(is_first & OPERATIONS["invert"](self.values[check]), functools.partial(fail, message))
        if program.skip_flag is not None and not program.may_exit:
            is_wanted = OPERATIONS["invert"](cast(self.values[program.inputs[program.skip_flag].node], BOOL))
            held = when(is_wanted, lambda: write_rows(held), otherwise=held)
        else:
            held = write_rows(held)
        if per_row:
            when(is_first, write_per_row_values)
        if any(map(self._barriers.reaches_peers, writes)) and self.variant.split == 1:
            self._barriers.sync()  # no block may exit, or start its next row, while a peer reads its tables
        return held
