"""Checks of the linear layer's tensors, and the dtype that its products run in."""

from typing import Any

import torch

from credit_numba.dispatch.libraries import loaded_type
from credit_numba.dispatch.tensor_memory import refuse_nested
from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.rowwise.runtime.op_impl import Arguments
from credit_numba.torch.arrays import has_gradient, tensors_in


def check(hidden: torch.Tensor, weight: Any, bias: Any) -> None:
    layer = {"hidden": hidden, "weight": weight} | ({} if bias is None else {"bias": bias})
    for name, tensor in layer.items():
        if not isinstance(tensor, torch.Tensor):
            raise ArgumentTypeError(f"{name} is a {type(tensor).__name__}; pass a tensor, as hidden is")
        refuse_nested(name, tensor)
        if not has_gradient(tensor.dtype):
            raise ArgumentTypeError(
                f"{name} has dtype {tensor.dtype}; convert it to floats of 16 bits or more"
            )
        if tensor.layout != torch.strided:
            raise ArgumentTypeError(f"{name} has layout {tensor.layout}; pass {name}.to_dense()")
        if tensor.device != hidden.device:
            raise ArgumentError(
                f"{name} is on {tensor.device}, and hidden on {hidden.device}; move them together"
            )
    check_companions(hidden, layer)
    if not hidden.ndim or weight.ndim != 2 or weight.shape[1] != hidden.shape[-1]:
        raise ArgumentError(
            f"hidden has shape {tuple(hidden.shape)} and weight {tuple(weight.shape)}; pass [..., width] and "
            "[classes, width], as torch.nn.Linear holds it"
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ArgumentError(
            f"bias has shape {tuple(bias.shape)}; pass one per class, with shape {tuple(weight.shape[:1])}"
        )


def check_companions(hidden: torch.Tensor, arguments: Arguments) -> None:
    """A tensor on the host may meet rows on a GPU, as in any row function."""
    for name, tensor in tensors_in(arguments).items():
        if isinstance(tensor, loaded_type("torch.distributed.tensor", "DTensor")):
            raise ArgumentTypeError(
                f"{name} is a DTensor, which a linear head cannot cut into chunks; pass to_local() or "
                "full_tensor(), or give the logits of torch.nn.functional.linear to the row function itself"
            )
        if tensor.device != hidden.device and (tensor.device.type != "cpu" or hidden.is_meta):
            raise ArgumentError(
                f"{name} is on {tensor.device}, and hidden on {hidden.device}; move them together"
            )


def logits_dtype(hidden: torch.Tensor, weight: torch.Tensor) -> torch.dtype:
    """The head casts for autocast itself, so that a float32 weight gets its float32 sums unrounded."""
    dtype, kind = torch.promote_types(hidden.dtype, weight.dtype), hidden.device.type
    is_cast = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    return torch.get_autocast_dtype(kind) if is_cast and dtype != torch.float64 else dtype
