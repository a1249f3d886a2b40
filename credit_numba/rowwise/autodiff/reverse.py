"""The backward walk."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from credit_numba.intrinsics.convert import FLOAT_DTYPES
from credit_numba.rowwise.autodiff.identities import Identities
from credit_numba.rowwise.autodiff.liveness import ALL_ROWS, Rows, masked, union
from credit_numba.rowwise.autodiff.row_sums import RowSums
from credit_numba.rowwise.frontend.graph import Graph
from credit_numba.rowwise.frontend.purity import unwatched
from credit_numba.rowwise.frontend.regions import entered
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
    graph.forward_nodes = graph.forward_nodes or len(graph.nodes)
    sums, leaves = RowSums(graph), {variable.position for variable in variables}
    identities = Identities(graph)
    order = ancestors(graph.nodes, [result.position for result, _ in seeds], lambda node: True)
    active = _depending_on(graph, order, leaves)
    cotangents: dict[int, dict[Rows, Any]] = {}  # by the rows in which each term counts

    def add(position: int, term: Any, rows: Rows = ALL_ROWS) -> None:
        if position in active:
            terms = cotangents.setdefault(position, {})
            terms[rows] = _sum(terms[rows], term) if rows in terms else term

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
        rows = union(graph, list(cotangents[position]))
        gradient = _total(cotangents.pop(position), rows)
        # The shift that keeps a softmax finite cancels, and following it would cost a count of the ties.
        if node.op in ("reduce maximum", "reduce minimum") and identities.is_always_zero(gradient.position):
            continue
        if node.is_row and node.primitive.reach not in (Reach.NONE, Reach.OWN):
            gradient = Tracer(graph, graph.spread(gradient.position, node.extent))
        wanted = [number for number, at in enumerate(node.operands) if at in active]
        for number, term in _terms(Tracer(graph, position), gradient, wanted, rows):
            operand = node.operands[number]
            if node.is_row and not graph.nodes[operand].is_row and not isinstance(term, dict):
                term = sums.total(term, node.extent)
            add(operand, term, rows | {(node.operands[0], number == 1)} if node.op == "branch" else rows)
    return [
        _total(cotangents[at], ALL_ROWS) if at in cotangents else lift(graph, 0.0)
        for at in [variable.position for variable in variables]
    ]


def _terms(value: Tracer, gradient: Any, wanted: list[int], rows: Rows) -> Iterator[tuple[int, Any]]:
    """What the value's gradient adds to those of its `wanted` operands, by their numbers."""
    graph, node = value.graph, value.node
    if node.op == "custom":
        with entered(graph) as region:
            for condition, is_true in sorted(rows):
                region.narrow(condition, is_true)
            terms = node.primitive.pulled_back(gradient, value, wanted)
        yield from terms.items()
        return
    operands = [Tracer(graph, at) for at in node.operands]
    for number in wanted:
        if (term := node.primitive.vjp(number, gradient, value, *operands)) is not None:
            yield number, term


def _total(terms: dict[Rows, Any], rows: Rows) -> Any:
    """Their sum, which is right in `rows`."""
    return functools.reduce(_sum, [masked(term, own - rows) for own, term in terms.items()])


def _sum(left: Any, right: Any) -> Any:
    if isinstance(left, dict):  # of a node with several results
        return (
            left
            | right
            | {number: _sum(left[number], right[number]) for number in left.keys() & right.keys()}
        )
    return Tracer(left.graph, apply(left.graph, "add", *(left + right).node.operands, slope=Slope.FUSIBLE))


def _depending_on(graph: Graph, order: Sequence[int], variables: set[int]) -> set[int]:
    # Leaving out a stationary value gives the exact gradient, but that gradient is not stationary in it.
    constant = (Slope.NONE,) if graph.has_stationary_gradient else (Slope.NONE, Slope.NONE_TO_FIRST_ORDER)
    active = set(variables)
    for position in order:
        node = graph.nodes[position]
        if node.dtype in FLOAT_DTYPES and not active.isdisjoint(node.operands):
            slope = getattr(node.primitive, "slope", None)
            graph.has_stationary_gradient |= slope is Slope.NONE_TO_FIRST_ORDER
            if slope not in constant:
                active.add(position)
    return active
