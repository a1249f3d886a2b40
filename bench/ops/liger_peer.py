"""Liger, with its Triton kernels and with its CuTe ones."""

import functools

import torch
from liger_kernel import functional as liger
from liger_kernel.backends import dispatch
from liger_kernel.ops.group_norm import LigerGroupNormFunction
from torch import Tensor

from bench.harness.contest import Form
from bench.harness.timing import Call, Tensors
from bench.ops.forms import DY, LOGITS, whole_job
from bench.ops.jobs import EPS, GROUPS, RMS_NORM_EPS


def form(op: str, variant: str) -> Form:
    impl = "nvidia-cutedsl" if variant.startswith("cute") else "nvidia-triton"
    if variant.endswith("with_grad"):
        return Form(functools.partial(_loss_with_gradient, impl), overwrites=LOGITS)
    if op == "cross_entropy":
        call = whole_job(op, lambda logits, target: liger.cross_entropy(logits, target, impl=impl)[0])
        return Form(call, overwrites=LOGITS)
    in_place = variant.endswith("in_place")
    forwards: dict[str, Call] = {
        "softmax": functools.partial(liger.softmax, impl=impl),
        "softmax_autograd": functools.partial(liger.softmax, impl=impl),
        "rms_norm": functools.partial(liger.rms_norm, eps=RMS_NORM_EPS, in_place=in_place, impl=impl),
        "layer_norm": functools.partial(liger.layer_norm, eps=EPS, impl=impl),
        "jsd": functools.partial(_jsd, impl),
        "group_norm": _group_norm,
    }
    return Form(whole_job(op, forwards[op]), overwrites=DY if in_place else None)


def _loss_with_gradient(impl: str, logits: Tensor, target: Tensor) -> Tensors:
    """The kernel under its fused linear loss. It is told the number of rows, so it does not synchronise."""
    losses, *_, gradient = dispatch(
        "cross_entropy_loss_and_grad",
        logits,
        target,
        ce_weight=None,
        ignore_index=-100,
        lse_square_scale=0.0,
        label_smoothing=0.0,
        reduction="mean",
        softcap=None,
        n_non_ignore=len(logits),
        sum_non_ignore_weight=float(len(logits)),
        weight_sum=0.0,
        return_z_loss=False,
        return_token_accuracy=False,
        return_predicted_tokens=False,
        has_gradients=True,
        impl=impl,
    )
    return losses.sum(), gradient


def _jsd(impl: str, student: Tensor, teacher: Tensor) -> Tensor:
    """Liger takes log-probabilities. Leaving them in bfloat16 is its fastest form, if not its most exact."""
    return liger.jsd(torch.log_softmax(student, -1), torch.log_softmax(teacher, -1), impl=impl)


def _group_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch.nn.functional.silu(LigerGroupNormFunction.apply(x, weight, bias, len(weight), GROUPS, EPS))
