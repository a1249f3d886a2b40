"""Unrolls the loops that a gradient passes through, since it needs the values of every iteration."""

from collections.abc import Sequence
from typing import Any

from credit_numba.intrinsics.convert import FLOAT_DTYPES
from credit_numba.kernel.nested import leaves, map_leaves
from credit_numba.rowwise.frontend.graph import Graph
from credit_numba.rowwise.frontend.purity import unwatched
from credit_numba.rowwise.frontend.tracer import Tracer
from credit_numba.rowwise.ir.template import Template
from credit_numba.rowwise.primitives.derivatives import Slope


@unwatched
def unrolled(graph: Graph, returned: Any, variables: Sequence[Tracer]) -> Any:
    """What a body returned, with no loop of a known length between it and the variables."""
    results = [each.position for each in leaves(returned) if isinstance(each, Tracer)]
    if not (loops := _counted_loops(graph, results)):
        return returned
    graph.forward_nodes = graph.forward_nodes or len(graph.nodes)
    roots, sources = [*results, *(at for at, _ in graph.requirements)], [each.position for each in variables]
    template, others = Template.of(graph.nodes, roots, sources)
    moved = dict(zip(roots, template.added_to(graph, [*sources, *others], loops), strict=True))
    graph.requirements[:] = [(moved[at], message) for at, message in graph.requirements]
    return map_leaves(
        lambda each: each.moved(graph, moved[each.position]) if isinstance(each, Tracer) else each, returned
    )


def _counted_loops(graph: Graph, results: Sequence[int]) -> set[int]:
    """The numbers of those that a gradient of the results could reach."""
    loops, seen, pending = set(), set(), list(results) if any(graph.loops) else []
    while pending:
        node = graph.nodes[position := pending.pop()]
        is_constant = getattr(node.primitive, "slope", None) is Slope.NONE
        if position in seen or node.dtype not in FLOAT_DTYPES or is_constant:
            continue
        seen.add(position)
        if node.op == "loop" and node.primitive.iterations is not None:
            loops.add(node.primitive.number)
        if node.op == "custom":
            pending += node.primitive.parts(node.operands)[1]
        else:
            pending += node.operands[:1] if node.op == "custom_result" else node.operands
    return loops
