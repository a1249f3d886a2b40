"""Rewrites a traced graph into fewer kinds of node, in their cheaper forms."""

from collections import Counter
from typing import Any

from credit_numba.rowwise.frontend.tracer import Tracer
from credit_numba.rowwise.ir.builder import Builder
from credit_numba.rowwise.ir.core import Input
from credit_numba.rowwise.ir.node import Node
from credit_numba.rowwise.ir.primitive import Reach
from credit_numba.rowwise.ir.rewrite import Rewrite
from credit_numba.rowwise.ir.types import Level
from credit_numba.rowwise.primitives.reduce import total_name


class Simplify(Rewrite):
    """A value that is taken over all rows becomes an input, which `totals` maps to its old position."""

    old: Any

    def __init__(
        self, old: Builder, graph: Builder, roots: list[int], is_quick: bool, is_usual: bool
    ) -> None:
        """`is_quick` lets "quick_" operations be so. With `is_usual`, rows are taken to be ordinary."""
        super().__init__(old, graph)
        self.roots, self.is_quick, self.is_usual = roots, is_quick, is_usual
        self.uses = Counter(operand for node in old.nodes for operand in set(node.operands))
        self.totals: dict[str, int] = {}
        self.assumed: dict[int, Any] = {}  # the constants that stand for `Usually` nodes
        self.conditions: list[int] = []

    def assuming(self, condition: int, constant: int) -> int:
        self.conditions.append(condition)
        self.assumed[constant] = self.graph.nodes[constant].primitive.value
        return constant

    def operands(self, node: Node) -> tuple[int, ...]:
        return () if node.op == "over_rows" else node.operands

    def rule(self, position: int, *operands: int) -> int:
        old, graph, node = self.old, self.graph, self.old.nodes[position]
        if node.op == "over_rows":
            self.totals[name := total_name(old.nodes, position)] = position
            return graph.add(Input(name, node.dtype, Level.ROW))
        if node.primitive.reach not in (Reach.NONE, Reach.OWN):
            expansion = node.primitive.expand(*[Tracer(old, at) for at in node.operands])
            if expansion is not None:
                return self.run([old.cast(expansion.position, node.dtype)])[0]
        self.position, self.node = position, node
        rows = {graph.nodes[at].primitive for at in operands if graph.nodes[at].is_row}
        if node.primitive.reach is Reach.OWN and len(rows) == 1 and (only := rows.pop()).op == "per_group":
            # Every thread of a group has its total, so none need wait for a table of them.
            inner = [graph.nodes[at].operands[0] if graph.nodes[at].is_row else at for at in operands]
            return graph.add(only, node.primitive.simplify(self, *inner))
        return node.primitive.simplify(self, *operands)
