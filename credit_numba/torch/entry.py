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


def meta_layout(name: str, tensor: torch.Tensor) -> Any:
    """Its strides and its alignment decide a schedule too."""
    strides = tuple([stride * tensor.itemsize for stride in tensor.stride()])
    return stand_in(name, tensor)._replace(pointer=tensor.storage_offset() * tensor.itemsize, strides=strides)
