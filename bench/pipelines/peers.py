"""PyTorch's forms of each op. In float64, the first of each is the reference."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

Form = Callable[..., torch.Tensor]


def _mlp(x: Any, w1: Any, w2: Any) -> torch.Tensor:
    return functional.linear(functional.gelu(functional.linear(x, w1), approximate="tanh"), w2)


@functools.cache
def _no_bias(length: int, dtype: Any, device: Any) -> torch.Tensor:
    return torch.zeros(length, dtype=dtype, device=device)


def _fused_mlp(x: Any, w1: Any, w2: Any) -> torch.Tensor:
    return functional.linear(
        torch._addmm_activation(_no_bias(len(w1), x.dtype, x.device), x, w1.T, use_gelu=True), w2
    )


def _gated_mlp(x: Any, w_gate: Any, w_down: Any, w_up: Any) -> torch.Tensor:
    return functional.linear(
        functional.silu(functional.linear(x, w_gate)) * functional.linear(x, w_up), w_down
    )


def _attention(x: Any, w_qkv: Any, w_out: Any, heads: int) -> torch.Tensor:
    q, k, v = functional.linear(x, w_qkv).view(1, len(x), 3, heads, -1).permute(2, 0, 3, 1, 4)
    attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    return functional.linear(attended.transpose(1, 2).reshape(len(x), -1), w_out)


def _attention_by(backend: Any) -> Form:
    def form(*arguments: Any) -> torch.Tensor:
        with sdpa_kernel([backend, SDPBackend.MATH]):
            return _attention(*arguments)

    return form


def _convolutions(x: Any, w1: Any, w2: Any, is_fused: bool = False) -> torch.Tensor:
    x, w1, w2 = (each.permute(0, 3, 1, 2) for each in (x, w1, w2))
    if is_fused:
        hidden = torch.cudnn_convolution_relu(x, w1, None, (1, 1), (1, 1), (1, 1), 1)
    else:
        hidden = functional.conv2d(x, w1, padding=1).relu_()
    return functional.conv2d(hidden, w2, padding=1).permute(0, 2, 3, 1)


FORMS: dict[str, dict[str, Form]] = {
    "mlp": {"eager": _mlp, "GELU in cuBLAS": _fused_mlp},
    "gated_mlp": {"eager": _gated_mlp},
    "attention_block": {
        "eager": _attention,
        "FlashAttention": _attention_by(SDPBackend.FLASH_ATTENTION),
        "cuDNN attention": _attention_by(SDPBackend.CUDNN_ATTENTION),
    },
    "conv_pair": {"eager": _convolutions, "ReLU in cuDNN": functools.partial(_convolutions, is_fused=True)},
}
