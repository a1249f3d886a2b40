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
    """`op` is a name in `arithmetic.OPERATIONS`, a conversion, a source with no operands, or one of these.

    "reduce": its operand folded along the row.
    "gather": its first operand at the column that its second names.
    "is_column": whether this is the column that its operand names.
    "usually": its second operand in rows where its first is true. Its third is right for every row.
    "usually", "same", "expit", "quick_expit" and "over_rows" last only until `lowering`.

    The sources are "input", "scalar", "constant", "parameter" and "columns".
    """

    op: str
    operands: tuple[int, ...]  # positions of earlier nodes
    dtype: np.dtype
    level: Level
    detail: Any = None  # an argument's name, a constant's bytes, a reduction's operation, or a `Slope`


class Slope(enum.Enum):
    """What differentiation needs to know of a node, or has noted on it."""

    NONE = "it is a constant"
    NONE_TO_FIRST_ORDER = "the result is stationary in it, so only higher derivatives need it"
    FLAT_AT_ZERO = "the square root in a norm"
    BOUND = "a clip, which at its bound follows the first operand"
    MASKED = (
        "a product whose first factor may be -inf where no gradient flows, and then adds none to the second"
    )
    INDEXED = "a `where` that gives an element if its index is inside the row, and NaN or 0 otherwise"
    OF_GRADIENTS = "a sum of gradients, which may be fused with a product"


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
        computed = [at for at in positions if nodes[at].operands and nodes[at].op != "reduce"]
        # Whoever runs it supplies these, each with the node that names its column.
        self.column_marks = [(at, *nodes[at].operands) for at in computed if nodes[at].op == "is_column"]
        self.positions = [at for at in computed if nodes[at].op != "is_column"]
        self._steps = [(at, _operation(nodes[at]), nodes[at].operands) for at in self.positions]

    def run(self, values: dict[int, Any], gather: Any = None) -> dict[int, Any]:
        """`gather(node, column)` reads one element of an input."""
        for position, operation, operands in self._steps:
            if operation is None:
                values[position] = gather(operands[0], values[operands[1]])
            else:
                values[position] = operation(*[values[operand] for operand in operands])
        return values


def _operation(node: Node) -> Callable[..., Any] | None:
    if node.op == "gather":
        return None
    if node.op in CONVERSIONS:
        return functools.partial(CONVERSIONS[node.op], dtype=node.dtype)
    return arithmetic.OPERATIONS[node.op]


def identity(reduction: Node) -> Any:
    if reduction.detail in ("add", "multiply"):
        return reduction.dtype.type(reduction.detail == "multiply")
    lowest, highest = (-np.inf, np.inf) if reduction.dtype.kind == "f" else (-(2**63), 2**63 - 1)
    return reduction.dtype.type(lowest if reduction.detail == "maximum" else highest)
