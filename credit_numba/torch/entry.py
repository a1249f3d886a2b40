"""The way in for a call on tensors, whether or not `torch.compile` is tracing it."""

from typing import Any

import torch

from credit_numba.rowwise.runtime.op_impl import Arguments, OpBase, impl
from credit_numba.rowwise.schedule import Schedule
from credit_numba.torch import calls
from credit_numba.torch.arrays import stand_in


def call(op: OpBase, given: tuple[Any, ...], named: Arguments, schedule: Schedule | None) -> Any:
    if torch.compiler.is_dynamo_compiling():
        from credit_numba.torch import dynamo  # it imports the compiler

        return dynamo.call(op, given, named, schedule)
    return calls.run(impl(op), given, named, schedule)


def described(name: str, tensor: Any) -> Any:
    """A meta tensor's layout, whose strides and alignment decide a schedule too. Anything else as it is."""
    if not (isinstance(tensor, torch.Tensor) and tensor.is_meta):
        return tensor
    strides = tuple([stride * tensor.itemsize for stride in tensor.stride()])
    return stand_in(name, tensor)._replace(pointer=tensor.storage_offset() * tensor.itemsize, strides=strides)
