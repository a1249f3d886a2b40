"""`torch.nn`'s norms and loss, with the same constructors and state dicts."""

import functools
from typing import Any

import numpy as np
import torch

from credit_numba import ops
from credit_numba.errors import ArgumentError
from credit_numba.ops.norm_arguments import check_norm
from credit_numba.rowwise.decorator import row_op


# Under CUDA autocast PyTorch's norms return float32. These do so with no float32 copy of their input.
@row_op(check=check_norm)
def layer_norm_to_float32(x: Any, weight: Any, bias: Any, eps: float) -> Any:
    return ops.layer_norm(x, weight, bias, eps).astype(np.float32)


@row_op(check=check_norm)
def rms_norm_to_float32(x: Any, weight: Any, eps: float) -> Any:
    return ops.rms_norm(x, weight, eps).astype(np.float32)


class LayerNorm(torch.nn.LayerNorm):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        rows = _as_rows(input, self.normalized_shape)
        norm = layer_norm_to_float32 if _is_half_under_autocast(input) else ops.layer_norm
        result = norm(rows, _flat(self.weight), _flat(self.bias), self.eps)
        return result if rows is input else result.view(input.shape)


class RMSNorm(torch.nn.RMSNorm):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        rows = _as_rows(input, self.normalized_shape)
        # PyTorch's default is the epsilon of the type that it computes in, and not the input's.
        computed = torch.float64 if input.dtype == torch.float64 else torch.float32
        eps = torch.finfo(computed).eps if self.eps is None else self.eps
        is_widened = _is_half_under_autocast(input) and _autocast_widens_rms_norm(input.device)
        result = (rms_norm_to_float32 if is_widened else ops.rms_norm)(rows, _flat(self.weight), eps)
        return result if rows is input else result.view(input.shape)


class GroupNorm(torch.nn.GroupNorm):
    """`activation="silu"` applies SiLU in the same kernel."""

    def __init__(self, *given: Any, activation: str | None = None, **named: Any) -> None:
        if activation not in (None, "silu"):
            raise ArgumentError(f'activation is {activation!r}; use None or "silu"')
        super().__init__(*given, **named)
        self.activation = activation

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        input = input.float() if _is_half_under_autocast(input) else input
        return ops.group_norm(input, self.num_groups, self.weight, self.bias, self.eps, self.activation)

    def extra_repr(self) -> str:
        return super().extra_repr() + (f", activation={self.activation!r}" if self.activation else "")


class CrossEntropyLoss(torch.nn.CrossEntropyLoss):
    """Classes are on axis 1, as in PyTorch. `softcap` and `z_loss` are those of `ops.cross_entropy`."""

    def __init__(self, *given: Any, softcap: float | None = None, z_loss: float = 0.0, **named: Any) -> None:
        super().__init__(*given, **named)
        self.softcap, self.z_loss = softcap, z_loss

    def forward(self, input: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        if input.ndim == 1 and target.shape == (1,) and not target.is_floating_point():
            target = target[0]
        _check_target(input, target)
        if input.ndim > 2:
            input = input.movedim(1, -1)
            target = target.movedim(1, -1) if target.is_floating_point() else target
        return ops.cross_entropy(
            input,
            target,
            self.weight,
            self.ignore_index,
            self.reduction,
            self.label_smoothing,
            self.softcap,
            self.z_loss,
        )


def _is_half_under_autocast(input: torch.Tensor) -> bool:
    return (
        input.dtype in (torch.float16, torch.bfloat16) and input.is_cuda and torch.is_autocast_enabled("cuda")
    )


def _autocast_widens_rms_norm(device: torch.device) -> bool:
    """PyTorch is asked, since its releases need not agree. The compiler takes no cached function."""
    return (_try_rms_norm if torch.compiler.is_compiling() else _try_rms_norm_once)(device)


def _try_rms_norm(device: torch.device) -> bool:
    half = torch.ones(1, 1, dtype=torch.bfloat16, device=device)
    return torch.nn.functional.rms_norm(half, (1,)).dtype == torch.float32


_try_rms_norm_once = functools.cache(_try_rms_norm)


def _as_rows(input: torch.Tensor, normalized_shape: tuple[int, ...]) -> torch.Tensor:
    axes = len(normalized_shape)
    if input.shape[-axes:] != normalized_shape:
        raise ArgumentError(
            f"input has shape {tuple(input.shape)}; pass one that ends in normalized_shape {normalized_shape}"
        )
    return input if axes == 1 else input.flatten(-axes)


def _flat(parameter: torch.Tensor | None) -> torch.Tensor | None:
    return parameter if parameter is None or parameter.ndim == 1 else parameter.flatten()


def _check_target(input: torch.Tensor, target: torch.Tensor) -> None:
    """The op would broadcast a target that PyTorch refuses."""
    labels = (input.shape[0], *input.shape[2:]) if input.ndim > 1 else ()
    if target.shape != (input.shape if target.is_floating_point() else labels):
        raise ArgumentError(
            f"target is {target.dtype} of shape {tuple(target.shape)}; pass integer labels of shape "
            f"{labels}, or probabilities of shape {tuple(input.shape)}"
        )
