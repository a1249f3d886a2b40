"""The head's two passes as `torch.library` operators, so that a compiler sees no loop over the chunks.

Both take the row function's key, the tensors, the positions of those that need gradients, what the forward
pass keeps, and the fields of `Options`.
"""

from collections.abc import Sequence
from typing import Any

import torch

from credit_numba.dispatch.entry_point import entry_point
from credit_numba.ops.head import passes, unchunked
from credit_numba.ops.head.call import (
    GRADIENTS,
    HIDDEN,
    LOGITS,
    NOTHING,
    WEIGHT,
    HeadCall,
    Options,
    row_count,
)
from credit_numba.ops.head.products import new_logits, sum_dtype
from credit_numba.rowwise.frontend.batch import is_inside_row
from credit_numba.rowwise.runtime.op_impl import Arguments
from credit_numba.torch import custom_op
from credit_numba.torch.arrays import axis_lengths, has_gradient, layout_of, result_shapes, torch_dtype

Tensors = list[torch.Tensor]


def apply(call: HeadCall, tensors: Arguments, wrt: Sequence[str]) -> Tensors:
    arguments = call.row_arguments(tensors)
    layout = layout_of(call.rows.op, arguments)
    for label, length in axis_lengths(layout, arguments).items():
        if is_inside_row(label):
            int(length)  # guards on it, since the results' shapes may depend on it in any way
    key, _ = custom_op.operands(call.rows.op, arguments, call.rows.schedule)
    positions, keeps = [call.names.index(name) for name in wrt], call.best_to_keep(tensors, wrt)
    found = torch.ops.credit_numba.linear_head(key, [*tensors.values()], positions, keeps, *call.options)
    return found[: len(layout.results)]


def _decoded(
    key: str, tensors: Tensors, positions: list[int], keeps: str, *options: Any
) -> tuple[HeadCall, Arguments, list[str], str]:
    call = HeadCall(custom_op.lookup(key), Options(*options))
    return call, call.named(tensors), [call.names[at] for at in positions], keeps


@entry_point
def _forward(*operands: Any) -> Tensors:
    results, kept = passes.forward(*_decoded(*operands))
    return [*results, *kept]


@entry_point
def _backward(kept: Tensors, upstreams: list[torch.Tensor | None], *operands: Any) -> Tensors:
    return passes.backward(*_decoded(*operands), list(kept), upstreams, may_overwrite=False)


def _fake_forward(*operands: Any) -> Tensors:
    call, tensors, wrt, keeps = _decoded(*operands)
    arguments, hidden = call.row_arguments(tensors), tensors[HIDDEN]
    layout = layout_of(call.rows.op, arguments)
    found = [
        hidden.new_empty(shape, dtype=torch_dtype(dtype))
        for shape, (_, dtype) in zip(result_shapes(layout, arguments), layout.results, strict=True)
    ]
    if call.options.is_summed:
        found = [hidden.new_empty((), dtype=sum_dtype(found[0].dtype))]
    if keeps == LOGITS:
        found.append(new_logits(tensors[WEIGHT], row_count(tensors), call.options.dtype))
    elif keeps == GRADIENTS:
        found += [
            tensors[name].new_empty(tensors[name].shape, dtype=call.sum_dtype(tensors, name)) for name in wrt
        ]
    return found


def _fake_backward(kept: Tensors, upstreams: list[torch.Tensor | None], *operands: Any) -> Tensors:
    _, tensors, wrt, _ = _decoded(*operands)
    return [tensors[name].new_empty(tensors[name].shape) for name in wrt]


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensors) -> None:
    ctx.key, tensors, ctx.positions, ctx.keeps, *ctx.options = inputs
    ctx.results = len(output) - {NOTHING: 0, LOGITS: 1, GRADIENTS: len(ctx.positions)}[ctx.keeps]
    results, kept = output[: ctx.results], output[ctx.results :]
    ctx.save_for_backward(*tensors, *kept)
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(*kept, *[result for result in results if not has_gradient(result.dtype)])


def _differentiate(ctx: Any, upstreams: list[torch.Tensor | None]) -> tuple[Any, ...]:
    needed, saved, upstreams = ctx.needs_input_grad[1], list(ctx.saved_tensors), upstreams[: ctx.results]
    positions = [at for at, is_needed in enumerate(needed) if is_needed]
    # An exported program may have been traced with other tensors requiring gradients.
    keeps, kept = (ctx.keeps, saved[len(needed) :]) if positions == ctx.positions else (NOTHING, [])
    operands: Any = ctx.key, saved[: len(needed)], positions, keeps, *ctx.options
    if all([upstream is None for upstream in upstreams]):
        found: Sequence[Any] = [None] * len(positions)
    elif unchunked.is_needed(upstreams):
        call, tensors, wrt, _ = _decoded(*operands)
        found = unchunked.gradients(call, tensors, wrt, upstreams)
    else:
        found = torch.ops.credit_numba.linear_head_backward(kept, upstreams, *operands)
    gradients = dict(zip(positions, found, strict=True))
    return None, [gradients.get(at) for at in range(len(needed))], *[None] * (len(operands) - 2)


_OPERANDS = (
    "str call, Tensor[] tensors, int[] wrt, str keeps, "
    "ScalarType dtype, bool has_bias, int? chunk_size, bool is_summed, float unit_upstream"
)
_library = torch.library.Library("credit_numba", "FRAGMENT")
for _name, _own, _real, _fake in (
    ("linear_head", "", _forward, _fake_forward),
    ("linear_head_backward", "Tensor[] kept, Tensor?[] upstreams, ", _backward, _fake_backward),
):
    _library.define(f"{_name}({_own}{_OPERANDS}) -> Tensor[]", tags=(torch.Tag.pt2_compliant_tag,))
    _library.impl(_name, _real, "CompositeExplicitAutograd")
    torch.library.register_fake(f"credit_numba::{_name}", _fake, lib=_library)
torch.library.register_autograd(
    "credit_numba::linear_head", _differentiate, setup_context=_save, lib=_library
)
