"""Rows that a kernel stores, and reads at any column. Only lowering makes these nodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from credit_numba.rowwise.ir.node import Node
from credit_numba.rowwise.ir.primitive import Primitive, Reach
from credit_numba.rowwise.ir.steps import Collector, Cost, Elements, Room, Site, Step
from credit_numba.rowwise.ir.types import Level, Type, elements, require_elements


def is_table(node: Node) -> bool:
    return node.is_row and (isinstance(node.primitive, Step) or node.op in ("changed", "carried"))


@dataclass(frozen=True)
class Store(Step):
    """A table of its first operand. A second one, which it ignores, puts it inside that operand's loop."""

    extent: int
    every: int = 1  # it takes the first of each so many elements
    owner: int | None = None  # tells apart equal tables that are about to be changed in place
    splits = replicates = True

    @property
    def description(self) -> str:
        return "stored row"

    def infer(self, *types: Type) -> Type:
        require_elements(types[0])
        return elements(types[0].dtype, self.extent)

    def cost(self, room: Room) -> Cost:
        return Cost(3 if room.blocks == 1 else 8, 10, 1, 1)

    def collector(self, site: Site) -> Collector:
        return _Storing(site, self.every)


@dataclass(frozen=True)
class Kept(Store):
    """A row that later passes would compute again. Each thread reads back its own part, with no barrier."""

    @property
    def description(self) -> str:
        return "kept row"

    def cost(self, room: Room) -> Cost:
        return Cost(1, 0, 0, 0)


class _Storing(Collector):
    def __init__(self, site: Site, every: int) -> None:
        self._table, self._every = site.table, every

    def visit(self, vectors: Sequence[Elements], state: Any) -> None:
        for vector in vectors:
            self._table.store_own(vector.piece, [value for (value,) in vector.values], self._every)


@dataclass(frozen=True)
class Load(Primitive):
    """An element of an input, a table or a literal, at an index that is inside it."""

    reach = Reach.WINDOW
    tables = 1
    instructions = 6

    def infer(self, *types: Type) -> Type:
        array, index = types
        require_elements(array)
        return Type(array.dtype, max(index.level, Level.ROW), index.extent)
