"""The straight-line code of a pass: which nodes it has, and running them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from credit_numba.rowwise.ir.node import Node
from credit_numba.rowwise.ir.primitive import Primitive
from credit_numba.rowwise.ir.steps import Fold, Instruction, LaneStep, Step
from credit_numba.rowwise.primitives.table import is_table


def ends_a_pass(node: Node) -> bool:
    return isinstance(node.primitive, Fold | Step) or node.op == "loop"


def table_operands(node: Node) -> tuple[int, ...]:
    """Those that it takes as whole arrays."""
    return node.operands[: getattr(node.primitive, "tables", 0)]


def swept_operands(nodes: Sequence[Node], primitive: Primitive, operands: Sequence[int]) -> list[int]:
    """Those that it takes element by element."""
    if primitive.op in ("loop", "carried", "changed"):
        return []
    return [at for at in operands[getattr(primitive, "tables", 0) :] if nodes[at].is_row]


def swept_nodes(nodes: Sequence[Node], roots: Iterable[int]) -> list[int]:
    """The rows that a sweep loads or computes, to have the roots."""
    found, pending = set(), [at for at in roots if nodes[at].is_row]
    while pending:
        if (position := pending.pop()) not in found:
            found.add(position)
            if not is_table(node := nodes[position]):
                pending += swept_operands(nodes, node.primitive, node.operands)
    return sorted(found)


class StraightLine:
    """Some of a graph's operations. On values being compiled, running it emits them.

    Each lane step ends a segment, because it needs all of a thread's elements at once.
    """

    def __init__(self, nodes: Sequence[Node], positions: Sequence[int]) -> None:
        # Whoever runs it supplies these.
        self.columns = [at for at in positions if nodes[at].op == "columns"]
        self.column_marks = [(at, *nodes[at].operands) for at in positions if nodes[at].op == "is_column"]
        self.vectors = [at for at in positions if hasattr(nodes[at].primitive, "for_vector")]
        self.tables = [at for at in positions if is_table(nodes[at])]
        self.loads = [at for at in positions if nodes[at].op == "load"]
        self.lane_steps = [at for at in positions if isinstance(nodes[at].primitive, LaneStep)]
        self.positions = [
            at
            for at in positions
            if isinstance(nodes[at].primitive, Instruction | LaneStep) or nodes[at].op == "load"
        ]
        self._segments: list[list[tuple[int, Any, tuple[int, ...]]]] = [[]]
        for at in self.positions:
            if isinstance(primitive := nodes[at].primitive, LaneStep):
                self._segments.append([])
            elif at not in self.vectors:
                self._segments[-1].append((at, getattr(primitive, "compute", None), nodes[at].operands))

    def run(
        self, values: dict[int, Any], load: Callable[[int, Any], Any], segment: int = 0
    ) -> dict[int, Any]:
        """`load(node, index)` reads one element of an array."""
        for position, compute, operands in self._segments[segment]:
            if compute is None:
                values[position] = load(operands[0], values[operands[1]])
            else:
                values[position] = compute(*[values[operand] for operand in operands])
        return values
