"""A worker's sums down the columns of all the rows that it takes. This is macro code.

A column belongs to the same thread in every row, so the sums need no atomics, and their order is fixed.
They stay in registers where sweeps are unrolled, and otherwise in the worker's own row of partial sums.
"""

from collections.abc import Sequence
from typing import Any

from credit_numba.rowwise.targets.cuda.emit.row_slice import Piece, RowSlice
from credit_numba.rowwise.targets.cuda.schedule.variant import Variant

# For each unrolled step, each summed output, and each lane.
Held = tuple[tuple[tuple[Any, ...], ...], ...]


class ColumnSums:
    def __init__(self, variant: Variant, partials: RowSlice) -> None:
        """`partials` is the slice of any row: only its summed outputs are used."""
        program, lanes = variant.program, variant.addressing.lanes
        self._slice, self._positions = partials, program.column_sums
        self._zeros = [program.outputs[at - len(program.inputs)].dtype.type(0) for at in self._positions]
        self.start: Held = (tuple([(zero,) * lanes for zero in self._zeros]),) * variant.summed_vectors

    def _is_held(self, piece: Piece) -> bool:
        return piece.step is not None and bool(self.start)

    def _store(self, piece: Piece, sums: Sequence[Sequence[Any]]) -> None:
        for position, lanes in zip(self._positions, sums, strict=True):
            self._slice.store(position, piece.column, lanes)

    def clear(self) -> None:
        def clear_pieces(pieces: Sequence[Piece], state: None) -> None:
            for piece in pieces:
                if not self._is_held(piece):
                    self._store(piece, [(zero,) * piece.length for zero in self._zeros])

        self._slice.sweep((), clear_pieces)

    def so_far(self, piece: Piece, held: Held) -> Sequence[tuple[Any, ...]]:
        if piece.step is not None and self._is_held(piece):
            return held[piece.step]
        return [self._slice.load(position, piece.column, piece.length) for position in self._positions]

    def updated(self, piece: Piece, held: Held, sums: tuple[tuple[Any, ...], ...]) -> Held:
        if self._is_held(piece):
            return tuple([sums if step == piece.step else before for step, before in enumerate(held)])
        self._store(piece, sums)
        return held

    def finish(self, held: Held) -> None:
        def store_pieces(pieces: Sequence[Piece], state: None) -> None:
            for piece in filter(self._is_held, pieces):
                self._store(piece, self.so_far(piece, held))

        if held:
            self._slice.sweep((), store_pieces)
