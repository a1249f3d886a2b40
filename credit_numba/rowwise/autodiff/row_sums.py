"""Sums a gradient along the row, in as early a pass as it can.

A gradient is a sum of per-row factors times rows, and the factors come from reductions. Summed as it stands,
it would wait for them, and take a pass of its own. With the factors outside, its sums share theirs.
"""

import functools
import operator
from typing import Any, NamedTuple

from credit_numba.rowwise.builder import Builder
from credit_numba.rowwise.tracer import Tracer

# Past this many terms, the reductions cost more than another pass.
_MOST_TERMS = 8


class _Term(NamedTuple):
    """None stands for 1."""

    factor: Any  # the same along the row
    row: Any


def _product(left: Any, right: Any) -> Any:
    return right if left is None else left if right is None else left * right


def _negated(terms: list[_Term]) -> list[_Term]:
    return [_Term(-1.0 if factor is None else -factor, row) for factor, row in terms]


class RowSums:
    def __init__(self, graph: Builder) -> None:
        self._graph = graph
        # The function's own sums are left whole: `x - x.mean()` is written that way for its accuracy.
        self._first_gradient_node = len(graph.nodes)
        self._known: dict[int, list[_Term]] = {}

    def total(self, value: Tracer) -> Tracer:
        parts = [
            _product(factor, self._graph.width if row is None else row.sum())
            for factor, row in self._terms(value.position)
        ]
        return functools.reduce(operator.add, parts)

    def _terms(self, position: int) -> list[_Term]:
        if position not in self._known:
            value = Tracer(self._graph, position)
            terms = self._expanded(value) if value.shape else [_Term(value, None)]
            self._known[position] = terms if 0 < len(terms) <= _MOST_TERMS else [_Term(None, value)]
        return self._known[position]

    def _expanded(self, value: Tracer) -> list[_Term]:
        """No terms, if the value is best left whole."""
        op, operands = value.node.op, value.node.operands
        if op == "negative":
            return _negated(self._terms(operands[0]))
        if op in ("add", "subtract") and value.position >= self._first_gradient_node:
            left, right = map(self._terms, operands)
            return left + (right if op == "add" else _negated(right))
        if op == "multiply":
            left, right = map(self._terms, operands)
            return [_Term(_product(a.factor, b.factor), _product(a.row, b.row)) for a in left for b in right]
        if op == "divide":
            terms, divisor = self._terms(operands[0]), Tracer(self._graph, operands[1])
            if divisor.shape:
                return [_Term(factor, (1 if row is None else row) / divisor) for factor, row in terms]
            return [_Term((1 if factor is None else factor) / divisor, row) for factor, row in terms]
        return []
