"""Grows a graph one node at a time, merging repeats and choosing cheaper equivalents."""

from collections.abc import Callable, Collection, Hashable
from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import BOOL, FLOAT32, FLOAT64, FLOAT_DTYPES, HALF_DTYPES, INT64
from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.ir.node import Level, Node, ancestors

MOST_OPERATIONS = 4096
MOST_CHAINED_REDUCTIONS = 128
GRADIENT_FACTOR = 4  # a gradient, with the body that it repeats, may be so many times as large


class Builder:
    def __init__(self, rows: int, width: int, float_dtypes: Collection[np.dtype]) -> None:
        self.rows, self.width = rows, width
        self.has_floats = bool(float_dtypes)
        self.arithmetic = FLOAT64 if FLOAT64 in float_dtypes or not float_dtypes else FLOAT32
        self.nodes: list[Node] = []
        self.index_arguments: set[str] = set()
        self.checks: list[Callable[[dict[str, Any]], None]] = []  # each raises for a call's bad arguments
        self.is_users = False  # and not a shipped op's
        self.arrays_of_scalars: Collection[str] = ()  # the arguments of shape [...], with one value per row
        self.refusal: Exception | None = None  # one that the body may have caught
        self._integer_data: set[int] = set()
        self.is_first_order = False  # it holds a gradient that cannot be differentiated again
        self.forward_nodes: int | None = None  # how many there were before the first gradient
        self._positions: dict[Node, int] = {}

    def add(
        self, op: str, operands: tuple[int, ...], dtype: np.dtype, level: Level, detail: Hashable = None
    ) -> int:
        node = Node(op, operands, dtype, level, detail)
        if node not in self._positions:
            self._append(node)
        return self._positions[node]

    def _append(self, node: Node) -> None:
        if node.dtype.kind in "iu" and node.level > Level.CALL and self._is_data(node):
            self._integer_data.add(len(self.nodes))
        self._positions[node] = len(self.nodes)
        self.nodes.append(node)

    def _is_data(self, node: Node) -> bool:
        return node.op == "input" or any(
            at in self._integer_data or self.nodes[at].dtype in FLOAT_DTYPES for at in node.operands
        )

    def is_integer_data(self, position: int) -> bool:
        """Other integers are scalars, column numbers and counts, which are small enough for float32."""
        return position in self._integer_data

    def apply(self, op: str, *operands: int, dtype: np.dtype | None = None, detail: Hashable = None) -> int:
        """The result has the last operand's dtype, unless one is given."""
        level = max(self.nodes[operand].level for operand in operands)
        dtype = self.nodes[operands[-1]].dtype if dtype is None else dtype
        return self.add(op, operands, dtype, level, detail)

    def constant(self, value: Any, dtype: np.dtype) -> int:
        # By its bytes, since -0.0 equals 0.0 and NaN equals nothing.
        return self.add("constant", (), dtype, Level.CALL, np.asarray(value, dtype).tobytes())

    def cast(self, position: int, dtype: np.dtype) -> int:
        node = self.nodes[position]
        if node.dtype == dtype:
            return position
        if node.op == "rint" and dtype.kind in "iu":
            return self.apply("round_to_integer", *node.operands, dtype=dtype)
        if node.dtype in HALF_DTYPES and dtype == FLOAT64:
            position = self.cast(position, FLOAT32)
        return self.apply("cast", position, dtype=dtype)

    def spread(self, position: int) -> int:
        """The value in every column of a row."""
        node = self.nodes[position]
        return (
            position
            if node.level == Level.ELEMENT
            else self.add("cast", (position,), node.dtype, Level.ELEMENT)
        )

    def columns(self) -> int:
        return self.add("columns", (), INT64, Level.ELEMENT)

    def is_column(self, column: int) -> int:
        if self.width < 2**31:  # then 32 bits tell the columns apart
            return self.add("is_column", (column,), BOOL, Level.ELEMENT)
        return self.apply("equal", self.columns(), column, dtype=BOOL)

    def at_column(self, position: int, column: int) -> int:
        """One element of a row, computed from the same element of its inputs, and so with no pass."""

        def is_elementwise(node: Node) -> bool:
            # A "same" node with a number for its detail is a variable that is being differentiated by.
            return node.level == Level.ELEMENT and node.op != "input" and not isinstance(node.detail, int)

        picked: dict[int, int] = {}
        for at in ancestors(self.nodes, [position], is_elementwise):
            node = self.nodes[at]
            if node.level != Level.ELEMENT:
                picked[at] = at
            elif not is_elementwise(node):
                picked[at] = self.add("gather", (at, column), node.dtype, Level.ROW)
            elif node.op == "columns":
                picked[at] = self.add("cast", (column,), INT64, Level.ROW)
            elif node.op == "is_column":
                picked[at] = self.add("equal", (*node.operands, column), BOOL, Level.ROW)
            else:
                operands = tuple(picked[operand] for operand in node.operands)
                picked[at] = self.add(node.op, operands, node.dtype, Level.ROW, node.detail)
        return picked[position]


class BoundedBuilder(Builder):
    """Refuses a body, as it is traced, once it is too large to compile."""

    def __init__(self, rows: int, width: int, float_dtypes: Collection[np.dtype]) -> None:
        super().__init__(rows, width, float_dtypes)
        self._depths: list[int] = []  # for each node, the most reductions on one path to it

    def _append(self, node: Node) -> None:
        depth = max([self._depths[at] for at in node.operands], default=0) + (node.op == "reduce")
        whose, factor = ("body", 1) if self.forward_nodes is None else ("gradient", GRADIENT_FACTOR)
        for count, most, what in (
            (len(self.nodes) + 1, MOST_OPERATIONS, "operations"),
            (depth, MOST_CHAINED_REDUCTIONS, "reductions that each need the one before"),
        ):
            if count > most * factor:
                raise refusals.refusal(
                    f"this {whose} has over {most * factor:,} {what}, which is the limit; "
                    "split it into several row functions, or move its loop outside"
                )
        self._depths.append(depth)
        super()._append(node)
