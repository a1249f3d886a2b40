"""The backward walk."""

from collections.abc import Sequence
from typing import Any

from credit_numba.errors import RowFunctionError
from credit_numba.intrinsics.convert import FLOAT_DTYPES
from credit_numba.rowwise.autodiff.identities import Identities
from credit_numba.rowwise.autodiff.row_sums import RowSums
from credit_numba.rowwise.frontend.graph import Graph
from credit_numba.rowwise.frontend.purity import unwatched
from credit_numba.rowwise.frontend.tracer import Tracer, lift
from credit_numba.rowwise.ir.node import ancestors
from credit_numba.rowwise.ir.primitive import Reach
from credit_numba.rowwise.primitives.derivatives import Slope
from credit_numba.rowwise.primitives.elementwise import apply


@unwatched
def pull_back(
    graph: Graph, seeds: Sequence[tuple[Tracer, Tracer]], variables: Sequence[Tracer]
) -> list[Tracer]:
    """One row's gradients, from each result and its upstream gradient.

    A gradient that is the same along the row stays a per-row value, and one that nothing feeds is 0.
    """
    if graph.is_first_order:
        raise RowFunctionError(
            "this gradient is exact only to first order, so it cannot be differentiated again; "
            "write the loss as a row function of your own"
        )
    graph.forward_nodes = graph.forward_nodes or len(graph.nodes)
    sums, leaves = RowSums(graph), {variable.position for variable in variables}
    identities = Identities(graph)
    order = ancestors(graph.nodes, [result.position for result, _ in seeds], lambda node: True)
    active = _depending_on(graph, order, leaves)
    cotangents: dict[int, Any] = {}

    def add(position: int, term: Any) -> None:
        if position in active:
            cotangents[position] = _sum(cotangents[position], term) if position in cotangents else term

    for result, upstream in seeds:
        if result.node.op == "over_rows" and result.gradient_of is None:
            add(
                result.node.operands[0],
                upstream / graph.rows if result.node.primitive.how == "mean" else upstream,
            )
        else:
            add(result.position, upstream)
    for position in reversed(order):
        node = graph.nodes[position]
        if position in leaves or position not in cotangents:
            continue
        # The shift that keeps a softmax finite cancels, and following it would cost a count of the ties.
        is_extreme = node.op in ("reduce maximum", "reduce minimum")
        if is_extreme and identities.is_always_zero(cotangents[position].position):
            continue
        gradient, operands = cotangents.pop(position), [Tracer(graph, at) for at in node.operands]
        if node.is_row and node.primitive.reach not in (Reach.NONE, Reach.OWN):
            gradient = Tracer(graph, graph.spread(gradient.position, node.extent))
        for number, operand in enumerate(operands):
            if operand.position not in active:
                continue
            if (term := node.primitive.vjp(number, gradient, Tracer(graph, position), *operands)) is not None:
                is_broadcast = node.is_row and not operand.is_row and node.op != "item"
                add(operand.position, sums.total(term, node.extent) if is_broadcast else term)
    return [cotangents.get(variable.position, lift(graph, 0.0)) for variable in variables]


def _sum(left: Any, right: Any) -> Any:
    if isinstance(left, dict):  # of a node with several results
        return (
            left
            | right
            | {number: _sum(left[number], right[number]) for number in left.keys() & right.keys()}
        )
    return Tracer(
        left.graph, apply(left.graph, "add", *(left + right).node.operands, slope=Slope.OF_GRADIENTS)
    )


def _depending_on(graph: Graph, order: Sequence[int], variables: set[int]) -> set[int]:
    active = set(variables)
    for position in order:
        node = graph.nodes[position]
        if node.dtype in FLOAT_DTYPES and not active.isdisjoint(node.operands):
            slope = getattr(node.primitive, "slope", None)
            graph.is_first_order |= slope is Slope.NONE_TO_FIRST_ORDER
            if slope not in (Slope.NONE, Slope.NONE_TO_FIRST_ORDER):
                active.add(position)
    return active
