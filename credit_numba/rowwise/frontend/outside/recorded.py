"""One run of a body, which later traces repeat without calling it."""

import copy
import hashlib
from typing import Any

from credit_numba.kernel.cache import BoundedCache
from credit_numba.kernel.nested import check_nesting, leaves, map_leaves
from credit_numba.rowwise.frontend.graph import Graph
from credit_numba.rowwise.frontend.purity import unwatched
from credit_numba.rowwise.frontend.tracer import Tracer, lift, tracers_in


class Recorded:
    """The graph that a body made from its arguments' stand-ins, and what it returned.

    A gradient is traced from this, so it has the values that the body read, whatever they are by then.
    """

    @unwatched
    def __init__(self, graph: Graph, returned: Any) -> None:
        check_nesting("the row function's result", returned)
        # A view adds its nodes only when it is read.
        returned = map_leaves(
            lambda each: lift(graph, each).renewed() if any(True for _ in tracers_in([each])) else each,
            returned,
        )
        self._nodes = tuple(graph.nodes)
        self._notes = {name: copy.copy(each) for name, each in vars(graph).items() if _is_note(name)}
        self._returned = returned
        described = self._nodes, [*map(_described, self._notes.values())], map_leaves(_described, returned)
        self.digest = hashlib.sha256(repr(described).encode()).hexdigest()
        # The planned calls of the op and of each of its gradients, which go when this run does.
        self.calls: dict[Any, BoundedCache[Any]] = {}

    def computes_as(self, other: "Recorded") -> bool:
        """Whether a row gets the same from both runs, whatever their batches are."""

        def results(run: Recorded) -> list[Any]:
            return [
                each.position if isinstance(each, Tracer) else repr(each) for each in leaves(run._returned)
            ]

        return self._nodes == other._nodes and results(self) == results(other)

    @unwatched
    def replay(self, graph: Graph) -> Any:
        """The results in `graph`, which has the same stand-ins, and perhaps more."""
        vars(graph).update({name: copy.copy(each) for name, each in self._notes.items()})
        positions: list[int] = []
        for node in self._nodes:
            positions.append(graph.add(node.primitive, *[positions[at] for at in node.operands]))
        graph.requirements = [(positions[at], message) for at, message in graph.requirements]
        if graph.forward_nodes is not None:
            graph.forward_nodes += len(graph.nodes) - len(self._nodes)

        def moved(value: Any) -> Any:
            return value.moved(graph, positions[value.position]) if isinstance(value, Tracer) else value

        return map_leaves(moved, self._returned)


def graph_of(stand_ins: dict[str, Any]) -> Graph:
    return next(value.graph for value in stand_ins.values() if isinstance(value, Tracer))


def _is_note(name: str) -> bool:
    return name not in ("nodes", "loops", "region", "site") and not name.startswith("_")


def _described(value: Any) -> Any:
    """As a value whose text is the same in every run and process."""
    if isinstance(value, Tracer):
        sample = type(value.sample), getattr(value.sample, "dtype", None)
        return vars(value) | {"graph": None, "sample": sample}
    if isinstance(value, set | list):
        return sorted([str(_described(each)) for each in value])
    return getattr(value, "__qualname__", type(value)) if callable(value) else value
