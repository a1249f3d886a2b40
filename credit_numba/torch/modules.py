"""`torch.nn`'s norms and loss, with the same constructors and state dicts."""

from typing import Any

import torch

from credit_numba import ops
from credit_numba.errors import ArgumentError


class LayerNorm(torch.nn.LayerNorm):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        rows = _as_rows(input, self.normalized_shape)
        result = ops.layer_norm(rows, _flat(self.weight), _flat(self.bias), self.eps)
        return result if rows is input else result.view(input.shape)


class RMSNorm(torch.nn.RMSNorm):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        rows = _as_rows(input, self.normalized_shape)
        # PyTorch's default is the epsilon of the type that it computes in, and not the input's.
        computed = torch.float64 if input.dtype == torch.float64 else torch.float32
        eps = torch.finfo(computed).eps if self.eps is None else self.eps
        result = ops.rms_norm(rows, _flat(self.weight), eps)
        return result if rows is input else result.view(input.shape)


class GroupNorm(torch.nn.GroupNorm):
    """`activation="silu"` applies SiLU in the same kernel."""

    def __init__(self, *given: Any, activation: str | None = None, **named: Any) -> None:
        if activation not in (None, "silu"):
            raise ArgumentError(f'activation is {activation!r}; use None or "silu"')
        super().__init__(*given, **named)
        self.activation = activation

    def forward(self, input: torch.Tensor) -> torch.Tensor:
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
