"""Grows a graph one node at a time, merging repeats and choosing cheaper equivalents."""

from collections.abc import Collection, Hashable
from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import BOOL, FLOAT32, FLOAT64, HALF_DTYPES, INT64
from credit_numba.rowwise.graph import Level, Node


class Builder:
    def __init__(self, width: int, float_dtypes: Collection[np.dtype]) -> None:
        self.width = width
        self.has_floats = bool(float_dtypes)
        self.arithmetic = FLOAT64 if FLOAT64 in float_dtypes or not float_dtypes else FLOAT32
        self.nodes: list[Node] = []
        self.index_arguments: set[str] = set()
        self._positions: dict[Node, int] = {}

    def add(
        self, op: str, operands: tuple[int, ...], dtype: np.dtype, level: Level, detail: Hashable = None
    ) -> int:
        node = Node(op, operands, dtype, level, detail)
        if node not in self._positions:
            self._positions[node] = len(self.nodes)
            self.nodes.append(node)
        return self._positions[node]

    def apply(self, op: str, *operands: int, dtype: np.dtype | None = None) -> int:
        """The result has the last operand's dtype, unless one is given."""
        level = max(self.nodes[operand].level for operand in operands)
        return self.add(op, operands, self.nodes[operands[-1]].dtype if dtype is None else dtype, level)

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

    def divide(self, dividend: int, divisor: int) -> int:
        """A divisor that is the same along the row has its reciprocal taken once.

        The hardware's division is twice as long, and calls a slow routine for zeros and subnormals.
        """
        if (
            self.nodes[divisor].dtype != FLOAT32
            or not self.nodes[divisor].level < Level.ELEMENT == self.nodes[dividend].level
        ):
            return self.apply("divide", dividend, divisor)

        def number(value: float) -> int:
            return self.constant(value, FLOAT32)

        # Scale both sides, so that the divisor is positive and its reciprocal is a normal number.
        size = self.apply("absolute", divisor)
        scale = self.apply(
            "where", self.apply("less", size, number(2.0**-100), dtype=BOOL), number(2.0**64), number(1)
        )
        scale = self.apply(
            "where", self.apply("greater", size, number(2.0**100), dtype=BOOL), number(2.0**-64), scale
        )
        scale = self.apply("copysign", scale, divisor)
        scaled = self.apply("multiply", divisor, scale)
        reciprocal = self.apply("divide", number(1), scaled)
        return self.apply("quotient", self.apply("multiply", dividend, scale), scaled, reciprocal)
