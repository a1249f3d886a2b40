"""Grows a graph one node at a time, merging repeats."""

from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import FLOAT32, FLOAT64, HALF_DTYPES, INT64
from credit_numba.rowwise.ir.core import Cast, Columns, Constant, Spread
from credit_numba.rowwise.ir.node import Node
from credit_numba.rowwise.ir.primitive import Primitive
from credit_numba.rowwise.ir.types import Level

_OUTSIDE = frozenset[int]()


def loops_around(node: Node, of_earlier: list[frozenset[int]]) -> frozenset[int]:
    """A node is inside each loop whose state it depends on. Of those, the highest number is the innermost."""
    inside = _OUTSIDE
    for at in node.operands:
        inside = inside | of_earlier[at] if of_earlier[at] else inside
    if node.op == "carried":
        return inside | {node.primitive.loop}
    return inside - {node.primitive.number} if node.op == "loop" else inside


class Builder:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.loops: list[frozenset[int]] = []  # for each node, the loops that it is inside
        self._positions: dict[tuple[Primitive, tuple[int, ...]], int] = {}

    def add(self, primitive: Primitive, *operands: int) -> int:
        if (position := self._positions.get(key := (primitive, operands))) is None:
            self._append(
                Node(primitive, operands, primitive.infer(*[self.nodes[at].type for at in operands]))
            )
            position = self._positions[key] = len(self.nodes) - 1
        return position

    def _append(self, node: Node) -> None:
        self.loops.append(loops_around(node, self.loops))
        self.nodes.append(node)

    def constant(self, value: Any, dtype: np.dtype) -> int:
        return self.add(Constant(int(value) if dtype == INT64 else np.asarray(value, dtype).tobytes(), dtype))

    def cast(self, position: int, dtype: np.dtype) -> int:
        node = self.nodes[position]
        if node.dtype == dtype:
            return position
        if node.op == "rint" and dtype.kind in "iu":
            return self.add(Cast(dtype, rounds=True), *node.operands)
        if node.dtype in HALF_DTYPES and dtype == FLOAT64:
            position = self.cast(position, FLOAT32)
        return self.add(Cast(dtype), position)

    def spread(self, position: int, extent: int) -> int:
        """The value in every column of a row."""
        return position if self.nodes[position].is_row else self.add(Spread(Level.ELEMENT, extent), position)

    def columns(self, extent: int) -> int:
        return self.add(Columns(extent))
