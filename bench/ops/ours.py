"""This package's ops, through their public calls and with their default schedules."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import credit_numba as credit
from bench.harness.contest import Form
from bench.harness.schedules import spelled
from bench.harness.timing import Call, Tensors
from bench.ops.forms import loss_and_gradient, whole_job
from bench.ops.jobs import EPS, GROUPS, RMS_NORM_EPS
from credit_numba import ops

_OPTIONS: dict[str, dict[str, Any]] = {
    "rms_norm": {"eps": RMS_NORM_EPS},
    "layer_norm": {"eps": EPS},
    "jsd": {"reduction": "mean"},
}


def form(op: str, variant: str) -> Form:
    if variant == "with_grad":
        return Form(ops.cross_entropy_with_grad)
    if variant == "new_upstream":
        return Form(_under_new_upstream)
    if variant == "per_row":
        return Form(whole_job(op, lambda student, teacher: ops.jsd(student, teacher).mean()))
    return Form(whole_job(op, functools.partial(_apply, op, _function(op))))


def _function(op: str) -> Any:
    return getattr(ops, op.removesuffix("_autograd"))


def _apply(op: str, function: Call, *inputs: Tensor, **more: Any) -> Any:
    """Call the op, or one of its relatives, with the job's settings."""
    if op == "group_norm":
        x, weight, bias = inputs
        return function(x, GROUPS, weight, bias, eps=EPS, activation="silu")
    return function(*inputs, **_OPTIONS.get(op, {}), **more)


def _under_new_upstream(logits: Tensor, target: Tensor) -> Tensors:
    """The worst case: the forward's guess at the upstream gradient is wrong, so the backward recomputes."""
    # Drawn on the device, so that each replay of a graph has its own.
    upstream = torch.empty((), device=logits.device).uniform_(2.0, 3.0)
    return *loss_and_gradient(ops.cross_entropy, logits, target, upstream), upstream


def schedules(op: str, inputs: Sequence[Any]) -> str:
    """The default schedule of each of the job's main kernels."""
    function = _function(op)
    if op in ("cross_entropy", "jsd"):
        # The backward pass, if it has to recompute, inherits this one.
        found = {"loss and gradient": _apply(op, credit.value_and_grad(function).schedule, *inputs)}
    elif op in ("softmax_autograd", "rms_norm", "layer_norm"):
        *leaves, dy = inputs
        backward = credit.grad(function, wrt=("x", "weight", "bias")[: len(leaves)])
        found = {
            "forward": _apply(op, function.schedule, *leaves),
            "backward": _apply(op, backward.schedule, *leaves, upstream=dy),
        }
    else:
        found = {"forward": _apply(op, function.schedule, *inputs)}
    return "; ".join(f"{kernel} {spelled(schedule)}" for kernel, schedule in found.items())
