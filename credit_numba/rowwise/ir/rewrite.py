"""Copies a graph, node by node, through a rule."""

from collections.abc import Iterable

from credit_numba.rowwise.ir.builder import Builder
from credit_numba.rowwise.ir.node import Node


class Rewrite:
    """`graph` is the new graph, and `moved` maps old positions to new ones."""

    def __init__(self, old: Builder, graph: Builder) -> None:
        self.old, self.graph = old, graph
        self.moved: dict[int, int] = {}

    def run(self, roots: Iterable[int]) -> list[int]:
        """The roots' new positions. A rule may call it too, on nodes that it has added to the old graph."""
        roots, needed = list(roots), set()
        pending = roots.copy()
        while pending:
            if (position := pending.pop()) not in needed and position not in self.moved:
                needed.add(position)
                pending += self.operands(self.old.nodes[position])
        for position in sorted(needed):
            if position not in self.moved:
                operands = [self.moved[at] for at in self.operands(self.old.nodes[position])]
                self.moved[position] = self.rule(position, *operands)
        return [self.moved[root] for root in roots]

    def operands(self, node: Node) -> tuple[int, ...]:
        return node.operands

    def rule(self, position: int, *operands: int) -> int:
        return self.graph.add(self.old.nodes[position].primitive, *operands)
