"""A contender's way to do a job, and how a forward function becomes one through autograd."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from bench.harness.timing import Call, Tensors
from bench.ops.jobs import OPS


@dataclass(frozen=True)
class Form:
    """`call` takes the job's inputs and returns its outputs, then any upstream gradient that it drew."""

    call: Call
    # The input that it writes over.
    overwrites: str | None = None
    # Converts the inputs once, outside the timings.
    adapt: Callable[[Tensors], Tensors] = tuple


def whole_job(op: str, forward: Call) -> Call:
    if "loss" in OPS[op].outputs:
        return functools.partial(loss_and_gradient, forward)
    if "dy" in OPS[op].inputs:
        return functools.partial(_output_and_gradients, forward)
    return lambda *inputs: (forward(*inputs),)


def loss_and_gradient(
    forward: Call, logits: Tensor, other: Tensor, upstream: Tensor | None = None
) -> Tensors:
    logits = _new_leaf(logits)
    loss = forward(logits, other)
    return loss.detach(), *torch.autograd.grad(loss, logits, upstream)


def _output_and_gradients(forward: Call, *inputs: Tensor) -> Tensors:
    leaves, dy = [_new_leaf(tensor) for tensor in inputs[:-1]], inputs[-1]
    y = forward(*leaves)
    return y.detach(), *torch.autograd.grad(y, leaves, dy)


def _new_leaf(tensor: Tensor) -> Tensor:
    # Autograd ties a leaf to the stream of its first use, and a capture may touch no other stream.
    return tensor.detach().requires_grad_()
