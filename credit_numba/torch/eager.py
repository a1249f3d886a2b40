"""Real tensors go straight to the kernel, through an `autograd.Function` if a graph is being recorded."""

import torch
from torch.autograd import forward_ad

from credit_numba.dispatch.torch_private import may_be_transformed, private
from credit_numba.errors import ArgumentTypeError
from credit_numba.rowwise.runtime.op_impl import Arguments, OpImpl, Results
from credit_numba.rowwise.schedule import Schedule
from credit_numba.torch import tracking
from credit_numba.torch.arrays import are_plain, tensors_in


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
    return tracking.call(op, arguments, schedule, tuple(wrt), apply)


def _refuse_transformed(op: OpImpl, tensors: Arguments) -> None:
    for name, tensor in tensors.items():
        is_wrapped = private.is_functorch_wrapped_tensor(tensor)
        if is_wrapped or forward_ad.unpack_dual(tensor).tangent is not None:
            raise ArgumentTypeError(
                f"{name} comes from torch.func or forward-mode differentiation, which {op.name} does not "
                "support; use torch.autograd.grad or credit.grad, and pass a batch in place of vmap"
            )
