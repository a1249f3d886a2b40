"""The jobs' forward functions in plain PyTorch: eager, torch.compile's input, and the float64 reference."""

import torch
from torch import Tensor
from torch.nn import functional

from bench.harness.timing import Call
from bench.ops.jobs import EPS, GROUPS, RMS_NORM_EPS


def softmax(logits: Tensor) -> Tensor:
    return torch.softmax(logits, -1)


def cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    return functional.cross_entropy(logits, target)


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return functional.rms_norm(x, x.shape[-1:], weight, RMS_NORM_EPS)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.layer_norm(x, x.shape[-1:], weight, bias, EPS)


def jsd(student: Tensor, teacher: Tensor) -> Tensor:
    dtype = torch.promote_types(student.dtype, torch.float32)
    log_p, log_q = torch.log_softmax(student, -1, dtype=dtype), torch.log_softmax(teacher, -1, dtype=dtype)
    p, q = log_p.exp(), log_q.exp()
    # Cheaper than logaddexp, and these inputs do not underflow.
    log_mixture = torch.log(0.5 * (p + q))
    return 0.5 * (p * (log_p - log_mixture) + q * (log_q - log_mixture)).sum(-1).mean()


def group_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.silu(functional.group_norm(x, GROUPS, weight, bias, EPS))


FORMULAS: dict[str, Call] = {
    formula.__name__: formula for formula in (softmax, cross_entropy, rms_norm, layer_norm, jsd, group_norm)
} | {"softmax_autograd": softmax}
