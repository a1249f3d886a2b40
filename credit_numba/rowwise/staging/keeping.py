"""Finds the computed row that saves most work if a kernel keeps it, in place of computing it in each pass."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from credit_numba.rowwise.ir.node import Node
from credit_numba.rowwise.primitives.table import Kept
from credit_numba.rowwise.staging.passes import Pass
from credit_numba.rowwise.staging.program import Program

_LEAST_SAVING = 4  # instructions for each element. Storing and loading it takes one or two.
_MOST_NODES = 512  # the search takes time with their square


def with_kept_row(program: Program) -> Program | None:
    """The same values with one row in a table, or None if none is worth that."""
    if not program.is_plain or program.fallback or program.column_sums or len(program.nodes) > _MOST_NODES:
        return None
    nodes, passes, computed = program.nodes, program.all_passes, set[int]()
    options = []
    for number, sweep in enumerate(passes):
        fresh = set(sweep.body.positions) - computed
        computed |= fresh | set(sweep.reductions)
        for row in [at for at in fresh if nodes[at].dtype.kind == "f"]:
            saving = sum(_saving(program, later, row, computed) for later in passes[number + 1 :])
            options.append((saving, -row, frozenset(computed)))
    saving, row, earlier = max(options, default=(0, 0, frozenset()))
    return _rewritten(program, -row, earlier) if saving >= _LEAST_SAVING else None


def _saving(program: Program, sweep: Pass, row: int, earlier: Collection[int]) -> int:
    """The instructions that a pass is spared, if the nodes that are not `earlier` read the row's table."""
    nodes, needed = program.nodes, set[int]()
    pending = [*sweep.reductions, *(program.outputs[number].node for number in sweep.writes)]
    while pending:
        if (position := pending.pop()) not in needed:
            needed.add(position)
            operands = [at for at in nodes[position].operands if nodes[at].is_row]
            pending += [at for at in operands if at != row or position in earlier]
    return sum(nodes[at].primitive.instructions for at in sweep.body.positions if at not in needed)


def _rewritten(program: Program, row: int, earlier: Collection[int]) -> Program:
    """The table comes straight after its row, so later nodes move up by one."""

    def moved(position: int) -> int:
        return position + (position > row)

    def operands(position: int) -> Sequence[int]:
        reads_table = position not in earlier
        return [
            row + 1 if at == row and reads_table else moved(at) for at in program.nodes[position].operands
        ]

    nodes = [node._replace(operands=tuple(operands(at))) for at, node in enumerate(program.nodes)]
    nodes.insert(row + 1, Node(Kept(nodes[row].extent), (row,), nodes[row].type))
    return replace(
        program,
        nodes=tuple(nodes),
        inputs=tuple(each._replace(node=moved(each.node)) for each in program.inputs),
        outputs=tuple(each._replace(node=moved(each.node)) for each in program.outputs),
        parameters=tuple(map(moved, program.parameters)),
        checks=tuple((moved(at), message) for at, message in program.checks),
    )
