"""The head on real tensors, through an `autograd.Function` if a graph is being recorded."""

from collections.abc import Sequence
from typing import Any

import torch

from credit_numba.dispatch.entry_point import entry_point
from credit_numba.dispatch.torch_private import private
from credit_numba.ops.head import passes, unchunked
from credit_numba.ops.head.call import HIDDEN, NOTHING, HeadCall
from credit_numba.rowwise.runtime.op_impl import Arguments
from credit_numba.torch.arrays import has_gradient


def apply(call: HeadCall, tensors: Arguments, wrt: Sequence[str]) -> Sequence[torch.Tensor]:
    if not wrt:
        return passes.forward(call, tensors, wrt, NOTHING)[0]
    return _Recorded.apply(call, wrt, *tensors.values())


class _Recorded(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: HeadCall, wrt: Sequence[str], *given: torch.Tensor) -> tuple[Any, ...]:
        tensors = call.named(given)
        ctx.call, ctx.wrt, ctx.keeps = call, wrt, call.best_to_keep(tensors, wrt)
        # Checkpointing and offloading are there to free memory, and what is kept would stay behind.
        is_hooked = private.top_saved_tensors_default_hooks(True) is not None
        results, ctx.kept = passes.forward(call, tensors, wrt, NOTHING if is_hooked else ctx.keeps)
        ctx.is_captured = _is_capturing(tensors)
        ctx.save_for_backward(*given)
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*[result for result in results if not has_gradient(result.dtype)])
        return tuple(results)

    @staticmethod
    @entry_point
    def backward(ctx: Any, *upstreams: Any) -> tuple[torch.Tensor | None, ...]:
        call, tensors = ctx.call, ctx.call.named(ctx.saved_tensors)
        if all([upstream is None for upstream in upstreams]):
            return (None,) * (2 + len(tensors))
        is_captured, is_unchunked = _is_capturing(tensors), unchunked.is_needed(upstreams)
        if is_unchunked or is_captured != ctx.is_captured:  # a CUDA graph cannot keep eager memory alive
            ctx.kept.clear()
        if is_unchunked:
            found = unchunked.gradients(call, tensors, ctx.wrt, upstreams)
        else:
            # A graph of the backward pass may be replayed twice on what one forward pass kept.
            found = passes.backward(call, tensors, ctx.wrt, ctx.keeps, ctx.kept, upstreams, not is_captured)
        gradients = dict(zip(ctx.wrt, found, strict=True))
        return None, None, *map(gradients.get, call.names)


def _is_capturing(tensors: Arguments) -> bool:
    return tensors[HIDDEN].is_cuda and torch.cuda.is_current_stream_capturing()
