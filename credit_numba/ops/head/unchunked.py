"""The head as ordinary calls on all the logits at once, for second derivatives and `torch.func`."""

from collections.abc import Sequence
from typing import Any

import torch

from credit_numba.ops.head.call import BIAS, HIDDEN, WEIGHT, HeadCall
from credit_numba.ops.head.products import sum_dtype
from credit_numba.rowwise.runtime.op_impl import Arguments
from credit_numba.torch import eager
from credit_numba.torch.arrays import are_transformed


def is_needed(upstreams: Sequence[Any]) -> bool:
    """In a backward pass: whether it is to be differentiated, or has a batch of upstreams."""
    return torch.is_grad_enabled() or are_transformed([each for each in upstreams if each is not None])


def results(call: HeadCall, tensors: Arguments) -> list[torch.Tensor]:
    layer = [tensors[name].to(call.options.dtype) for name in (HIDDEN, WEIGHT, BIAS) if name in tensors]
    # The backward pass may run under another autocast than the forward pass did.
    with torch.autocast("cuda" if layer[0].is_cuda else "cpu", enabled=False):
        logits = torch.nn.functional.linear(*layer)
    found = list(eager.apply(call.rows.op, call.row_arguments(tensors, logits), call.rows.schedule))
    return [found[0].sum(dtype=sum_dtype(found[0].dtype))] if call.options.is_summed else found


def gradients(
    call: HeadCall, tensors: Arguments, wrt: Sequence[str], upstreams: Sequence[Any]
) -> Sequence[Any]:
    is_recorded = torch.is_grad_enabled()
    with torch.enable_grad():
        # Aliases, or a tied weight's gradient would also take the path through `hidden`.
        tensors = {name: tensor.view_as(tensor) for name, tensor in tensors.items()}
        pairs = zip(results(call, tensors), upstreams, strict=True)
        outputs, given = zip(*[pair for pair in pairs if pair[1] is not None], strict=True)
    return torch.autograd.grad(outputs, [tensors[name] for name in wrt], given, create_graph=is_recorded)
