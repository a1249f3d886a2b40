"""QuACK, with the launch settings that it picks itself."""

import functools

import torch
from quack.cross_entropy import cross_entropy, cross_entropy_fwd
from quack.rmsnorm import layernorm_bwd, layernorm_fwd, rmsnorm
from quack.softmax import softmax
from torch import Tensor

from bench.harness.contest import Form
from bench.harness.timing import Call, Tensors
from bench.ops.forms import LOGITS, whole_job
from bench.ops.jobs import EPS, RMS_NORM_EPS


def form(op: str, variant: str) -> Form:
    if op == "layer_norm":
        return Form(_layer_norm_and_gradients, adapt=_float32_parameters)
    in_place = variant.endswith("in_place")
    overwrites = LOGITS if in_place else None
    if variant.startswith("with_grad"):
        return Form(functools.partial(_loss_with_gradient, in_place), overwrites=overwrites)
    forwards: dict[str, Call] = {
        "softmax": softmax,
        "softmax_autograd": softmax,
        "cross_entropy": functools.partial(cross_entropy, inplace_backward=in_place),
        "rms_norm": functools.partial(rmsnorm, eps=RMS_NORM_EPS),
    }
    return Form(whole_job(op, forwards[op]), overwrites=overwrites)


def _loss_with_gradient(in_place: bool, logits: Tensor, target: Tensor) -> Tensors:
    # The call has no reduction. Equal class weights make it a mean with no second pass over the gradient.
    rows, classes = logits.shape
    weight = torch.full((classes,), 1 / rows, device=logits.device)
    losses, gradient = cross_entropy_fwd(
        logits, target, weight=weight, return_dx=True, inplace_backward=in_place
    )
    return losses.sum(), gradient


def _layer_norm_and_gradients(x: Tensor, weight: Tensor, bias: Tensor, dy: Tensor) -> Tensors:
    """QuACK's LayerNorm has no autograd function."""
    y, rstd, mean = layernorm_fwd(x, weight, bias, EPS, return_rstd=True, return_mean=True)
    return y, *layernorm_bwd(x, weight, dy, rstd, mean)


def _float32_parameters(inputs: Tensors) -> Tensors:
    x, weight, bias, dy = inputs
    return x, weight.float(), bias.float(), dy
