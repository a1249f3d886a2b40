"""`patch`: check the whole model, and only then change it."""

import inspect
import sys
import types
from collections.abc import Iterator
from typing import Any

import torch
from transformers import PreTrainedModel
from transformers.loss.loss_utils import LOSS_MAPPING, ForCausalLMLoss

from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.torch.conversion import unconverted
from credit_numba.transformers import attention, classes, layers
from credit_numba.transformers.loss import causal_lm_loss

_MODULES = {classes.modeling_module(family) for family in classes.FAMILIES}
_NOT_TEXT = {"vision_tower", "multi_modal_projector"}


def patch(model: torch.nn.Module) -> dict[str, str]:
    """Swaps this model's norms, activations, rotary embedding and loss for row functions, in place.

    Returns what each changed module now fuses, by the module's name. The model's own entry is its loss.
    A model that is not known is left unchanged, with an error.
    """
    stock = _unwrapped(model)
    _check_model(stock)
    names = {module: name for name, module in model.named_modules()}
    with unconverted(stock):
        swaps = list(_swaps(stock, names))
        for module, swap in swaps:
            if not isinstance(module, classes.Patched):
                module.__class__ = classes.patched_class(module.__class__)
            if "_old_forward" in vars(module):  # Accelerate's hooks for `device_map` call this
                module._old_forward = types.MethodType(type(module).forward, module)
            if swap.name == "loss":
                module.loss_function = causal_lm_loss
    return {names[module]: swap.name for module, swap in swaps}


def _unwrapped(model: Any) -> Any:
    """Without the wrappers of PEFT, `torch.compile` and data parallelism."""
    if isinstance(model, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        return _unwrapped(model.module)
    if isinstance(model, torch.nn.Module) and "_orig_mod" in model._modules:
        return _unwrapped(model._orig_mod)
    if (peft := sys.modules.get("peft")) and isinstance(model, peft.PeftModel):
        return _unwrapped(model.get_base_model())
    return model


def _check_model(model: Any) -> None:
    known = [base for base in type(model).__mro__ if base.__module__ in _MODULES]
    if not (known and isinstance(model, PreTrainedModel)):
        raise ArgumentTypeError(
            f"model is a {type(model).__name__}, which patch does not know, and is unchanged; pass one of "
            f"transformers' {', '.join(classes.FAMILIES.values())} models, or use credit_numba.torch's "
            "modules and ops.linear_cross_entropy yourself"
        )
    if not isinstance(model, classes.Patched):
        _check_forward("model", model, known[0])


def _swaps(model: PreTrainedModel, names: dict[Any, str]) -> Iterator[tuple[Any, classes.Swap]]:
    for path, module in model.named_modules():
        found = classes.swap_for(type(module))
        if found is None or _NOT_TEXT.intersection(path.split(".")):
            continue
        known, swap = found
        if isinstance(module, classes.Patched):
            # `type(model).from_pretrained` builds a patched class around a stock loss and stock layers.
            if swap.name == "loss" and _applies(swap, module):
                yield module, swap
        elif _applies(swap, module):
            _check_forward(names[module] or "model", module, known)
            if swap is classes.ROTARY:
                _check_rotary(known)
            yield module, swap


def _applies(swap: classes.Swap, module: Any) -> bool:
    if swap is classes.GATED_MLP:
        return type(module.act_fn) in layers.GATES
    if swap is classes.LAYER_NORM:
        return type(module).forward is not swap.forward(module.forward)
    if swap.name == "loss":  # a user's own loss stays
        default = LOSS_MAPPING.get(module.loss_type, ForCausalLMLoss)
        return vars(module).get("_loss_function", default) is ForCausalLMLoss
    return True


def _check_forward(name: str, module: Any, known: Any) -> None:
    """Nothing says what another `forward` computes."""
    called = vars(module).get("_old_forward", module.forward)
    source = getattr(inspect.unwrap(known.forward), "__globals__", {}).get("__name__", "")
    is_own = getattr(called, "__func__", None) is known.forward and source.startswith(
        ("transformers.", "torch.")
    )
    # Gemma's norm leaves half of its work to a method.
    if not is_own or (hasattr(known, "_norm") and getattr(module._norm, "__func__", None) is not known._norm):
        raise ArgumentError(
            f"{name} has another forward than the stock {known.__name__}'s, so the model is unchanged; call "
            "patch before anything wraps or replaces it, or on the stock model inside your own"
        )


def _check_rotary(known: type) -> None:
    rotary = getattr(sys.modules[known.__module__], attention.ROTARY)
    # With the `kernels` package installed, the stock function is wrapped in a module.
    if not isinstance(rotary, torch.nn.Module) and getattr(rotary, "__module__", None) != known.__module__:
        raise ArgumentError(
            f"{known.__module__}.{attention.ROTARY} has been replaced, so the model is unchanged; "
            "call patch before whatever replaces it"
        )
