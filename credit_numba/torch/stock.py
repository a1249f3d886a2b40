"""The drop-in modules in PyTorch's own operations, for the inputs and tracers that take no kernel of ours.

TorchScript compiles the functions that have only its types.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch.fx import Proxy


def is_needed(input: Any, other: Any) -> bool:
    """`other` is a parameter or a target, which `torch.fx` may trace when it does not trace the input."""
    return (
        isinstance(input, Proxy)
        or isinstance(other, Proxy)
        or input.is_nested
        or not (input.is_cuda or input.is_cpu or input.is_meta)
        or input.is_complex()
        or torch.jit.is_tracing()
        # Under torch.compile, PyTorch 2.11 says that it is exporting.
        or (torch.compiler.is_exporting() and not torch.compiler.is_dynamo_compiling())
    )


def is_leaf(module: torch.nn.Module, input: Any) -> bool:
    """Whether `torch.fx` can record a call of the module, as it does for PyTorch's own."""
    if not isinstance(input, Proxy) or not isinstance(input.tracer, torch.fx.Tracer):
        return False
    # It has already recorded what any hooks do, and such a call would repeat it.
    has_hooks = module._forward_hooks or module._forward_pre_hooks  # noqa: SLF001
    return input.tracer.root is not module and not has_hooks


def record(module: torch.nn.Module, *inputs: Any) -> Any:
    """The traced model then keeps our kernel."""
    tracer = inputs[0].tracer
    return tracer.create_proxy("call_module", tracer.path_of_module(module), inputs, {})


def cross_entropy(
    input: torch.Tensor,
    target: torch.Tensor,
    weight: torch.Tensor | None,
    ignore_index: int,
    reduction: str,
    label_smoothing: float,
    softcap: float | None,
    z_loss: float,
) -> torch.Tensor:
    if softcap is not None:
        input = torch.where(torch.isneginf(input), input, softcap * torch.tanh(input / softcap))
    loss = F.cross_entropy(input, target, weight, None, ignore_index, None, reduction, label_smoothing)
    if z_loss == 0:
        return loss
    return loss + z_loss * _squared_logsumexp(input, target, weight, ignore_index, reduction)


@torch.fx.wrap
def _squared_logsumexp(
    input: torch.Tensor, target: torch.Tensor, weight: torch.Tensor | None, ignore_index: int, reduction: str
) -> torch.Tensor:
    """Of each row that counts, reduced as its loss is."""
    squares = torch.logsumexp(input, min(1, input.dim() - 1)).square()
    shares = torch.ones_like(squares)
    if not target.is_floating_point():
        is_counted = target != ignore_index
        squares = torch.where(is_counted, squares, 0.0)
        shares = is_counted * (shares if weight is None else weight[(target * is_counted).long()])
    if reduction == "none":
        return squares
    return squares.sum() / shares.sum() if reduction == "mean" else squares.sum()
