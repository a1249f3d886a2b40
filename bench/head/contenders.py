"""Each contender's loss, as a function of `hidden`, `weight` and `target`. Peers are imported late."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from bench.harness.inductor import compiled
from credit_numba import ops

Loss = Callable[[Tensor, Tensor, Tensor], Tensor]


def _stock(hidden: Tensor, weight: Tensor, target: Tensor) -> Tensor:
    return torch.nn.functional.cross_entropy(torch.nn.functional.linear(hidden, weight).float(), target)


@functools.cache
def _compiled() -> Loss:
    return compiled(_stock, "default", fullgraph=False)


def _liger(
    hidden: Tensor,
    weight: Tensor,
    target: Tensor,
    chunks: int = 0,
    sums: Any = None,
    kernel: str | None = None,
) -> Tensor:
    """With no `chunks` it chooses its own, and with no `sums` it adds them up in bfloat16."""
    from liger_kernel.ops.fused_linear_cross_entropy import LigerFusedLinearCrossEntropyFunction

    chunk_mem_const = math.ceil(len(weight) / (hidden.shape[1] * chunks)) if chunks else 1
    options = None, None, -100, 0.0, 0.0, "mean", None, False, sums, False, False, False, kernel, None
    return LigerFusedLinearCrossEntropyFunction.apply(hidden, weight, target, *options, chunk_mem_const)[0]


def _liger_sm90(hidden: Tensor, weight: Tensor, target: Tensor) -> Tensor:
    from liger_kernel.ops.cutedsl.ops import fused_linear_cross_entropy_sm90 as sm90

    return sm90.LigerFusedLinearCrossEntropySM90Function.apply(hidden, weight, target)


def _cut_cross_entropy(hidden: Tensor, weight: Tensor, target: Tensor) -> Tensor:
    from cut_cross_entropy import linear_cross_entropy

    return linear_cross_entropy(hidden, weight, target)


def _ours_in(chunks: int, hidden: Tensor, weight: Tensor, target: Tensor) -> Tensor:
    return ops.linear_cross_entropy(hidden, weight, target, chunk_size=math.ceil(len(hidden) / chunks))


_cute = functools.partial(_liger, kernel="nvidia-cutedsl")
# The contenders of a group share a process, and take turns with ours.
GROUPS: list[dict[str, Loss]] = [
    {
        "ours": ops.linear_cross_entropy,
        "compile": lambda *inputs: _compiled()(*inputs),
        "torch": _stock,
        **{f"ours:chunks_{count}": functools.partial(_ours_in, count) for count in (1, 2, 3, 4, 8, 16)},
    },
    {
        "liger": _liger,
        "liger:chunks_4_float32_sums": functools.partial(_liger, chunks=4, sums=torch.float32),
        "liger:chunks_4": functools.partial(_liger, chunks=4),
        "liger:chunks_1": functools.partial(_liger, chunks=1),
    },
    {f"liger:cute_chunks_{count}": functools.partial(_cute, chunks=count) for count in (4, 1)},
    {"liger:sm90": _liger_sm90},
    {"cce": _cut_cross_entropy},
]
LOSSES = {name: loss for group in GROUPS for name, loss in group.items()}
# Between them, these compile all of their groups' kernels.
COMPILING = ("ours", "ours:chunks_1", "compile", "liger:chunks_4", "liger:cute_chunks_4", "liger:sm90", "cce")
