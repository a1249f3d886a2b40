"""Sums a gradient along the row, in as early a pass as it can.

A gradient is a sum of per-row factors times rows, and the factors come from reductions. Summed as it stands,
it would wait for them, and take a pass of its own. With the factors outside, its sums share theirs.
"""

import functools
import operator
from typing import Any, NamedTuple

from credit_numba.rowwise.frontend.graph import Graph
from credit_numba.rowwise.frontend.tracer import Tracer

# Past this many terms, the reductions cost more than another pass.
_MOST_TERMS = 8


class _Term(NamedTuple):
    """None stands for 1."""

    factor: Any  # the same along the row
    row: Any
    divisors: tuple[Any, ...] = ()  # applied last, since 1 / s / s can overflow where sum / s / s does not

    @property
    def is_scaled_row(self) -> bool:
        return self.row is not None and (isinstance(self.factor, Tracer) or bool(self.divisors))

    def total(self, width: int) -> Any:
        whole = _product(self.factor, width if self.row is None else self.row.sum())
        return functools.reduce(operator.truediv, self.divisors, whole)


def _product(left: Any, right: Any) -> Any:
    return right if left is None else left if right is None else left * right


def _negated(terms: list[_Term]) -> list[_Term]:
    return [term._replace(factor=-1.0 if term.factor is None else -term.factor) for term in terms]


class RowSums:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        # The function's own sums are left whole: `x - x.mean()` is written that way for its accuracy.
        self._first_gradient_node = len(graph.nodes)
        self._known: dict[int, list[_Term]] = {}

    def total(self, value: Tracer, extent: int) -> Tracer:
        parts = [term.total(extent) for term in self._terms(value.position)]
        return functools.reduce(operator.add, parts)

    def _terms(self, position: int) -> list[_Term]:
        pending = [position]  # and not recursion, which a long chain would exhaust
        while position not in self._known:
            value = Tracer(self._graph, pending[-1])
            if unknown := [at for at in self._parts(value) if at not in self._known]:
                pending.append(unknown[0])
                continue
            terms = self._expanded(value) if value.shape else [_Term(value, None)]
            is_short = 0 < len(terms) <= _MOST_TERMS and all(
                len(term.divisors) <= _MOST_TERMS for term in terms
            )
            self._known[pending.pop()] = terms if is_short else [_Term(None, value)]
        return self._known[position]

    def _parts(self, value: Tracer) -> tuple[int, ...]:
        """The operands whose terms make up the value's."""
        op, operands = value.node.op, value.node.operands
        is_gradient_sum = op in ("add", "subtract") and value.position >= self._first_gradient_node
        if not value.shape or not (is_gradient_sum or op in ("negative", "multiply", "divide")):
            return ()
        return operands[:1] if op == "divide" else operands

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
            # `(x / x.max()) ** 8` is scaled so that it stays in range, which `x ** 8` would not.
            if all(any(term.is_scaled_row for term in side) for side in (left, right)):
                return []
            return [
                _Term(_product(a.factor, b.factor), _product(a.row, b.row), a.divisors + b.divisors)
                for a in left
                for b in right
            ]
        if op == "divide":
            terms, divisor = self._terms(operands[0]), Tracer(self._graph, operands[1])
            if divisor.shape:
                return [term._replace(row=(1 if term.row is None else term.row) / divisor) for term in terms]
            return [term._replace(divisors=(*term.divisors, divisor)) for term in terms]
        return []
