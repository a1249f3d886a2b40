"""The head on real tensors, through an `autograd.Function` if a graph is being recorded."""

from collections.abc import Sequence
from typing import Any

import torch

from credit_numba.dispatch.entry_point import entry_point
from credit_numba.dispatch.torch_private import has_saved_tensor_hooks, private
from credit_numba.ops.head import passes, unchunked
from credit_numba.ops.head.call import HIDDEN, NOTHING, HeadCall
from credit_numba.rowwise.runtime.op_impl import Arguments
from credit_numba.torch.arrays import has_gradient
from credit_numba.torch.speculation import is_capturing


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
        is_hooked = has_saved_tensor_hooks()
        results, ctx.kept = passes.forward(call, tensors, wrt, NOTHING if is_hooked else ctx.keeps)
        ctx.is_captured = is_capturing(tensors[HIDDEN])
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
        if unchunked.is_needed(upstreams):
            ctx.kept.clear()
            found = unchunked.gradients(call, tensors, ctx.wrt, upstreams)
        else:
            # A CUDA graph must not use up what an eager pass kept, or what a second replay would need.
            is_captured = is_capturing(tensors[HIDDEN])
            if is_captured != ctx.is_captured or (
                is_captured and private.get_current_graph_task_keep_graph()
            ):
                ctx.kept.clear()
            found = passes.backward(
                call, tensors, ctx.wrt, ctx.keeps, ctx.kept, upstreams, may_overwrite=True
            )
        gradients = dict(zip(ctx.wrt, found, strict=True))
        return None, None, *map(gradients.get, call.names)
