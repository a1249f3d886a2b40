"""The floor and ceiling of a binary logarithm, read from exponents.

Just above a power of two the logarithm itself rounds to an integer, and a scale made from it is too small.
"""

import math

import numpy as np

from credit_numba.rowwise.ir.builder import Builder
from credit_numba.rowwise.ir.node import Node
from credit_numba.rowwise.primitives.elementwise import apply, constant_of

_SHORT = 2**15  # the largest value of a narrow format has a significand that is a multiple of 1 / this


def rounded_log2(graph: Builder, position: int, is_up: bool, depth: int = 5) -> int | None:
    """For `log2(v)` or `log2(v) - log2(w)`, perhaps negated, clipped or plus an integer. Otherwise None."""
    node = graph.nodes[position]
    if node.op == "log2":
        exponent = _exponent(graph, value := node.operands[0])
        if not is_up:
            return exponent
        power = apply(graph, "ldexp", graph.constant(1, node.dtype), exponent)
        return apply(graph, "add", exponent, graph.cast(apply(graph, "greater", value, power), node.dtype))
    if not depth or node.op not in ("negative", "add", "subtract", "maximum", "minimum"):
        return None
    numbers = [constant_of(graph, at) for at in node.operands]
    others = [
        place for place, number in enumerate(numbers) if number is None or not float(number).is_integer()
    ]
    if len(others) == 2 and node.op in ("add", "subtract"):
        return _of_difference(graph, node, is_up)
    if len(others) != 1:
        return None
    flips, operands = node.op == "negative" or (node.op, others) == ("subtract", [1]), list(node.operands)
    if (inner := rounded_log2(graph, operands[others[0]], is_up != flips, depth - 1)) is None:
        return None
    operands[others[0]] = inner
    return apply(graph, node.op, *operands)


def _exponent(graph: Builder, value: int) -> int:
    zero, nan = (graph.constant(number, graph.nodes[value].dtype) for number in (0, np.nan))
    return apply(graph, "where", apply(graph, "less", value, zero), nan, apply(graph, "logb", value))


def _of_difference(graph: Builder, node: Node, is_up: bool) -> int | None:
    """One side may be a constant, as `np.log2(448)` is by the time that it is traced."""
    first, second = node.operands
    if node.op == "add" and constant_of(graph, first) is not None:
        first, second = second, first
    if node.op == "add":
        if (number := constant_of(graph, second)) is None:
            return None
        second = graph.constant(-number, node.dtype)
    if "log2" not in (graph.nodes[first].op, graph.nodes[second].op):
        return None
    if (above := _parts(graph, first)) is None or (below := _parts(graph, second)) is None:
        return None
    carry = graph.cast(apply(graph, "greater" if is_up else "less", above[1], below[1]), node.dtype)
    return apply(graph, "add" if is_up else "subtract", apply(graph, "subtract", above[0], below[0]), carry)


def _parts(graph: Builder, logarithm: int) -> list[int] | None:
    """The exponent and the significand of the number that has this logarithm."""
    node = graph.nodes[logarithm]
    if (number := constant_of(graph, logarithm)) is not None:
        parts = _constant_parts(float(number), node.dtype)
        return [graph.constant(part, node.dtype) for part in parts]
    if node.op == "cast" and graph.nodes[node.operands[0]].op == "log2":
        return [graph.cast(part, node.dtype) for part in _parts(graph, *node.operands) or ()]
    if node.op != "log2":
        return None
    exponent = _exponent(graph, value := node.operands[0])
    return [exponent, apply(graph, "ldexp", value, apply(graph, "negative", exponent))]


def _constant_parts(logarithm: float, dtype: np.dtype) -> tuple[float, float]:
    """A logarithm has been rounded, so a short number that has this one is taken to be the number meant."""
    exponent = math.floor(logarithm)
    significand = 2 ** (logarithm - exponent)
    short = round(significand * _SHORT) / _SHORT
    error = float(np.finfo(dtype).eps) * max(abs(logarithm), 1)
    if abs(exponent + math.log2(short) - logarithm) > error:
        return exponent, significand
    return (exponent + 1, 1.0) if short == 2 else (exponent, short)
