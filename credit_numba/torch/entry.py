"""The way in for a call on tensors, whether or not `torch.compile` is tracing it."""

from typing import Any

import torch

from credit_numba.errors import ArgumentTypeError, brief
from credit_numba.rowwise.runtime import containers
from credit_numba.rowwise.runtime.op_impl import Arguments, OpBase, OpImpl, impl
from credit_numba.rowwise.schedule import Schedule
from credit_numba.torch import calls
from credit_numba.torch.arrays import stand_in


def call(op: OpBase, given: tuple[Any, ...], named: Arguments, schedule: Schedule | None) -> Any:
    if torch.compiler.is_dynamo_compiling():
        from credit_numba.torch import dynamo  # it imports the compiler

        return dynamo.call(op, given, named, schedule)
    try:
        return calls.run(impl(op), given, named, schedule)
    except ArgumentTypeError:
        # Only after a failure, so that a good call pays nothing.
        _refuse_what_tensors_cannot_join(impl(op), given, named)
        raise


def _refuse_what_tensors_cannot_join(op: OpImpl, given: tuple[Any, ...], named: Arguments) -> None:
    arguments = dict(zip(op.names, given, strict=False)) | named
    tensor = next((name for name, value in arguments.items() if torch.is_tensor(value)), "another argument")
    for name, value in arguments.items():
        if containers.has_dask({name: value}) or containers.has_xarray({name: value}):
            raise ArgumentTypeError(
                f"{tensor} holds a tensor and {name} is Dask's or xarray's, which one call cannot mix; "
                "pass a NumPy array in place of the tensor"
            ) from None
    if "dim" in named and "dim" not in op.names:
        raise ArgumentTypeError(
            f"dim is {brief(named['dim'])}, but no argument is an xarray DataArray; use axis="
        ) from None


def described(name: str, tensor: Any) -> Any:
    """A meta tensor's layout, whose strides and alignment decide a schedule too. Anything else as it is."""
    if not (isinstance(tensor, torch.Tensor) and tensor.is_meta):
        return tensor
    strides = tuple([stride * tensor.itemsize for stride in tensor.stride()])
    return stand_in(name, tensor)._replace(pointer=tensor.storage_offset() * tensor.itemsize, strides=strides)
