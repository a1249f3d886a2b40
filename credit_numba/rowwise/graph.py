"""The immutable graph that a row function traces to, and its evaluation."""

import enum
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from credit_numba.intrinsics import arithmetic
from credit_numba.intrinsics.convert import cast, round_to_integer


class Level(enum.IntEnum):
    """How often a value changes."""

    CALL = 0  # constants, scalar arguments, and what the host computes from them
    ROW = 1
    ELEMENT = 2


class Node(NamedTuple):
    """`op` is a name in `arithmetic.OPERATIONS`, a conversion, "reduce", or a source with no operands.

    The sources are "input", "scalar", "constant", "parameter" and "columns".
    """

    op: str
    operands: tuple[int, ...]  # positions of earlier nodes
    dtype: np.dtype
    level: Level
    detail: Any = None  # an argument's name, a constant's bytes, or the operation that a reduction folds with


CONVERSIONS = {"cast": cast, "round_to_integer": round_to_integer}


def ancestors(nodes: Sequence[Node], roots: Iterable[int], within: Callable[[Node], bool]) -> list[int]:
    """The roots and all that they need, in order, without looking behind nodes outside `within`."""
    found, pending = set(), list(roots)
    while pending:
        position = pending.pop()
        if position not in found:
            found.add(position)
            if within(nodes[position]):
                pending += nodes[position].operands
    return sorted(found)


class StraightLine:
    """Some of a graph's operations. On values being compiled, running it emits them."""

    def __init__(self, nodes: Sequence[Node], positions: Iterable[int]) -> None:
        self.positions = [at for at in positions if nodes[at].operands and nodes[at].op != "reduce"]
        self._steps = [(at, _operation(nodes[at]), nodes[at].operands) for at in self.positions]

    def run(self, values: dict[int, Any]) -> dict[int, Any]:
        for position, operation, operands in self._steps:
            values[position] = operation(*[values[operand] for operand in operands])
        return values


def _operation(node: Node) -> Callable[..., Any]:
    if node.op in CONVERSIONS:
        return functools.partial(CONVERSIONS[node.op], dtype=node.dtype)
    return arithmetic.OPERATIONS[node.op]


def identity(reduction: Node) -> Any:
    if reduction.detail in ("add", "multiply"):
        return reduction.dtype.type(reduction.detail == "multiply")
    lowest, highest = (-np.inf, np.inf) if reduction.dtype.kind == "f" else (-(2**63), 2**63 - 1)
    return reduction.dtype.type(lowest if reduction.detail == "maximum" else highest)
