"""How a forward function becomes a whole job, through autograd."""

import functools

import torch
from torch import Tensor

from bench.harness.timing import Call, Tensors
from bench.ops.jobs import OPS

LOGITS, DY = 0, -1  # their places among a job's inputs


def whole_job(op: str, forward: Call) -> Call:
    if "loss" in OPS[op].outputs:
        return functools.partial(loss_and_gradient, forward)
    if "dy" in OPS[op].inputs:
        return functools.partial(output_and_gradients, forward)
    return lambda *inputs: (forward(*inputs),)


def loss_and_gradient(
    forward: Call, logits: Tensor, other: Tensor, upstream: Tensor | None = None
) -> Tensors:
    logits = _new_leaf(logits)
    loss = forward(logits, other)
    return loss.detach(), *torch.autograd.grad(loss, logits, upstream)


def output_and_gradients(forward: Call, *inputs: Tensor) -> Tensors:
    leaves, dy = [_new_leaf(tensor) for tensor in inputs[:-1]], inputs[-1]
    y = forward(*leaves)
    return y.detach(), *torch.autograd.grad(y, leaves, dy)


def _new_leaf(tensor: Tensor) -> Tensor:
    # Autograd ties a leaf to the stream of its first use, and a capture may touch no other stream.
    return tensor.detach().requires_grad_()
