"""Bounds on the float32 values of a simplified graph, whatever its inputs are."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from credit_numba.intrinsics.convert import FLOAT32
from credit_numba.rowwise.ir.builder import Builder
from credit_numba.rowwise.primitives.elementwise import constant_of

_LARGEST = float(np.finfo(np.float32).max)


class Range(NamedTuple):
    """Every value is NaN, or lies between the bounds. They are good to a few roundings, and exact at 0."""

    low: float = -math.inf
    high: float = math.inf
    reaches_high: bool = False  # some element of the row is `high`, or NaN

    @property
    def is_positive(self) -> bool:
        """And finite, with room to spare."""
        return self.low >= 2.0**-100 and self.high <= 2.0**100


def ranges_of(graph: Builder, positions: Sequence[int]) -> dict[int, Range]:
    """`positions` are in order, and include their own operands."""
    ranges: dict[int, Range] = {}
    for at in positions:
        is_known = graph.nodes[at].dtype == FLOAT32
        found = (
            _range(graph, at, [ranges[each] for each in graph.nodes[at].operands]) if is_known else Range()
        )
        # A sum of infinities has no bound, and a float32 overflows before a Python float does.
        low = min(found.low, _LARGEST) if found.low >= -_LARGEST else -math.inf
        high = max(found.high, -_LARGEST) if found.high <= _LARGEST else math.inf
        ranges[at] = Range(low, high, found.reaches_high)
    return ranges


def _range(graph: Builder, position: int, operands: Sequence[Range]) -> Range:
    node = graph.nodes[position]
    if (value := constant_of(graph, position)) is not None:
        return Range(float(value), float(value))
    match node.op, operands:
        case "absolute", _:
            return Range(0)
        case "multiply", _ if node.operands[0] == node.operands[1]:
            return Range(0)
        case "subtract", _ if _is_maximum_of(graph, *node.operands):
            return Range(high=0, reaches_high=True)
        case "add", [left, right] if min(left.low, right.low) >= 0:  # so nothing cancels
            return Range(left.low + right.low, left.high + right.high)
        case "multiply" | "divide", [left, right] if left.high == 0 and right.is_positive:
            return Range(high=0, reaches_high=left.reaches_high)
        case "multiply", [left, right] if left.low >= 0 and right.low >= 0:
            return Range(0)
        case "divide", [left, right] if left.low >= 0 and right.is_positive:
            return Range(0, left.high / right.low)
        case "divide", [left, right] if left.low >= 0 and graph.nodes[node.operands[1]].op == "reduce add":
            return Range(0) if right.low >= 0 else Range()  # a sum starts from 0, and so is never -0.0
        case "exp" | "quick_exp" | "quick_exp2", [power]:
            return Range(0, 1, power.reaches_high) if power.high == 0 else Range(0)
        case "sqrt", _:
            return Range(0)
        case "maximum", [left, right]:
            return Range(max(left.low, right.low), max(left.high, right.high))
        case "minimum", [left, right]:
            return Range(min(left.low, right.low), min(left.high, right.high))
        case "where", [_, left, right]:
            return Range(min(left.low, right.low), max(left.high, right.high))
        case "reduce add", [term] if term.low >= 0:
            return Range(term.high * term.reaches_high if term.high == 1 else 0, term.high * 2.0**63)
    return Range()


def _is_maximum_of(graph: Builder, row: int, value: int) -> bool:
    return (graph.nodes[value].op, graph.nodes[value].operands) == ("reduce maximum", (row,))
