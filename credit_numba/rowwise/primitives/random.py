"""Counter-based random bits. They depend only on their operands, so every schedule and pass has the same."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from credit_numba.intrinsics.arithmetic import OPERATIONS, add, greater, where
from credit_numba.intrinsics.bits import philox
from credit_numba.intrinsics.control import when
from credit_numba.intrinsics.convert import INT32, INT64, cast
from credit_numba.rowwise.ir.primitive import Reach
from credit_numba.rowwise.ir.steps import Instruction
from credit_numba.rowwise.ir.types import Level, MalformedGraphError, Type, broadcast, elements, require

_and, _shift = OPERATIONS["bitwise_and"], OPERATIONS["right_shift"]


def _of_integers(types: tuple[Type, ...]) -> Type:
    require(all(each.dtype == INT64 for each in types), "it needs int64 operands")
    require(types[0].level > Level.CALL, "the host makes no random numbers")
    return broadcast(INT64, types)


@dataclass(frozen=True)
class RandomKey(Instruction):
    """One of the two keys of a draw, from the seed, the offset and the draw's number."""

    half: int
    instructions = 30

    def infer(self, *types: Type) -> Type:
        return _of_integers(types)

    def compute(self, *values: Any) -> Any:
        return philox(*values)[self.half]


@dataclass(frozen=True)
class RandomBits(Instruction):
    """32 bits, from a key, a column and a row. Four neighbouring columns share one call of Philox."""

    of_pair: int | None = None  # 0 or 1 for the bits of that column in this one's pair
    instructions = 70

    def infer(self, *types: Type) -> Type:
        return _of_integers(types)

    def compute(self, *values: Any) -> Any:
        key, column, row = values
        return RandomRow(self.of_pair, 1).for_vector(column, 1, key, row)[0]

    def lower(self, rewrite: Any, *operands: int) -> int:
        graph, (key, column, row) = rewrite.graph, operands
        if graph.nodes[column].op != "columns":
            return graph.add(self, *operands)
        return graph.add(RandomRow(self.of_pair, graph.nodes[column].extent), key, row)


@dataclass(frozen=True)
class RandomRow(Instruction):
    """In a kernel: `RandomBits` at each element's own column, which a thread makes a vector at a time."""

    of_pair: int | None
    extent: int
    reach = Reach.NONE
    instructions = 20

    def infer(self, *types: Type) -> Type:
        return elements(INT64, self.extent)

    def compute(self, *values: Any) -> Any:
        raise MalformedGraphError("random bits need their column")

    def for_vector(self, column: Any, length: int, key: Any, row: Any) -> list[Any]:
        """A vector that does not start at a multiple of 4 may need one more call."""
        column, calls = cast(column, INT64), -(-length // 4)
        first, offset = _shift(column, np.int64(2)), cast(_and(column, np.int64(3)), INT32)

        def four(number: int) -> tuple[Any, ...]:
            pairs = philox(key, add(first, np.int64(number)), row)
            return tuple([cast(word, INT32) for pair in pairs for word in (pair, _shift(pair, np.int64(32)))])

        words = [word for number in range(calls) for word in four(number)]
        if length + 3 > len(words):
            is_needed = greater(offset, np.int32(len(words) - length))
            words += when(is_needed, lambda: four(calls), otherwise=(np.int32(0),) * 4)

        def word_of(lane: int) -> Any:
            a, b, c, d = [
                words[at if self.of_pair is None else at & ~1 | self.of_pair] for at in range(lane, lane + 4)
            ]
            low, high = where(greater(offset, np.int32(0)), b, a), where(greater(offset, np.int32(2)), d, c)
            return _and(cast(where(greater(offset, np.int32(1)), high, low), INT64), np.int64(2**32 - 1))

        return list(map(word_of, range(length)))
