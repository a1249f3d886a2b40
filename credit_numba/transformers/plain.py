"""When a module may be fused into its neighbours, with no hook, wrapper or transform left out."""

import torch
from torch.nn.modules import module as every_module

from credit_numba.dispatch.torch_private import may_be_transformed
from credit_numba.torch.arrays import are_plain
from credit_numba.torch.overrides import has_function_mode, has_stock_forward


def count_hooks(module: torch.nn.Module) -> int:
    """Of the hooks that a call of it runs."""
    return (
        len(module._forward_pre_hooks)
        + len(module._forward_hooks)
        + len(module._backward_pre_hooks)
        + len(module._backward_hooks)
        + len(every_module._global_forward_pre_hooks)
        + len(every_module._global_forward_hooks)
        + len(every_module._global_backward_pre_hooks)
        + len(every_module._global_backward_hooks)
    )


def is_bare(module: torch.nn.Module) -> bool:
    """Whether a call of it runs its class's `forward`, and nothing else."""
    return "forward" not in module.__dict__ and not count_hooks(module)


def is_bare_linear(module: torch.nn.Module) -> bool:
    """Adapters and quantised layers have other classes, or weights of other classes."""
    if type(module) is not torch.nn.Linear or not (is_bare(module) and are_eager(module.weight)):
        return False
    return has_stock_forward(module) and not has_function_mode()


def are_eager(*tensors: torch.Tensor) -> bool:
    """Whether they are ordinary tensors, which no compiler or transform is following."""
    return not torch.compiler.is_compiling() and are_plain(tensors) and not may_be_transformed()


def product_dtype(weight: torch.Tensor) -> torch.dtype:
    """The dtype in which a linear layer with this weight would multiply now."""
    device = weight.device.type
    is_cast = torch.is_autocast_enabled(device) and weight.dtype != torch.float64
    return torch.get_autocast_dtype(device) if is_cast else weight.dtype
