"""Tells whether a value is zero by algebra alone, whatever the inputs.

It evaluates the graph exactly, in the integers modulo a large prime, with a random number for each input
and for each result that is no sum, product or quotient. A rational function that is not zero everywhere is
zero at such a point with a chance near 1e-16 (Schwartz and Zippel).
"""

import random
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import FLOAT_DTYPES
from credit_numba.rowwise.frontend.graph import Graph
from credit_numba.rowwise.ir.node import Node
from credit_numba.rowwise.ir.types import Level

_PRIME = 2**61 - 1
# Stand-ins for the row's columns. Each has a random weight, and the weights add up to the row's length.
_COLUMNS = 16

_inverse = np.frompyfunc(lambda value: pow(value, -1, _PRIME) if value else 0, 1, 1)
_EXACT: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["same", "variable", "cast", "spread"], lambda a: a),
    "negative": lambda a: -a,
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "divide": lambda a, b: a * _inverse(b),
    **dict.fromkeys(["where", "branch"], lambda condition, a, b: condition * a + (1 - condition) * b),
}


class Identities:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._source = graph, random.Random(0)
        self._weights = self._unknown(_COLUMNS)
        self._values: dict[int, Any] = {}  # kept, so that each node is evaluated once

    def is_always_zero(self, position: int) -> bool:
        nodes, values, pending = self._graph.nodes, self._values, [position]
        while position not in values:
            node = nodes[pending[-1]]
            if missing := [operand for operand in node.operands if operand not in values]:
                pending.append(missing[0])
            else:
                values[pending.pop()] = self._evaluate(node, *[values[at] for at in node.operands]) % _PRIME
        return not values[position].any()

    def _unknown(self, count: int) -> Any:
        return np.array([self._source.randrange(1, _PRIME) for _ in range(count)], object)

    def _evaluate(self, node: Node, *operands: Any) -> Any:
        if node.op == "constant" and node.dtype in FLOAT_DTYPES and np.isfinite(node.primitive.value):
            exact = Fraction(node.primitive.value.item())
            return np.array([exact.numerator * _inverse(exact.denominator)], object)
        if node.op == "constant" and node.dtype.kind in "biu":
            return np.array([int(node.primitive.value)], object)
        if node.dtype in FLOAT_DTYPES and node.op in _EXACT:
            return _EXACT[node.op](*operands)
        if node.dtype in FLOAT_DTYPES and node.op == "reduce add":
            weights = self._weights.copy()
            weights[0] = self._graph.nodes[node.operands[0]].extent - weights[1:].sum()
            return (weights * operands[0]).sum(keepdims=True)
        return self._unknown(_COLUMNS if node.level == Level.ELEMENT else 1)
