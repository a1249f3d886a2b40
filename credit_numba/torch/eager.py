"""Real tensors go straight to the kernel, through an `autograd.Function` if a graph is being recorded."""

from collections.abc import Iterable
from typing import Any

import torch
from torch.autograd import forward_ad

from credit_numba.dispatch.entry_point import entry_point
from credit_numba.dispatch.torch_private import may_be_transformed, private
from credit_numba.errors import ArgumentTypeError
from credit_numba.rowwise.runtime.op_impl import Arguments, OpImpl, Results
from credit_numba.rowwise.schedule import Schedule
from credit_numba.torch import backward, saved, speculation
from credit_numba.torch.arrays import as_tensor, tensors_in
from credit_numba.torch.backward import TensorCall

_PLAIN = (torch.Tensor, torch.nn.Parameter)


def are_plain(tensors: Iterable[torch.Tensor]) -> bool:
    """Whether the tensors have memory, and nothing is watching the dispatcher."""
    for tensor in tensors:
        if type(tensor) not in _PLAIN or tensor.is_meta:
            return False
    return not private.len_torch_dispatch_stack()


def apply(op: OpImpl, arguments: Arguments, schedule: Schedule | None) -> Results:
    tensors = tensors_in(arguments)
    if may_be_transformed():
        _refuse_transformed(op, tensors)
    if private.is_tracing():
        raise ArgumentTypeError(f"torch.jit.trace cannot record {op.name}; use torch.compile")
    if not are_plain(tensors.values()):
        from credit_numba.torch import custom_op  # registering it would double a first call's time

        return custom_op.apply(op, arguments, schedule)
    wrt = torch.is_grad_enabled() and [name for name, tensor in tensors.items() if tensor.requires_grad]
    if not wrt:
        return op.run(arguments, schedule)
    constants = {
        name: None if name in tensors else saved.copy_of(name, value) for name, value in arguments.items()
    }
    results = Results()
    call = TensorCall(op, constants, tuple(tensors), schedule)
    results += _record((call, arguments, tuple(wrt), results), *tensors.values())
    return results


def _refuse_transformed(op: OpImpl, tensors: Arguments) -> None:
    for name, tensor in tensors.items():
        is_wrapped = private.is_functorch_wrapped_tensor(tensor)
        if is_wrapped or forward_ad.unpack_dual(tensor).tangent is not None:
            raise ArgumentTypeError(
                f"{name} comes from torch.func or forward-mode differentiation, which {op.name} does not "
                "support; use torch.autograd.grad or credit.grad, and pass a batch in place of vmap"
            )


class _Recorded(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, request: tuple[Any, ...], *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        call, arguments, wrt, returned = request
        ctx.call, ctx.wrt = call, wrt
        ctx.guessed = speculation.Guessed.if_it_pays(call, arguments, wrt)
        results = ctx.guessed.forward(arguments) if ctx.guessed else call.op.run(arguments, call.schedule)
        returned.pack = results.pack
        outputs = tuple([as_tensor(result) for result in results])
        backward.save(ctx, tensors, outputs)
        return outputs

    @staticmethod
    @entry_point
    def backward(ctx: Any, *upstreams: Any) -> tuple[torch.Tensor | None, ...]:
        arguments = ctx.call.arguments(ctx.saved_tensors)
        # The buffers are given away, so that `.grad` takes them without a copy. A second backward recomputes.
        guessed, ctx.guessed = ctx.guessed, None
        if guessed and are_plain(upstreams) and guessed.is_usable():
            gradients = guessed.backward(arguments, upstreams[0])
        else:
            del guessed
            gradients = backward.gradients(apply, ctx.call, arguments, ctx.wrt, upstreams)
        return None, *[gradients.get(name) for name in ctx.call.names]


# `Function.apply` first spends microseconds on `torch.func`, which has been refused by then.
_record = super(torch.autograd.Function, _Recorded).apply
