"""Calls under `torch.func`, forward mode and batched gradients."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from credit_numba.dispatch.entry_point import entry_point
from credit_numba.dispatch.torch_private import private
from credit_numba.rowwise.runtime.op_impl import Arguments, OpImpl, Results
from credit_numba.rowwise.schedule import Schedule
from credit_numba.rowwise.transforms.batching import batched
from credit_numba.rowwise.transforms.derivatives import pull_back, push_forward
from credit_numba.rowwise.transforms.samples import Samples
from credit_numba.torch import arrays
from credit_numba.torch.arrays import as_tensor, has_gradient, layout_of, packable, tensors_in, torch_dtype
from credit_numba.torch.backward import TensorCall

_MOST_LEVELS = 64  # of the `vmap` behind `is_grads_batched`


def apply(op: OpImpl, arguments: Arguments, schedule: Schedule | None) -> Results:
    layout, given = layout_of(op, arguments), tensors_in(arguments)
    # Autograd would not see another library write to its arrays.
    tensors = {
        name: given[name] if name in given else as_tensor(arguments[name]).clone()
        for name in layout.arguments
    }
    # The rules combine some of them with PyTorch's own operations, which need one device.
    if gpu := next((tensor.device for tensor in tensors.values() if tensor.is_cuda), None):
        tensors = {name: tensor.to(gpu) if tensor.is_cpu else tensor for name, tensor in tensors.items()}
    return packable(_TORCH.apply(op, arguments | tensors, schedule), layout.pack)


class _Torch:
    stand_ins = staticmethod(arrays.stand_ins)

    def apply(self, op: OpImpl, arguments: Arguments, schedule: Schedule | None) -> Sequence[Any]:
        tensors = tensors_in(arguments)
        call = TensorCall(op, arguments | dict.fromkeys(tensors), tuple(tensors), schedule)
        if any(map(private.is_legacy_batchedtensor, tensors.values())):
            return _without_batched_gradients(call, list(tensors.values()))
        return _Transformed.apply(_Opaque(call), *tensors.values())

    def zeros(self, shape: tuple[int, ...], dtype: np.dtype, beside: Arguments) -> Any:
        tensors = tensors_in(beside).values()
        zero = torch.zeros((), dtype=torch_dtype(dtype), device=next(iter(tensors)).device)
        if 0 in shape:  # sums of no elements keep an empty result in autograd's graph
            zero = sum((each[None][:0].to(zero).sum(dtype=zero.dtype) for each in tensors), zero)
        return zero.expand(shape)

    def broadcast(self, array: Any, shape: tuple[int, ...]) -> Any:
        return array.expand(shape)

    def permute(self, array: Any, axes: tuple[int, ...]) -> Any:
        return array.permute(axes)

    def cast(self, array: Any, dtype: np.dtype) -> Any:
        return array.to(torch_dtype(dtype))

    def loop(self, function: Callable[[Arguments], Sequence[Any]], arrays: Arguments) -> Sequence[Any]:
        samples = zip(*[array.unbind() for array in arrays.values()], strict=True)
        results = [function(dict(zip(arrays, sample, strict=True))) for sample in samples]
        return [torch.stack(each) for each in zip(*results, strict=True)]


_TORCH = _Torch()


class _Opaque:
    """`torch.func` would take a tuple apart."""

    def __init__(self, call: TensorCall) -> None:
        self.call = call


class _Transformed(torch.autograd.Function):
    @staticmethod
    @entry_point
    def forward(held: _Opaque, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        call = held.call
        if arrays.are_plain(tensors):
            return tuple(call.op.run(call.arguments(tensors), call.schedule))
        from credit_numba.torch import custom_op

        return tuple(custom_op.apply(call.op, call.arguments(tensors), call.schedule))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, ...]) -> None:
        held, *tensors = inputs
        ctx.call = held.call
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*[result for result in output if not has_gradient(result.dtype)])

    @staticmethod
    def backward(ctx: Any, *upstreams: Any) -> tuple[torch.Tensor | None, ...]:
        call, needs = ctx.call, ctx.needs_input_grad[1:]
        wrt = tuple([name for name, is_needed in zip(call.names, needs, strict=True) if is_needed])
        found = pull_back(_TORCH, call.op, call.arguments(ctx.saved_tensors), call.schedule, wrt, upstreams)
        return None, *map(found.get, call.names)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> tuple[torch.Tensor | None, ...]:
        call = ctx.call
        given = {name: each for name, each in zip(call.names, tangents, strict=True) if each is not None}
        return tuple(push_forward(_TORCH, call.op, call.arguments(ctx.saved_tensors), call.schedule, given))

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], held: _Opaque, *tensors: torch.Tensor) -> Any:
        return tuple(_mapped(held.call, tensors, axes[1:], info.batch_size)), 0


def _mapped(call: TensorCall, tensors: Sequence[Any], axes: Sequence[int | None], size: int) -> Sequence[Any]:
    mapped = {
        name: tensor.movedim(axis, 0)
        for name, tensor, axis in zip(call.names, tensors, axes, strict=True)
        if axis is not None
    }
    return batched(
        Samples(_TORCH, call.op, call.arguments(tensors) | mapped, call.schedule, tuple(mapped), size)
    )


def _without_batched_gradients(call: TensorCall, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """`is_grads_batched` uses an older `vmap`, which takes no rules. This maps its innermost level."""
    levels = [_innermost_level(tensor) for tensor in tensors]
    level = max(levels)
    axes = [0 if each == level else None for each in levels]
    opened = [
        tensor if axis is None else private.remove_batch_dim(tensor, level, 0, 0)
        for tensor, axis in zip(tensors, axes, strict=True)
    ]
    results = _mapped(call, opened, axes, len(opened[axes.index(0)]))
    return [private.add_batch_dim(result, 0, level) for result in results]


def _innermost_level(tensor: torch.Tensor) -> int:
    """Or -1. Only at a level that the tensor lacks does it get an axis of the length that is asked for."""
    levels = range(_MOST_LEVELS if private.is_legacy_batchedtensor(tensor) else 0)
    for level in reversed(levels):
        if len({len(private.remove_batch_dim(tensor, level, size, 0)) for size in (0, 1)}) == 1:
            return level
    return -1
