"""In which rows a node counts. Elsewhere it lies on a branch that was not taken, and may hold anything.

Its gradient goes on unmasked for as long as all of a node's uses count in the same rows. A zero for the other
rows comes in only where uses meet, so it is never multiplied by an infinite slope of that branch.
"""

import functools
import operator
from typing import Any

from credit_numba.rowwise.frontend.graph import Graph
from credit_numba.rowwise.frontend.tracer import Tracer
from credit_numba.rowwise.ir.types import Level
from credit_numba.rowwise.primitives.branch import Branch

Rows = frozenset[tuple[int, bool]]  # those in which each of these conditions has this value
ALL_ROWS: Rows = frozenset()


def masked(term: Any, rows: Rows) -> Any:
    """The term in those rows, and 0 in the others."""
    if isinstance(term, dict):
        return {number: masked(each, rows) for number, each in term.items()}
    graph, position = term.graph, term.position
    if rows and term.level == Level.CALL:
        position = graph.cast(position, graph.arithmetic)
    for condition, is_true in sorted(rows, reverse=True):
        sides = position, graph.constant(0, graph.nodes[position].dtype)
        position = graph.add(Branch(), condition, *(sides if is_true else sides[::-1]))
    return Tracer(graph, position) if rows else term


def union(graph: Graph, parts: list[Rows]) -> Rows:
    """The rows that are in any of the parts."""
    if len(parts) == 1:
        return parts[0]
    remaining, pending = set(parts), list(parts)
    while pending:  # the two sides of a branch make up its parent
        rows = pending.pop()
        for condition, is_true in rows:
            parent = rows - {(condition, is_true)}
            if parent | {(condition, not is_true)} in remaining and parent not in remaining:
                remaining.add(parent)
                pending.append(parent)
    widest = sorted((rows for rows in remaining if not any(other < rows for other in remaining)), key=sorted)
    common = frozenset.intersection(*widest)
    if len(widest) == 1:
        return common
    either = functools.reduce(operator.or_, [as_bool(graph, rows - common) for rows in widest])
    return common | {(either.position, True)}


def as_bool(graph: Graph, rows: Rows) -> Any:
    tests = [Tracer(graph, at) if is_true else ~Tracer(graph, at) for at, is_true in sorted(rows)]
    return functools.reduce(operator.and_, tests)
