"""One call of a converted block. It reads the block's own tensors, so it keeps nothing that can go stale."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.nn.modules import module as every_module

from credit_numba.dispatch.torch_private import may_be_transformed, private
from credit_numba.gpu import driver
from credit_numba.gpu.device import open_device
from credit_numba.ops.pipelined import entry
from credit_numba.ops.pipelined.call import FIRST_WITH_MMA
from credit_numba.ops.pipelined.conv_pair import BASIC_BLOCK
from credit_numba.ops.pipelined.custom_op import dense, has_forward_mode
from credit_numba.ops.pipelined.mlp import MLP
from credit_numba.torch.blocks import Parts
from credit_numba.torch.overrides import has_function_mode

_PLAIN = torch.Tensor, torch.nn.Parameter
_HALVES = torch.float16, torch.bfloat16
_CAST = *_HALVES, torch.float32  # by autocast
_FLOATS = *_CAST, torch.float64
_routes: dict[torch.device, bool] = {}


class Fusion(NamedTuple):
    name: str  # as `convert` reports it
    read: Callable[[Any], Parts | None]
    axes: tuple[int, ...] | None = None  # a weight's, in the order in which the kernel needs them in memory


def fits(parts: Parts) -> bool:
    """Whether the weights are ordinary tensors, with widths that the kernels take."""
    for weight in parts.weights:
        if type(weight) not in _PLAIN or weight.layout is not torch.strided or weight.dtype not in _FLOATS:
            return False
        shape = weight.shape
        if shape[0] % 8 or shape[1] % 8 or 0 in shape:
            return False
    return True


def run(fusion: Fusion, module: torch.nn.Module, x: Any, sync: str) -> torch.Tensor | None:
    """The block's result from its pipelined op, or None if its stock `forward` must run instead."""
    if type(x) not in _PLAIN or module.training or not _takes_kernels(x):
        return None
    device = "cuda" if x.is_cuda else "cpu"
    is_autocast = torch.is_autocast_enabled(device)
    dtype = torch.get_autocast_dtype(device) if is_autocast else x.dtype
    parts = fusion.read(module) if dtype in _HALVES else None
    if parts is None or not fits(parts) or not _are_ready(x, parts, dtype, is_autocast):
        return None
    weights = []
    for weight in parts.weights:
        weight = weight if fusion.axes is None else weight.permute(*fusion.axes)
        if not weight.is_contiguous():
            return None  # it has been replaced, and a copy in every call would cost more than it gains
        weights.append(_operand(weight, dtype))
    return (_mlp if fusion.name == "mlp" else _basic_block)(x, weights, parts, sync)


def _mlp(x: torch.Tensor, weights: list[torch.Tensor], parts: Parts, sync: str) -> torch.Tensor | None:
    (w1, w2, *gated), (bias1, bias2) = weights, parts.vectors
    if not x.ndim or x.shape[-1] != w1.shape[1]:
        return None
    arrays = _operand(x, w1.dtype), w1, w2, gated[0] if gated else None, bias1, None, bias2
    return entry.call(MLP, sync, arrays, *parts.constants)


def _basic_block(
    x: torch.Tensor, weights: list[torch.Tensor], parts: Parts, sync: str
) -> torch.Tensor | None:
    (w1, w2), norm1, norm2 = weights, parts.vectors[:4], parts.vectors[4:]
    if x.ndim != 4 or x.shape[1] != w1.shape[3]:
        return None
    images = residual = _operand(x.permute(0, 2, 3, 1), w1.dtype)
    if parts.shortcut is not None:
        residual = _operand(parts.shortcut(x).permute(0, 2, 3, 1), w1.dtype)
    y = entry.call(BASIC_BLOCK, sync, (images, w1, w2, *norm1, residual, *norm2), *parts.constants)
    # Autograd refuses a later update in place of a view that was made under `no_grad`.
    return y.permute(0, 3, 1, 2).detach()


def _takes_kernels(x: torch.Tensor) -> bool:
    """False under a tracer, a transform, a mode or a global hook, which must see the stock operations."""
    if torch.compiler.is_dynamo_compiling():
        is_followed = has_forward_mode()
    else:
        is_followed = private.len_torch_dispatch_stack() or private.is_tracing() or may_be_transformed()
    has_hooks = every_module._global_forward_hooks or every_module._global_forward_pre_hooks
    if is_followed or has_hooks or has_function_mode():
        return False
    if x.is_nested or x.layout is not torch.strided:
        return False
    return x.numel() > 0 and _has_route(x.device)


def _has_route(device: torch.device) -> bool:
    """Whether the ops take this device's tensors. Those of the CPU are sent to a GPU if there is one."""
    if device not in _routes:
        if device.type == "cpu":
            has_gpu = driver.device_count() > 0
            _routes[device] = not has_gpu or _has_mma(driver.current_device())
        else:
            _routes[device] = device.type == "cuda" and not torch.version.hip and _has_mma(device.index)
    return _routes[device]


def _has_mma(ordinal: int) -> bool:
    return open_device(ordinal).limits.capability >= FIRST_WITH_MMA


# `torch.compiler.assume_constant_result`, which would import the compiler.
vars(_has_route)["_dynamo_marked_constant"] = True


def _are_ready(x: torch.Tensor, parts: Parts, dtype: torch.dtype, is_autocast: bool) -> bool:
    """Whether every tensor is on the same device, has a dtype that suits `dtype`, and needs no gradient."""
    device, matrices, allowed = x.device, (x, *parts.weights), _CAST if is_autocast else (dtype,)
    for each in matrices:
        if each.dtype not in allowed or each.device != device:
            return False
    vectors, allowed_in_vectors = [each for each in parts.vectors if each is not None], (dtype, torch.float32)
    for each in vectors:
        if type(each) not in _PLAIN or each.dtype not in allowed_in_vectors or each.device != device:
            return False
    if not torch.is_grad_enabled():
        return True
    others = () if parts.shortcut is None else parts.shortcut.parameters()
    return not any([each.requires_grad for each in (*matrices, *vectors, *others)])


def _operand(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """The tensor in `dtype`, dense and aligned. Under autocast that is a new copy in every call."""
    if tensor.dtype != dtype:
        return tensor.to(dtype, memory_format=torch.contiguous_format)
    return tensor.contiguous() if torch.compiler.is_dynamo_compiling() else dense(tensor)
