"""One pass's straight-line code, run on a thread's pieces of the row. This is macro code."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from credit_numba.intrinsics.arithmetic import OPERATIONS, where
from credit_numba.intrinsics.control import when
from credit_numba.intrinsics.convert import INT32, INT64, cast
from credit_numba.intrinsics.literals import literal_element
from credit_numba.rowwise.ir.steps import Elements
from credit_numba.rowwise.staging.program import Program
from credit_numba.rowwise.staging.sweeps import StraightLine, swept_nodes, swept_operands
from credit_numba.rowwise.targets.cuda.emit.folds import Values
from credit_numba.rowwise.targets.cuda.emit.row_slice import Piece


class Computed(NamedTuple):
    piece: Piece
    elements: list[Values]


# Takes computed pieces and the state so far, and returns the new state.
Collect = Callable[[Sequence[Computed], Any], Any]


class Sweeper:
    """`values` has the per-row values that are known so far. Only lane steps use the `Lanes`."""

    def __init__(
        self, program: Program, slices: Sequence[Any], tables: Sequence[Any], lanes: Any, values: Values
    ) -> None:
        self._program, self._slices, self._tables = program, slices, tables
        self.lanes, self.values = lanes, values

    def table(self, node: int) -> Any:
        return self._tables[self._program.tables.slot_of[node]]

    def load(self, node: int, index: Any) -> Any:
        program, array = self._program, self._program.nodes[node]
        if array.op == "literal":
            return literal_element(array.primitive.data, array.dtype, index)
        if array.op != "input":
            return self.table(node).load(index)
        position = next(at for at, operand in enumerate(program.inputs) if operand.node == node)
        return cast(self._slices[array.extent].element(position, index), array.dtype)

    def sweep(self, sweep: Any, collect: Collect, start: Any = None, merge: Any = None) -> Any:
        """`sweep` is a `Pass`. `merge` combines two states that both began as `start`."""
        row_slice, body, nodes = self._slices[sweep.domain], sweep.body, self._program.nodes
        if not sweep.direction:
            return row_slice.sweep(
                sweep.inputs, lambda pieces, state: collect(_Lazily(self, body, pieces), state), start, merge
            )

        def visit(pieces: Sequence[Piece], states: Any) -> Any:
            carries, computed = list(states[0]), []
            for piece in pieces:
                computed.append(self.computed(body, piece, carries))
            return tuple(carries), collect(computed, states[1])

        carries = [
            nodes[at].primitive.start(
                *[self.values[each] for each in nodes[at].operands if not nodes[each].is_row]
            )
            for at in body.lane_steps
        ]
        return row_slice.sweep_in_step(sweep.inputs, visit, (tuple(carries), start), sweep.direction)[1]

    def computed(
        self, body: StraightLine, piece: Piece, carries: Any = None, assumed: Values | None = None
    ) -> Computed:
        """It updates `carries`, the state of each lane step. `assumed` stands in for some nodes' values."""

        def load(node: int, index: Any) -> Any:
            # Past the row's end, an index that is known to be inside its array need not be.
            return self.load(
                node, index if piece.is_real is None else where(piece.is_real, index, np.int64(0))
            )

        inputs, elements, known = self._program.inputs, [], self.values | (assumed or {})
        loaded = {inputs[position].node: lanes for position, lanes in piece.inputs.items()}
        loaded |= {at: self._own_elements(at, piece) for at in body.tables if at not in (assumed or {})}
        for at in body.vectors:
            primitive, sources, _ = self._program.nodes[at]
            loaded[at] = primitive.for_vector(piece.column, piece.length, *map(self.values.get, sources))
        # Subtracted once for the piece, which leaves each element one 32-bit comparison.
        marks = {at: cast(self.values[column] - piece.column, INT32) for at, column in body.column_marks}
        for lane in range(piece.length):
            values = {at: lanes[lane] for at, lanes in loaded.items()}
            for position in body.columns:
                values[position] = cast(piece.column + lane, INT64)
            for position, marked in marks.items():
                values[position] = OPERATIONS["equal"](marked, np.int32(lane))
            elements.append(body.run(known | values, load))
        for number, at in enumerate(body.lane_steps):
            operands = self.operands_of(at, Computed(piece, elements))
            results, carries[number] = self._program.nodes[at].primitive.across_lanes(
                self.lanes, operands, carries[number]
            )
            for values, result in zip(elements, results, strict=True):
                values[at] = result
                body.run(values, load, number + 1)
        return Computed(piece, elements)

    def operands_of(self, position: int, computed: Computed) -> Elements:
        nodes, piece = self._program.nodes, computed.piece
        swept = swept_operands(nodes, nodes[position].primitive, nodes[position].operands)
        return Elements(
            piece, [tuple([values[at] for at in swept]) for values in computed.elements], piece.is_real
        )

    def _own_elements(self, node: int, piece: Piece) -> tuple[Any, ...]:
        table = self.table(node)
        if piece.is_real is None:
            return table.load_own(piece)
        zeros = (cast(np.float32(0), table.dtype),) * piece.length
        return when(piece.is_real, lambda: table.load_own(piece), otherwise=zeros)

    def alone(self, root: int) -> tuple[Any, list[int], Callable[[Piece], list[Any]]]:
        """For computing one row apart from its pass: its slice, its inputs, and its values in a piece."""
        program = self._program
        body = StraightLine(program.nodes, needed := swept_nodes(program.nodes, [root]))
        inputs = [at for at, operand in enumerate(program.inputs) if operand.node in needed]
        row_slice = self._slices[program.nodes[root].extent]
        return (
            row_slice,
            inputs,
            lambda piece: [values[root] for values in self.computed(body, piece).elements],
        )


class _Lazily(Sequence[Computed]):
    """Each piece is computed when it is first used, which keeps its code beside its stores."""

    def __init__(self, sweeper: Sweeper, body: StraightLine, pieces: Sequence[Piece]) -> None:
        self._sweeper, self._body, self._pieces, self._made = sweeper, body, pieces, dict[int, Computed]()

    def __len__(self) -> int:
        return len(self._pieces)

    def __getitem__(self, at: Any) -> Any:
        if at not in self._made:
            self._made[at] = self._sweeper.computed(self._body, self._pieces[at])
        return self._made[at]


def on_real_pieces(collect: Collect) -> Collect:
    def collect_real(pieces: Sequence[Computed], state: Any) -> Any:
        if pieces[0].piece.is_real is None:
            return collect(pieces, state)
        for each in pieces:
            state = when(
                each.piece.is_real, lambda each=each, state=state: collect([each], state), otherwise=state
            )
        return state

    return collect_real
