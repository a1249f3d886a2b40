"""The backward walk."""

from collections.abc import Sequence

from credit_numba.errors import RowFunctionError
from credit_numba.intrinsics.convert import FLOAT_DTYPES
from credit_numba.rowwise.autodiff.identities import Identities
from credit_numba.rowwise.autodiff.row_sums import RowSums
from credit_numba.rowwise.autodiff.slopes import contributions
from credit_numba.rowwise.frontend.purity import unwatched
from credit_numba.rowwise.frontend.tracer import Tracer, lift
from credit_numba.rowwise.ir.builder import Builder
from credit_numba.rowwise.ir.node import Level, Slope, ancestors


@unwatched
def pull_back(
    graph: Builder, seeds: Sequence[tuple[Tracer, Tracer]], variables: Sequence[Tracer]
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
    cotangents: dict[int, Tracer] = {}

    def add(position: int, term: Tracer) -> None:
        if position in active:
            cotangents[position] = _sum(cotangents[position], term) if position in cotangents else term

    for result, upstream in seeds:
        if result.node.op == "over_rows" and result.gradient_of is None:
            add(result.node.operands[0], upstream / graph.rows if result.node.detail == "mean" else upstream)
        else:
            add(result.position, upstream)
    for position in reversed(order):
        node = graph.nodes[position]
        if position in leaves or position not in cotangents:
            continue
        # The shift that keeps a softmax finite cancels, and following it would cost a count of the ties.
        is_extreme = node.op == "reduce" and node.detail in ("maximum", "minimum")
        if is_extreme and identities.is_always_zero(cotangents[position].position):
            continue
        for operand, term in contributions(Tracer(graph, position), cotangents[position], active):
            is_broadcast = graph.nodes[operand].level < node.level == Level.ELEMENT
            add(operand, sums.total(term) if is_broadcast else term)
    return [cotangents.get(variable.position, lift(graph, 0.0)) for variable in variables]


def _sum(left: Tracer, right: Tracer) -> Tracer:
    operands = (left + right).node.operands
    return Tracer(left.graph, left.graph.apply("add", *operands, detail=Slope.OF_GRADIENTS))


def _depending_on(graph: Builder, order: Sequence[int], variables: set[int]) -> set[int]:
    active = set(variables)
    for position in order:
        node = graph.nodes[position]
        if node.dtype in FLOAT_DTYPES and not active.isdisjoint(node.operands):
            graph.is_first_order |= node.detail is Slope.NONE_TO_FIRST_ORDER
            if node.detail not in (Slope.NONE, Slope.NONE_TO_FIRST_ORDER):
                active.add(position)
    return active
