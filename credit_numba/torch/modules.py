"""`torch.nn`'s norms and loss, with the same constructors and state dicts."""

import functools
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from credit_numba import ops
from credit_numba.errors import ArgumentError
from credit_numba.ops.norm_arguments import check_norm
from credit_numba.rowwise.decorator import row_op
from credit_numba.rowwise.runtime.memory_order import ORDER
from credit_numba.torch import stock


# Under CUDA autocast PyTorch's norms return float32. These do so with no float32 copy of their input.
@row_op(check=check_norm)
def layer_norm_to_float32(x: Any, weight: Any, bias: Any, eps: float) -> Any:
    return ops.layer_norm(x, weight, bias, eps).astype(np.float32)


@row_op(check=check_norm)
def rms_norm_to_float32(x: Any, weight: Any, eps: float) -> Any:
    return ops.rms_norm(x, weight, eps).astype(np.float32)


class LayerNorm(torch.nn.LayerNorm):
    """`torch.nn.LayerNorm`, computed by `ops.layer_norm`."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not torch.jit.is_scripting():  # TorchScript skips this block unread
            if stock.is_leaf(self, input):
                return stock.record(self, input)
            weight = self.weight
            if not stock.is_needed(input, weight):
                return _layer_norm(input, self.normalized_shape, weight, self.bias, self.eps)
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(torch.nn.RMSNorm):
    """`torch.nn.RMSNorm`, computed by `ops.rms_norm`."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if not torch.jit.is_scripting():
            if stock.is_leaf(self, x):
                return stock.record(self, x)
            weight = self.weight
            if not stock.is_needed(x, weight):
                return _rms_norm(x, self.normalized_shape, weight, self.eps)
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)


class GroupNorm(torch.nn.GroupNorm):
    """`torch.nn.GroupNorm`, computed by `ops.group_norm`.

    `activation="silu"` applies SiLU in the same kernel.
    """

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        activation: str | None = None,
        **named: Any,
    ) -> None:
        if activation not in (None, "silu"):
            raise ArgumentError(f'activation is {activation!r}; use None or "silu"')
        super().__init__(num_groups, num_channels, eps, affine, device, dtype, **named)
        self.activation = activation

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not torch.jit.is_scripting():
            if stock.is_leaf(self, input):
                return stock.record(self, input)
            weight = self.weight
            if not stock.is_needed(input, weight):
                return _group_norm(self, input, weight)
        result = F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)
        return result if self.activation is None else F.silu(result)

    def extra_repr(self) -> str:
        return super().extra_repr() + (f", activation={self.activation!r}" if self.activation else "")


class CrossEntropyLoss(torch.nn.CrossEntropyLoss):
    """`torch.nn.CrossEntropyLoss`, with the `softcap` and `z_loss` of `ops.cross_entropy`."""

    def __init__(self, *given: Any, softcap: float | None = None, z_loss: float = 0.0, **named: Any) -> None:
        super().__init__(*given, **named)
        self.softcap, self.z_loss = softcap, z_loss

    def forward(self, input: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        smoothing, softcap = self.label_smoothing, self.softcap
        if not torch.jit.is_scripting():
            if stock.is_leaf(self, input):
                return stock.record(self, input, target)
            if not stock.is_needed(input, target):
                return _cross_entropy(self, input, target)
        cap = None if softcap is None else float(softcap)
        return stock.cross_entropy(
            input,
            target,
            self.weight,
            self.ignore_index,
            self.reduction,
            float(smoothing),
            cap,
            float(self.z_loss),
        )


# These are apart from `forward`, since TorchScript refuses `**` even in a block that it skips.
def _layer_norm(
    input: torch.Tensor, normalized_shape: tuple[int, ...], weight: Any, bias: Any, eps: float
) -> torch.Tensor:
    rows = _as_rows(input, normalized_shape)
    norm = layer_norm_to_float32 if _is_half_under_autocast(input) else ops.layer_norm
    result = norm(rows, _flat(weight), _flat(bias), eps, **_contiguous_result(rows))
    return result if rows is input else result.view(input.shape)


def _group_norm(module: GroupNorm, input: torch.Tensor, weight: Any) -> torch.Tensor:
    input = input.float() if _is_half_under_autocast(input) else input
    # PyTorch knows channels last only with four or five axes.
    order = {} if input.ndim > 3 else _contiguous_result(input)
    return ops.group_norm(
        input, module.num_groups, weight, module.bias, module.eps, module.activation, **order
    )


def _cross_entropy(module: CrossEntropyLoss, input: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    axis: dict[str, Any] = {"axis": 1} if input.ndim > 2 else {}
    options = module.ignore_index, module.reduction, module.label_smoothing, module.softcap, module.z_loss
    return ops.cross_entropy(input, _checked_target(input, target), module.weight, *options, **axis)


def _rms_norm(input: torch.Tensor, normalized_shape: tuple[int, ...], weight: Any, eps: Any) -> torch.Tensor:
    rows = _as_rows(input, normalized_shape)
    if eps is None:  # PyTorch's default is that of the type that it computes in, and not the input's
        eps = 2.0**-52 if input.dtype == torch.float64 else 2.0**-23
    is_widened = _is_half_under_autocast(input) and _autocast_widens_rms_norm(input.device)
    result = (rms_norm_to_float32 if is_widened else ops.rms_norm)(
        rows, _flat(weight), eps, **_contiguous_result(rows)
    )
    return result if rows is input else result.view(input.shape)


def _contiguous_result(rows: torch.Tensor) -> dict[str, Any]:
    """PyTorch's norms return contiguous tensors, and models call `view` on them."""
    return {} if rows.is_contiguous() else {ORDER: ()}


def _checked_target(input: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """The op would broadcast a target that PyTorch refuses."""
    if input.ndim == 1 and target.shape == (1,) and not target.is_floating_point():
        target = target[0]
    labels = (input.shape[0], *input.shape[2:]) if input.ndim > 1 else ()
    if target.shape != (input.shape if target.is_floating_point() else labels):
        raise ArgumentError(
            f"target is {target.dtype} of shape {tuple(target.shape)}; pass integer labels of shape "
            f"{labels}, or probabilities of shape {tuple(input.shape)}"
        )
    return target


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
    if input.shape[-axes:] != tuple(normalized_shape):
        raise ArgumentError(
            f"input has shape {tuple(input.shape)}; pass one that ends in normalized_shape {normalized_shape}"
        )
    return input if axes == 1 else input.flatten(-axes)


def _flat(parameter: torch.Tensor | None) -> torch.Tensor | None:
    return parameter if parameter is None or parameter.ndim == 1 else parameter.flatten()
