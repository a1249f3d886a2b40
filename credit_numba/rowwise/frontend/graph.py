"""The graph that a body is traced into, with what the frontend notes on the way."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import FLOAT32, FLOAT64, FLOAT_DTYPES
from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.ir.builder import Builder
from credit_numba.rowwise.ir.node import Node, ancestors
from credit_numba.rowwise.ir.primitive import Reach
from credit_numba.rowwise.ir.types import Level

MOST_OPERATIONS = 4096
MOST_CHAINED_REDUCTIONS = 128
_MOST_RECOMPUTING_PASSES = 8
GRADIENT_FACTOR = 4  # a gradient, with the body that it repeats, may be so many times as large
Ask = Callable[[list[Node], int], Any]


def _is_float(node: Node) -> bool:
    return node.dtype in FLOAT_DTYPES


class Graph(Builder):
    """It refuses a body, as it is traced, once that is too large to compile."""

    def __init__(
        self, rows: int, width: int, float_dtypes: Collection[np.dtype], ask: Ask | None = None
    ) -> None:
        super().__init__()
        self._ask = ask
        self.rows, self.width = rows, width
        self.has_floats = bool(float_dtypes)
        self.arithmetic = FLOAT64 if FLOAT64 in float_dtypes or not float_dtypes else FLOAT32
        self.index_arguments: set[tuple[str, int]] = set()  # each with the length of the row that it indexes
        self.fixed_floats: set[str] = set()  # arguments that have become constants, and so have no gradient
        self.checks: list[Callable[[dict[str, Any]], None]] = []  # each raises for a call's bad arguments
        self.requirements: list[tuple[int, str]] = []  # bools that must be true in every row, with messages
        self.is_users = False  # and not a shipped op's
        self.arrays_of_scalars: Collection[str] = ()  # the arguments of shape [...], with one value per row
        self.index_vectors: set[int] = set()  # the rows that the body has indexed with
        self.refusal: Exception | None = None  # one that the body may have caught
        self.is_first_order = False  # it holds a gradient that cannot be differentiated again
        self.forward_nodes: int | None = None  # how many there were before the first gradient
        self._is_bounded = True
        self._integer_data: set[int] = set()
        self._depths: list[int] = []  # for each node, the most collective steps on one path to it

    @property
    def is_long(self) -> bool:
        """Whether it has too many passes for each to compute its rows from the inputs again."""
        return max(self._depths, default=0) > _MOST_RECOMPUTING_PASSES

    def finish(self) -> None:
        """The limits do not count the nodes that the compiler adds from now on."""
        self._is_bounded = False

    def require(self, condition: int, message: str) -> None:
        """A call fails with `message` unless this bool is true in every row. On a GPU that stops all work."""
        if (condition, message) not in self.requirements:
            self.requirements.append((condition, message))

    def value_of(self, position: int) -> Any:
        """A scalar as a Python number. The trace then holds only for calls in which it has that value."""
        if self._ask is None or self.nodes[position].level > Level.CALL or self.loops[position]:
            self.refusal = refusals.refusal(refusals.NEEDS_NUMBER)
            raise self.refusal
        floats = [self.nodes[at] for at in ancestors(self.nodes, [position], _is_float)]
        if any(node.op == "variable" and _is_float(node) for node in floats):
            self.refusal = refusals.refusal("a Python number would lose its gradient; use NumPy's functions")
            raise self.refusal
        self.fixed_floats |= {
            node.primitive.name for node in floats if node.op == "scalar" and _is_float(node)
        }
        return self._ask(self.nodes, position)

    def is_integer_data(self, position: int) -> bool:
        """Other integers are scalars, column numbers and counts, which are small enough for float32."""
        return position in self._integer_data

    def _append(self, node: Node) -> None:
        is_collective = node.primitive.reach in (Reach.ROW, Reach.PREFIX)
        depth = max([self._depths[at] for at in node.operands], default=0) + is_collective
        whose, factor = ("body", 1) if self.forward_nodes is None else ("gradient", GRADIENT_FACTOR)
        for count, most, what in (
            (len(self.nodes) + 1, MOST_OPERATIONS, "operations"),
            (depth, MOST_CHAINED_REDUCTIONS, "reductions that each need the one before"),
        ):
            if self._is_bounded and count > most * factor:
                raise refusals.refusal(
                    f"this {whose} has over {most * factor:,} {what}, which is the limit; "
                    "split it into several row functions, or roll its loop up with credit.fori_loop"
                )
        if node.dtype.kind in "iu" and node.level > Level.CALL and self._is_data(node):
            self._integer_data.add(len(self.nodes))
        self._depths.append(depth)
        super()._append(node)

    def _is_data(self, node: Node) -> bool:
        if node.op in ("input", "to_key", "argsort", "length"):
            return node.op == "input"
        operands = node.operands[:1] if node.op == "take" else node.operands
        return any(at in self._integer_data or self.nodes[at].dtype in FLOAT_DTYPES for at in operands)
