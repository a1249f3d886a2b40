"""One run of a body, which later traces repeat without calling it."""

import copy
import dataclasses
import hashlib
from typing import Any

from credit_numba.kernel.cache import BoundedCache
from credit_numba.kernel.nested import map_leaves
from credit_numba.rowwise.builder import Builder
from credit_numba.rowwise.tracer import Tracer


class Recorded:
    """The graph that a body made from its arguments' stand-ins, and what it returned.

    A gradient is traced from this, so it has the values that the body read, whatever they are by then.
    """

    def __init__(self, graph: Builder, returned: Any) -> None:
        self._nodes = tuple(graph.nodes)
        self._notes = {name: copy.copy(each) for name, each in vars(graph).items() if _is_note(name)}
        self._returned = returned
        notes = {name: sorted(each) if isinstance(each, set) else each for name, each in self._notes.items()}
        described = self._nodes, notes, map_leaves(_described, returned)
        self.digest = hashlib.sha256(repr(described).encode()).hexdigest()
        # The planned calls of the op and of each of its gradients, which go when this run does.
        self.calls: dict[Any, BoundedCache[Any]] = {}

    def replay(self, graph: Builder) -> Any:
        """The results in `graph`, which has the same stand-ins, and perhaps more."""
        positions: list[int] = []
        for op, operands, dtype, level, detail in self._nodes:
            positions.append(graph.add(op, tuple([positions[at] for at in operands]), dtype, level, detail))
        vars(graph).update({name: copy.copy(each) for name, each in self._notes.items()})
        if graph.forward_nodes is not None:
            graph.forward_nodes += len(graph.nodes) - len(self._nodes)

        def moved(value: Any) -> Any:
            if not isinstance(value, Tracer):
                return value
            return dataclasses.replace(value, graph=graph, position=positions[value.position])

        return map_leaves(moved, self._returned)


def graph_of(stand_ins: dict[str, Any]) -> Builder:
    return next(value.graph for value in stand_ins.values() if isinstance(value, Tracer))


def _is_note(name: str) -> bool:
    return name != "nodes" and not name.startswith("_")


def _described(value: Any) -> Any:
    if not isinstance(value, Tracer):
        return value
    return type(value).__name__, [each for name, each in vars(value).items() if name != "graph"]
