"""Each contender's loss, as a function of `hidden`, `weight` and `target`. Peers are imported late."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bench.head.results import OURS
from credit_numba import ops

Loss = Callable[[Tensor, Tensor, Tensor], Tensor]


class Group(NamedTuple):
    """Contenders that share a process, and take turns with ours."""

    losses: dict[str, Loss]
    compiling: tuple[str, ...]  # between them, these compile all of the group's kernels


def _stock(hidden: Tensor, weight: Tensor, target: Tensor) -> Tensor:
    return torch.nn.functional.cross_entropy(torch.nn.functional.linear(hidden, weight).float(), target)


@functools.cache
def _compiled() -> Loss:
    return torch.compile(_stock, dynamic=False)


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


def _pytorch(tokens: int) -> Group:
    sizes = sorted({math.ceil(tokens / count) for count in (1, 2, 3, 4, 8, 16)})
    chunked: dict[str, Loss] = {
        f"{OURS}, chunk_size={size}": functools.partial(ops.linear_cross_entropy, chunk_size=size)
        for size in sizes
    }
    losses: dict[str, Loss] = {
        "torch.compile": lambda *inputs: _compiled()(*inputs),
        "Eager PyTorch": _stock,
    } | chunked
    return Group(losses, (OURS, f"{OURS}, chunk_size={tokens}", "torch.compile"))


def _liger_triton(tokens: int) -> Group:
    losses: dict[str, Loss] = {
        "Liger, defaults": _liger,
        "Liger, 4 chunks, float32 sums": functools.partial(_liger, chunks=4, sums=torch.float32),
        "Liger, 4 chunks": functools.partial(_liger, chunks=4),
        "Liger, 1 chunk": functools.partial(_liger, chunks=1),
    }
    return Group(losses, ("Liger, 4 chunks",))


def _liger_cute(tokens: int) -> Group:
    cute = functools.partial(_liger, kernel="nvidia-cutedsl")
    losses: dict[str, Loss] = {
        "Liger's CuTe loss, 4 chunks": functools.partial(cute, chunks=4),
        "Liger's CuTe loss, 1 chunk": functools.partial(cute, chunks=1),
    }
    return Group(losses, ("Liger's CuTe loss, 4 chunks",))


def _alone(name: str, loss: Loss) -> Callable[[int], Group]:
    return lambda tokens: Group({name: loss}, (name,))


GROUPS: dict[str, Callable[[int], Group]] = {
    "pytorch": _pytorch,
    "liger": _liger_triton,
    "liger_cute": _liger_cute,
    "liger_sm90": _alone("Liger's sm90 head", _liger_sm90),
    "cut_cross_entropy": _alone("Cut Cross Entropy", _cut_cross_entropy),
}
