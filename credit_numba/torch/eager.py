"""Real tensors go straight to the kernel, through an `autograd.Function` if a graph is being recorded."""

import torch

from credit_numba.dispatch.torch_private import private
from credit_numba.errors import ArgumentTypeError
from credit_numba.rowwise.runtime.op_impl import Arguments, OpImpl, Results
from credit_numba.rowwise.schedule import Schedule
from credit_numba.torch import tracking, transformed
from credit_numba.torch.arrays import are_plain, are_transformed, tensors_in


def apply(op: OpImpl, arguments: Arguments, schedule: Schedule | None) -> Results:
    tensors = tensors_in(arguments)
    if are_transformed(tensors.values()):
        return transformed.apply(op, arguments, schedule)
    if private.is_tracing():
        raise ArgumentTypeError(f"torch.jit.trace cannot record {op.name}; use torch.compile")
    if not are_plain(tensors.values()):
        from credit_numba.torch import custom_op  # registering it would double a first call's time

        return custom_op.apply(op, arguments, schedule)
    wrt = torch.is_grad_enabled() and [name for name, tensor in tensors.items() if tensor.requires_grad]
    if not wrt:
        return op.run(arguments, schedule)
    return tracking.call(op, arguments, schedule, tuple(wrt), apply)
