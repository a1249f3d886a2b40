"""Each group's largest logit, and the sum of its weights against that, in one read of the row.

Groups lie at fixed columns and their sums are of integers, so every schedule gives the same bits.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from credit_numba.collectives.fold import fold_integers
from credit_numba.intrinsics.arithmetic import OPERATIONS, add, maximum, multiply
from credit_numba.intrinsics.bits import from_key, joined_words, to_key
from credit_numba.intrinsics.convert import FLOAT32, INT32, INT64, round_to_integer
from credit_numba.rowwise.frontend.tracer import bind
from credit_numba.rowwise.ir.primitive import Primitive, Reach
from credit_numba.rowwise.ir.steps import Elements, Lanes, LaneStep
from credit_numba.rowwise.ir.types import Type, elements, require, require_elements
from credit_numba.rowwise.primitives.keys import FromKey, column_of
from credit_numba.rowwise.primitives.table import Store

GROUP = 128
_UNIT = np.float32(2**23)  # a weight of 1, so that a group's sum fits in an int32


def _weight(logit: Any, top: Any, scale: Any) -> Any:
    """Infinite logits that equal `top` have a gap of NaN, and the weight 1."""
    gap = multiply(OPERATIONS["subtract"](logit, top), scale)
    return OPERATIONS["quick_exp2"](OPERATIONS["fmin"](gap, np.float32(0)))


@dataclass(frozen=True)
class GroupWeights(Primitive):
    """For each group, the key of its maximum above its sum in fixed point."""

    reach = Reach.GROUP

    def infer(self, *types: Type) -> Type:
        require([each.dtype for each in types] == [FLOAT32, FLOAT32], "it needs float32")
        require(require_elements(types[0]) % GROUP == 0, "the groups do not fill the row")
        return elements(INT64, types[0].extent // GROUP)

    def reference(self, *arrays: np.ndarray) -> Any:
        logits, scale = arrays[0].reshape(len(arrays[0]), -1, GROUP), np.asarray(arrays[1])
        tops = logits.max(2, keepdims=True)
        sums = _weight(logits, tops, scale[..., None]).sum(2, dtype=np.float64)
        return joined_words(to_key(tops[..., 0]), np.rint(sums * _UNIT).astype(INT32))

    def lower(self, rewrite: Any, *operands: int) -> int:
        return rewrite.graph.add(Store(rewrite.node.extent, GROUP), rewrite.graph.add(Weighing(), *operands))


@dataclass(frozen=True)
class Weighing(LaneStep):
    """Each element gets its group's entry of `GroupWeights`."""

    group = GROUP
    reach = Reach.GROUP
    instructions = 5

    @property
    def description(self) -> str:
        return f"weights of groups of {GROUP}"

    def infer(self, *types: Type) -> Type:
        return elements(INT64, require_elements(types[0]))

    def start(self, *values: Any) -> Any:
        return values[0]

    def across_lanes(self, lanes: Lanes, elements: Elements, state: Any) -> tuple[Sequence[Any], Any]:
        logits = [logit for (logit,) in elements.values]
        team = GROUP // len(logits)
        key = fold_integers(to_key(functools.reduce(maximum, logits)), "max", team, lanes.lane)
        top = from_key(key, FLOAT32)
        own = multiply(functools.reduce(add, [_weight(logit, top, state) for logit in logits]), _UNIT)
        total = fold_integers(round_to_integer(own, INT32), "add", team, lanes.lane)
        return [joined_words(key, total)] * len(logits), state


def group_weights(logits: Any, scale: Any) -> tuple[Any, Any]:
    """For each `GROUP` of float32 logits: the maximum, and the sum of `2 ** ((logit - maximum) * scale)`."""
    entries = bind(GroupWeights(), logits, scale)
    tops = bind(FromKey(FLOAT32), (entries >> 32).astype(INT32))
    return tops, column_of(entries).astype(INT32).astype(FLOAT32) * float(1 / _UNIT)
