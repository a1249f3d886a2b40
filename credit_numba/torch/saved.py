"""Copies, for the backward pass, of the arrays that are not tensors. Autograd cannot tell if those change."""

import functools
from typing import Any

import torch

from credit_numba.dispatch.libraries import library_of
from credit_numba.kernel.buffer import Buffer
from credit_numba.rowwise.frontend.arguments import take
from credit_numba.rowwise.function import RowFunction
from credit_numba.rowwise.runtime.op_impl import Arguments
from credit_numba.torch.arrays import tensors_in, torch_dtype


@functools.partial(RowFunction.of, widens=True)
def identity(x: Any) -> Any:
    return x


def is_recorded(arguments: Arguments) -> bool:
    return torch.is_grad_enabled() and any([each.requires_grad for each in tensors_in(arguments).values()])


def copy_of(name: str, value: Any) -> Any:
    """Tensors, and whatever is not an array, stay as they are."""
    if value is None or isinstance(value, torch.Tensor | int | float | str):
        return value
    is_array = isinstance(value, list | tuple) or library_of(value) is not None
    if not (is_array and isinstance(buffer := take(name, value), Buffer)):
        return value
    if buffer.device is None:
        return buffer.as_numpy().copy()
    # A row function orders the two libraries' streams, and takes the strides that PyTorch cannot.
    rows = buffer if buffer.shape else buffer._replace(shape=(1,), strides=(buffer.dtype.itemsize,))
    tensor = torch.empty(rows.shape, dtype=torch_dtype(buffer.dtype), device=f"cuda:{buffer.device}")
    identity.run({"x": rows}, None, tensor)
    return tensor.view(buffer.shape)
