"""A part of a graph, cut out so that it can be added again on other values."""

import dataclasses
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from credit_numba.rowwise.ir.builder import loops_around
from credit_numba.rowwise.ir.node import Node, ancestors


def dependents(nodes: Sequence[Node], roots: Sequence[int], sources: Collection[int]) -> list[int]:
    """What the roots need that depends on the sources, with all of any loop that does. Not the sources."""
    order, found, loops = ancestors(nodes, roots), set(sources), set[int]()
    while True:
        for at in order:
            node = nodes[at]
            if not found.isdisjoint(node.operands) or (node.op == "carried" and node.primitive.loop in loops):
                found.add(at)
        reached = {nodes[at].primitive.number for at in found if nodes[at].op == "loop"}
        if reached == loops:
            return sorted(found.difference(sources))
        loops = reached


@dataclass(frozen=True)
class Template:
    """Operands count from the first of its inputs, which its own nodes follow."""

    inputs: int
    nodes: tuple[Node, ...]
    roots: tuple[int, ...]

    @classmethod
    def of(
        cls, nodes: Sequence[Node], roots: Sequence[int], sources: Sequence[int]
    ) -> tuple["Template", list[int]]:
        """With the other values that it reads. Its inputs are the sources, and then those."""
        own = dependents(nodes, roots, sources)
        read = {*roots, *(operand for at in own for operand in nodes[at].operands)}
        others = sorted(read.difference(own, sources))
        local = {at: number for number, at in enumerate([*sources, *others, *own])}
        moved = [nodes[at]._replace(operands=tuple(local[each] for each in nodes[at].operands)) for at in own]
        return cls(len(sources) + len(others), tuple(moved), tuple(local[at] for at in roots)), others

    def added_to(self, graph: Any, inputs: Sequence[int], unrolled: Collection[int] = ()) -> list[int]:
        """The roots' new positions. The loops with the `unrolled` numbers become straight-line code."""
        copy = _Copy(self, graph, inputs, unrolled)
        copy.add_region(None)
        return [copy.moved[at] for at in self.roots]


class _Copy:
    def __init__(
        self, template: Template, graph: Any, inputs: Sequence[int], unrolled: Collection[int]
    ) -> None:
        self._graph, self._unrolled = graph, unrolled
        self._nodes = dict(enumerate(template.nodes, template.inputs))
        self.moved: dict[int, Any] = dict(enumerate(inputs))  # for an unrolled loop, its last state
        self._regions: dict[int | None, list[int]] = {}
        loops = [frozenset[int]()] * template.inputs
        for at, node in self._nodes.items():
            loops.append(loops_around(node, loops))
            if node.op != "carried":
                self._regions.setdefault(max(loops[at], default=None), []).append(at)

    def add_region(self, loop: int | None) -> None:
        for at in self._regions.get(loop, ()):
            node = self._nodes[at]
            if node.op == "loop":
                self.moved[at] = self._loop(node)
            elif node.op == "item" and isinstance(state := self.moved[node.operands[0]], list):
                self.moved[at] = state[node.primitive.number]
            else:
                self.moved[at] = self._graph.add(
                    node.primitive, *[self.moved[each] for each in node.operands]
                )

    def _loop(self, node: Node) -> Any:
        graph, moved, loop = self._graph, self.moved, node.primitive
        _, _, state, following = loop.parts(node.operands)
        current = [moved[self._nodes[at].operands[0]] for at in state]
        if loop.number in self._unrolled:
            for _ in range(loop.iterations):
                moved.update(zip(state, current, strict=True))
                self.add_region(loop.number)
                current = [moved[at] for at in following]
            return current
        number = graph.fresh_number()
        for at, first in zip(state, current, strict=True):
            moved[at] = graph.add(dataclasses.replace(self._nodes[at].primitive, loop=number), first)
        self.add_region(loop.number)
        return graph.add(dataclasses.replace(loop, number=number), *[moved[at] for at in node.operands])
