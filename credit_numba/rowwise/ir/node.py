"""The nodes of a graph, which is a list of them in which operands come first."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from credit_numba.rowwise.ir.types import Level, Type


class Node(NamedTuple):
    primitive: Any  # a `Primitive`, whose own fields callers read after testing `op`
    operands: tuple[int, ...]  # positions of earlier nodes
    type: Type

    @property
    def op(self) -> str:
        return self.primitive.op

    @property
    def dtype(self) -> np.dtype:
        return self.type.dtype

    @property
    def level(self) -> Level:
        return self.type.level

    @property
    def extent(self) -> int:
        return self.type.extent

    @property
    def is_row(self) -> bool:
        return self.type.level == Level.ELEMENT


def ancestors(
    nodes: Sequence[Node], roots: Iterable[int], within: Callable[[Node], bool] = lambda node: True
) -> list[int]:
    """The roots and all that they need, in order, without looking behind nodes outside `within`."""
    found, pending = set(), list(roots)
    while pending:
        position = pending.pop()
        if position not in found:
            found.add(position)
            if within(nodes[position]):
                pending += nodes[position].operands
    return sorted(found)
