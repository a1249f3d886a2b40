"""The primitives that every stage knows: sources, casts, and the results of a node that has several."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import INT64, cast, round_to_integer
from credit_numba.rowwise.ir.primitive import Primitive, Reach
from credit_numba.rowwise.ir.steps import Instruction
from credit_numba.rowwise.ir.types import Level, Type, elements, require


class Source(Primitive):
    """It has no operands. Whoever runs the graph supplies its value."""

    reach = Reach.NONE


@dataclass(frozen=True)
class Input(Source):
    name: str
    dtype: np.dtype
    level: Level
    extent: int = 0
    start: int | None = None  # for a window on the array. In a `Program`, a position among its sizes.

    def infer(self, *types: Type) -> Type:
        return Type(self.dtype, self.level, self.extent)


@dataclass(frozen=True)
class Scalar(Source):
    """A number among the arguments."""

    name: str
    dtype: np.dtype

    def infer(self, *types: Type) -> Type:
        return Type(self.dtype, Level.CALL)


@dataclass(frozen=True)
class Constant(Source):
    """Held as bytes, since -0.0 equals 0.0 and NaN equals nothing. An int64 is held as a Python int."""

    held: bytes | int
    dtype: np.dtype

    @property
    def value(self) -> Any:
        return self.held if isinstance(self.held, int) else np.frombuffer(self.held, self.dtype)[0]

    def infer(self, *types: Type) -> Type:
        return Type(self.dtype, Level.CALL)


@dataclass(frozen=True)
class Parameter(Source):
    """In a kernel, a value that the host has computed."""

    dtype: np.dtype

    def infer(self, *types: Type) -> Type:
        return Type(self.dtype, Level.CALL)


@dataclass(frozen=True)
class RowNumber(Source):
    """The row's place in the flattened batch, in whatever order a kernel takes the rows."""

    def infer(self, *types: Type) -> Type:
        return Type(INT64, Level.ROW)


@dataclass(frozen=True)
class Columns(Source):
    extent: int

    def infer(self, *types: Type) -> Type:
        return elements(INT64, self.extent)

    def reference(self, *arrays: np.ndarray) -> Any:
        return np.arange(self.extent)[None]

    def reindexed(self, graph: Any, operands: tuple[int, ...], index: int) -> int:
        return index if graph.nodes[index].is_row else graph.add(Spread(Level.ROW), index)


@dataclass(frozen=True)
class Cast(Instruction):
    dtype: np.dtype
    rounds: bool = False  # to the nearest integer, and not towards zero
    instructions = 1

    def infer(self, *types: Type) -> Type:
        return types[0]._replace(dtype=self.dtype)

    def compute(self, *values: Any) -> Any:
        return (round_to_integer if self.rounds else cast)(values[0], self.dtype)

    def vjp(self, operand: int, g: Any, y: Any, *xs: Any) -> Any:
        return g


@dataclass(frozen=True)
class Spread(Instruction):
    """The same value at a higher level."""

    level: Level
    extent: int = 0

    @property
    def instructions(self) -> int:
        return int(self.level == Level.ELEMENT)

    def infer(self, *types: Type) -> Type:
        require(types[0].level < Level.ELEMENT, "a row cannot be spread")
        return Type(types[0].dtype, self.level, self.extent)

    def compute(self, *values: Any) -> Any:
        return values[0]

    def vjp(self, operand: int, g: Any, y: Any, *xs: Any) -> Any:
        return g


@dataclass(frozen=True)
class Item(Instruction):
    """One result of a node that has several. The gradient of that node is a dictionary, by these numbers."""

    number: int
    dtype: np.dtype
    level: Level
    extent: int = 0
    reach = Reach.NONE
    instructions = 0

    def infer(self, *types: Type) -> Type:
        return Type(self.dtype, self.level, self.extent)

    def compute(self, *values: Any) -> Any:
        return values[0][self.number]

    def vjp(self, operand: int, g: Any, y: Any, *xs: Any) -> Any:
        return {self.number: g}

    def lower(self, rewrite: Any, *operands: int) -> int:
        if self.level < Level.ELEMENT:
            return rewrite.graph.add(self, *operands)
        return rewrite.graph.add(Changed(), rewrite.tables_of[operands[0]][self.number], operands[0])


@dataclass(frozen=True)
class Changed(Primitive):
    """In a kernel: the table that is its first operand, once its second has worked on it in place."""

    reach = Reach.NONE
    in_place = True

    def infer(self, *types: Type) -> Type:
        return types[0]
