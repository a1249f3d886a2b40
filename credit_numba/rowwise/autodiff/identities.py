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
from credit_numba.rowwise.builder import Builder
from credit_numba.rowwise.graph import Level, Node, ancestors

_PRIME = 2**61 - 1
# Stand-ins for the row's columns. Each has a random weight, and the weights add up to the width.
_COLUMNS = 16

_inverse = np.frompyfunc(lambda value: pow(value, -1, _PRIME) if value else 0, 1, 1)
_EXACT: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["same", "cast"], lambda a: a),
    "negative": lambda a: -a,
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "divide": lambda a, b: a * _inverse(b),
    "where": lambda condition, a, b: condition * a + (1 - condition) * b,
}


def is_always_zero(graph: Builder, position: int) -> bool:
    source = random.Random(0)

    def unknown(count: int) -> Any:
        return np.array([source.randrange(1, _PRIME) for _ in range(count)], object)

    weights = unknown(_COLUMNS)
    weights[0] = graph.width - weights[1:].sum()

    def evaluate(node: Node, *operands: Any) -> Any:
        if node.op == "constant" and np.isfinite(number := np.frombuffer(node.detail, node.dtype)[0]):
            exact = Fraction(number.item())
            return np.array([exact.numerator * _inverse(exact.denominator)], object)
        if node.dtype in FLOAT_DTYPES and node.op in _EXACT:
            return _EXACT[node.op](*operands)
        if node.dtype in FLOAT_DTYPES and (node.op, node.detail) == ("reduce", "add"):
            return (weights * operands[0]).sum(keepdims=True)
        return unknown(_COLUMNS if node.level == Level.ELEMENT else 1)

    values: dict[int, Any] = {}
    for at in ancestors(graph.nodes, [position], lambda node: True):
        node = graph.nodes[at]
        values[at] = evaluate(node, *[values[operand] for operand in node.operands]) % _PRIME
    return not values[position].any()
