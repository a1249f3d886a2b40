"""The `forward` of patched norms, activations and gated MLPs."""

from typing import Any

import torch
from transformers import activations

from credit_numba.dispatch.torch_private import has_saved_tensor_hooks
from credit_numba.rowwise.gradients import value_and_grad
from credit_numba.transformers import kernels
from credit_numba.transformers.plain import are_eager, is_bare, is_bare_linear, product_dtype

GATES = {
    activations.SiLUActivation: kernels.swiglu,
    torch.nn.SiLU: kernels.swiglu,
    activations.GELUTanh: kernels.geglu,
}
_WITH_GRADIENTS = {gated: value_and_grad(gated, ["gate", "up"]) for gated in GATES.values()}


def llama_norm(self: Any, hidden_states: torch.Tensor) -> torch.Tensor:
    return kernels.llama_norm(hidden_states, self.weight, self.variance_epsilon)


def gemma_norm(self: Any, x: torch.Tensor) -> torch.Tensor:
    return kernels.gemma_norm(x, self.weight, self.eps)


def gpt2_gelu(self: Any, input: torch.Tensor) -> torch.Tensor:
    is_widened = input.is_cuda and input.dtype != torch.float64 and torch.is_autocast_enabled("cuda")
    return kernels.gpt2_gelu(input, is_widened)


def gated_mlp(self: Any, x: torch.Tensor) -> torch.Tensor:
    activation, down = self.act_fn, self.down_proj
    gated = GATES.get(type(activation))
    if gated is None or not is_bare(activation):
        return down(activation(self.gate_proj(x)) * self.up_proj(x))
    gate, up = self.gate_proj(x), self.up_proj(x)
    if are_eager(gate, up) and _keeps_activations() and is_bare_linear(down):
        weight = down.weight
        if weight.requires_grad and down.bias is None and gate.dtype == up.dtype == product_dtype(weight):
            return _project(gated, gate, up, weight if weight.dtype == gate.dtype else weight.to(gate.dtype))
    return down(gated(gate, up))


def _keeps_activations() -> bool:
    """Checkpointing keeps none, and can skip the recomputation of a last product that is PyTorch's own."""
    return torch.is_grad_enabled() and not has_saved_tensor_hooks()


class _GatedProjection(torch.autograd.Function):
    """`gated(gate, up) @ weight.T`, which does not save the gated product.

    That is a fifth of a layer's activations, and the kernel for the gradients writes it again.
    """

    @staticmethod
    def forward(ctx: Any, gated: Any, gate: torch.Tensor, up: torch.Tensor, weight: torch.Tensor) -> Any:
        ctx.gated = gated
        ctx.save_for_backward(gate, up, weight)
        # A view, as `linear` may return, could not be changed in place by a hook on the MLP.
        return torch.matmul(gated(gate, up), weight.t())

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        gate, up, weight = ctx.saved_tensors
        product, gradients = _WITH_GRADIENTS[ctx.gated](gate, up, upstream=upstream @ weight)
        rows, columns = weight.shape
        return None, *gradients, upstream.reshape(-1, rows).t() @ product.reshape(-1, columns)


# `Function.apply` first spends microseconds on `torch.func`, which `are_eager` has ruled out.
_project = super(torch.autograd.Function, _GatedProjection).apply
