"""Between tensors and the row compiler's idea of an array."""

import functools
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from credit_numba.dispatch.tensor_memory import refuse_nested
from credit_numba.dispatch.torch_private import may_be_transformed, private
from credit_numba.errors import ArgumentTypeError
from credit_numba.kernel.buffer import blank
from credit_numba.rowwise.runtime.layout import Layout
from credit_numba.rowwise.runtime.op_impl import Arguments, OpImpl, Results

_PLAIN = (torch.Tensor, torch.nn.Parameter)


def are_transformed(tensors: Collection[torch.Tensor]) -> bool:
    """Whether `torch.func`, forward mode or `is_grads_batched` has to see a call on them."""
    if private.are_functorch_transforms_active():
        return True
    if any(
        [
            private.is_functorch_wrapped_tensor(each) or private.is_legacy_batchedtensor(each)
            for each in tensors
        ]
    ):
        return True
    return may_be_transformed() and any(
        [forward_ad.unpack_dual(each).tangent is not None for each in tensors]
    )


def are_plain(tensors: Collection[torch.Tensor]) -> bool:
    """Whether the tensors have memory, and nothing is watching the dispatcher."""
    for tensor in tensors:
        if type(tensor) not in _PLAIN or tensor.is_meta:
            return False
    return not (private.len_torch_dispatch_stack() or are_transformed(tensors))


@functools.cache
def torch_dtype(dtype: np.dtype) -> torch.dtype:
    return getattr(torch, dtype.name)


def has_gradient(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype.itemsize > 1


def packable(results: Iterable[Any], pack: Callable[..., Any]) -> Results:
    flat = Results(results)
    flat.pack = pack
    return flat


def tensors_in(arguments: Arguments) -> Arguments:
    return {name: value for name, value in arguments.items() if isinstance(value, torch.Tensor)}


def as_tensor(array: Any) -> torch.Tensor:
    """A tensor as it is, a view of another library's device array, or a copy of a host array."""
    if isinstance(array, torch.Tensor):
        return array
    if hasattr(array, "__dlpack__") and not isinstance(array, np.ndarray):
        return torch.from_dlpack(array)
    if hasattr(array, "__cuda_array_interface__"):
        return torch.as_tensor(array)
    copy = np.array(array, np.asarray(array).dtype.newbyteorder("="), order="C")
    # PyTorch does not know NumPy's bfloat16 and float8, so they cross as integers.
    return torch.from_numpy(copy.view(f"i{copy.itemsize}")).view(torch_dtype(copy.dtype))


def layout_of(op: OpImpl, arguments: Arguments) -> Layout:
    """It reads only shapes and dtypes, so the tensors may be fake, symbolic or distributed."""
    return op.layout(stand_ins(arguments))


def stand_ins(arguments: Arguments) -> Arguments:
    return {name: stand_in(name, value) for name, value in arguments.items()}


def strided_stand_ins(tensors: Arguments) -> Arguments:
    """A tensor whose strides depend on data counts as dense."""
    blanks = stand_ins(tensors)
    for name, tensor in tensors.items():
        if not any([isinstance(step, torch.SymInt) and step.node.hint is None for step in tensor.stride()]):
            strides = tuple([_example(step) * tensor.itemsize for step in tensor.stride()])
            blanks[name] = blanks[name]._replace(strides=strides)
    return blanks


def stand_in(name: str, value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    refuse_nested(name, value)
    try:
        dtype = np.dtype(str(value.dtype).removeprefix("torch."))
    except TypeError:
        raise ArgumentTypeError(f"{name} has dtype {value.dtype}; convert it to a plainer type") from None
    return blank(tuple([_example(length) for length in value.shape]), dtype)


def _example(number: Any) -> int:
    """`int(number)` would tie the compiled graph to this value."""
    if not isinstance(number, torch.SymInt):
        return number
    # A size that depends on data has no example, and only the sizes 0 and 1 are special.
    return 2 if number.node.hint is None else int(number.node.hint)


def axis_lengths(layout: Layout, arguments: Arguments) -> dict[int | None, Any]:
    """By label. Unlike the layout's own shapes, they may be symbolic."""
    lengths: dict[int | None, Any] = {None: 1}
    for name, labels in layout.arguments.items():
        for label, length in zip(labels, np.shape(arguments[name]), strict=True):
            private.check(lengths.setdefault(label, length) == length)
    return lengths


def result_shapes(layout: Layout, arguments: Arguments) -> list[list[Any]]:
    """An axis whose length is no argument's keeps the length that it was traced with."""
    lengths = axis_lengths(layout, arguments)
    return [
        [lengths.get(label, length) for label, length in zip(labels, shape, strict=True)]
        for (labels, _), shape in zip(layout.results, layout.shapes, strict=True)
    ]
