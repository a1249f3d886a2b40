"""A checked call of a linear head, and how its work is shared between the forward and backward passes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from credit_numba.ops.head import chunks
from credit_numba.ops.head.products import sum_dtype
from credit_numba.rowwise.runtime.op_impl import Arguments
from credit_numba.torch.backward import TensorCall

# Keys beside the row function's own parameters, which cannot have spaces.
HIDDEN, WEIGHT, BIAS = "the hidden", "the weight", "the bias"
# What the forward pass keeps for the backward pass. With nothing, that computes each chunk's logits again.
NOTHING, LOGITS, GRADIENTS = "nothing", "logits", "gradients"


class Options(NamedTuple):
    """Plain values, which are also the custom ops' last arguments."""

    dtype: torch.dtype  # of the logits, and of the products' operands
    has_bias: bool
    chunk_size: int | None
    is_summed: bool  # the result is the sum of the rows' losses
    # For a sum: an upstream whose gradients can be scaled to any other's with no loss. 0 if none is known.
    unit_upstream: float


class HeadCall(NamedTuple):
    """All of a call but its tensors. Methods take those by name, with the layer's in place of the logits."""

    rows: TensorCall  # of the row function. Its first tensor is the logits.
    options: Options

    @property
    def logits_name(self) -> str:
        return self.rows.names[0]

    @property
    def names(self) -> tuple[str, ...]:
        return HIDDEN, WEIGHT, *[BIAS] * self.options.has_bias, *self.rows.names[1:]

    def named(self, tensors: Sequence[Any]) -> Arguments:
        return dict(zip(self.names, tensors, strict=True))

    def row_arguments(self, tensors: Arguments, logits: torch.Tensor | None = None) -> Arguments:
        """The row function's. Without `logits`, a stand-in gives their shape and dtype."""
        if logits is None:
            logits = blank_logits(tensors[HIDDEN], tensors[WEIGHT], self.options.dtype)
        return self.rows.arguments([logits, *[tensors[name] for name in self.rows.names[1:]]])

    def sum_dtype(self, tensors: Arguments, name: str) -> torch.dtype:
        """In which a tensor's gradient is added up."""
        return sum_dtype(self.options.dtype if name in (HIDDEN, WEIGHT) else tensors[name].dtype)

    def most_rows(self, tensors: Arguments, wrt: Sequence[str]) -> Any:
        if self.options.chunk_size is not None:
            return self.options.chunk_size
        (classes, width), itemsize = map(int, tensors[WEIGHT].shape), self.options.dtype.itemsize
        size = chunks.default_size(width, classes, itemsize)
        # A single chunk needs no float32 sums of the weight's gradient, so it can have their room.
        spared = 2 * width if WEIGHT in wrt and tensors[WEIGHT].dtype.itemsize == itemsize == 2 else 0
        return spared if spared > size and _holds(row_count(tensors) <= spared) else size

    def best_to_keep(self, tensors: Arguments, wrt: Sequence[str]) -> str:
        """Either saves one of four products. Gradients also save a read of the logits, but must be scaled."""
        if not wrt:
            return NOTHING
        is_one_chunk = _holds(row_count(tensors) <= self.most_rows(tensors, wrt))
        # The row function rounds its other arguments' gradients, and scaling would round them again.
        others = [tensors[name] for name in wrt if name in self.rows.names]
        can_scale = self.options.unit_upstream and all([each.dtype.itemsize >= 4 for each in others])
        if can_scale and not (is_one_chunk and WEIGHT in wrt):
            return GRADIENTS
        return LOGITS if is_one_chunk else NOTHING


def blank_logits(hidden: torch.Tensor, weight: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return hidden.new_empty((), dtype=dtype).expand(*hidden.shape[:-1], weight.shape[0])


def row_count(tensors: Arguments) -> Any:
    return math.prod(tensors[HIDDEN].shape[:-1])


def _holds(condition: Any) -> bool:
    """A compiled graph is guarded on it. It is false for a size that depends on data."""
    if isinstance(condition, bool):
        return condition
    from torch.fx.experimental.symbolic_shapes import guard_or_false  # slow to import

    return guard_or_false(condition)
