"""The workloads in plain PyTorch: torch.compile's input, and the float64 reference."""

import torch
from torch import Tensor

from bench.harness.timing import Call
from bench.rows.points import WORKLOADS


def layer_norm_backward(x: Tensor, dy: Tensor, gamma: Tensor) -> Tensor:
    variance, mean = torch.var_mean(x, -1, correction=0, keepdim=True)
    r = torch.rsqrt(variance + 1e-5)
    h, u = (x - mean) * r, dy * gamma
    return r * (u - u.mean(-1, keepdim=True) - h * (u * h).mean(-1, keepdim=True))


def weighted_variance_backward(x: Tensor, w: Tensor, dy: Tensor) -> Tensor:
    q = 1 / (w.sum(-1, keepdim=True) + 1e-5)
    c = x - q * (w * x).sum(-1, keepdim=True)
    r = torch.rsqrt(q * (w * c * c).sum(-1, keepdim=True) + 1e-5)
    return r * (dy - w * q * (dy.sum(-1, keepdim=True) + c * r * r * (dy * c).sum(-1, keepdim=True)))


def pearson_backward(x: Tensor, y: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
    a, b = x - x.mean(-1, keepdim=True), y - y.mean(-1, keepdim=True)
    s = torch.rsqrt((a * a).sum(-1, keepdim=True) + 1e-6)
    t = torch.rsqrt((b * b).sum(-1, keepdim=True) + 1e-6)
    k = (a * b).sum(-1, keepdim=True)
    gain = grad * s * t
    return gain * (b - a * (k * s * s)), gain * (a - b * (k * t * t))


def softmax_logits_backward(logits: Tensor, dy: Tensor) -> Tensor:
    p = torch.softmax(logits, -1)
    return p * (dy - (p * dy).sum(-1, keepdim=True))


def lars_step(w: Tensor, g: Tensor, m: Tensor) -> tuple[Tensor, Tensor]:
    u = 0.9 * m + g + 0.01 * w
    w_norm = torch.linalg.vector_norm(w, dim=-1, keepdim=True)
    u_norm = torch.linalg.vector_norm(u, dim=-1, keepdim=True)
    return w - 1e-3 * 0.02 * w_norm / (u_norm + 1e-6) * u, u


def _quotients(x: Tensor) -> tuple[Tensor, Tensor]:
    scale = x.abs().amax(-1) / 127
    divisor = torch.where(scale > 0, scale, 1.0)
    return x / divisor[:, None], scale


def quantize_rows(x: Tensor) -> tuple[Tensor, Tensor]:
    quotients, scale = _quotients(x)
    return torch.round(quotients).clamp(-127, 127).to(torch.int8), scale


FORMULAS: dict[str, Call] = {name: globals()[name] for name in WORKLOADS}
# The quotients stay unrounded, so that the check can tell a near-tie from a mistake.
REFERENCES = FORMULAS | {"quantize_rows": _quotients}
