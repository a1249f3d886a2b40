"""The way in for a head's call, whether or not `torch.compile` is tracing it."""

from typing import Any

import torch

from credit_numba.ops.head import binding
from credit_numba.rowwise.runtime.op_impl import Arguments, OpBase, impl
from credit_numba.rowwise.schedule import Schedule


def call(op: OpBase, given: tuple[Any, ...], named: Arguments, schedule: Schedule | None) -> Any:
    if torch.compiler.is_dynamo_compiling():
        from credit_numba.ops.head.dynamo import node  # these import the compiler
        from credit_numba.torch.dynamo import encoded_call

        return node(*encoded_call(op, given, named, schedule))
    return binding.run(impl(op), given, named, schedule)
