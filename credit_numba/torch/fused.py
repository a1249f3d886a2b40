"""One call of a converted block. It reads the block's own tensors, so it keeps nothing that can go stale."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.nn.modules import module as every_module

from credit_numba.dispatch.torch_private import may_be_transformed, private
from credit_numba.ops.pipelined import entry
from credit_numba.ops.pipelined.call import FIRST_WITH_MMA
from credit_numba.ops.pipelined.conv_pair import BASIC_BLOCK
from credit_numba.ops.pipelined.custom_op import dense, has_forward_mode
from credit_numba.ops.pipelined.mlp import MLP
from credit_numba.torch.blocks import Parts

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
    """None if only the stock `forward` would be right."""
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
    if fusion.name == "mlp":
        w_up = weights[2] if len(weights) > 2 else None
        arrays = _operand(x, dtype), weights[0], weights[1], w_up, parts.vectors[0], None, parts.vectors[1]
        return entry.call(MLP, sync, arrays, *parts.constants)
    if x.ndim != 4:
        return None
    images = residual = _operand(x.permute(0, 2, 3, 1), dtype)
    if parts.shortcut is not None:
        residual = _operand(parts.shortcut(x).permute(0, 2, 3, 1), dtype)
    operands = images, *weights, *parts.vectors[:4], residual, *parts.vectors[4:]
    return entry.call(BASIC_BLOCK, sync, operands, *parts.constants).permute(0, 3, 1, 2)


def _takes_kernels(x: torch.Tensor) -> bool:
    """Tracers, transforms and modes such as a FLOP counter get PyTorch's own operations, which they know."""
    if torch.compiler.is_dynamo_compiling():
        is_followed = has_forward_mode()
    else:
        is_followed = private.len_torch_dispatch_stack() or private.is_tracing() or may_be_transformed()
    if is_followed or every_module._global_forward_hooks or every_module._global_forward_pre_hooks:
        return False
    if x.is_nested or x.layout is not torch.strided:
        return False
    return x.numel() > 0 and _has_route(x.device)


def _has_route(device: torch.device) -> bool:
    if device not in _routes:
        is_nvidia = device.type == "cuda" and not torch.version.hip
        has_mma = is_nvidia and torch.cuda.get_device_capability(device) >= FIRST_WITH_MMA
        _routes[device] = has_mma or device.type == "cpu"
    return _routes[device]


# `torch.compiler.assume_constant_result`, which would import the compiler.
vars(_has_route)["_dynamo_marked_constant"] = True


def _are_ready(x: torch.Tensor, parts: Parts, dtype: torch.dtype, is_autocast: bool) -> bool:
    """Whether all are beside `x`, would be multiplied in `dtype`, and need no gradient."""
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
    """Under autocast it is cast in every call, as PyTorch casts it in every forward pass."""
    if tensor.dtype != dtype:
        return tensor.to(dtype, memory_format=torch.contiguous_format)
    return tensor.contiguous() if torch.compiler.is_dynamo_compiling() else dense(tensor)
