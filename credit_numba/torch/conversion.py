"""`convert`: gives a model's known blocks subclasses whose `forward` runs a pipelined op.

A subclass keeps the block's parameters, names and hooks, and survives copying, pickling and `DataParallel`.
"""

import contextlib
import functools
import types
from collections.abc import Iterator
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.ops.pipelined.call import SYNCS
from credit_numba.ops.pipelined.checks import check_choice
from credit_numba.torch import blocks, fused
from credit_numba.torch.fused import Fusion

_PICKLE_VERSION = 1


class Converted:
    """The base of every converted block's class."""

    _base: Any
    _sync: str

    def __reduce_ex__(self: Any, protocol: Any) -> Any:
        # An empty instance stands for the base, since pickle cannot name a class that `patch` has made.
        return new_block, (object.__new__(self._base), self._sync, _PICKLE_VERSION), self.__getstate__()


def new_block(empty: torch.nn.Module, sync: str, version: int) -> Any:
    """Makes an empty converted block when a pickle is loaded. Stored pickles name this function."""
    if version != _PICKLE_VERSION:
        raise ArgumentError(
            f"this converted model has format version {version}; upgrade credit_numba to load it"
        )
    return object.__new__(_converted_class(empty.__class__, sync))


def _run(module: Any, x: Any) -> torch.Tensor:
    kind = type(module)
    stock = kind._base.forward
    y = fused.run(kind._fusion, module, x, kind._sync) if stock is kind._known_forward else None
    return stock(module, x) if y is None else y


# One for each name that a stock `forward` gives its input. TorchScript skips the first branch unread.
def _taking_x(self: Any, x: torch.Tensor) -> torch.Tensor:
    if not torch.jit.is_scripting():
        return _run(self, x)
    return self._stock_forward(x)


def _taking_hidden_state(self: Any, hidden_state: torch.Tensor) -> torch.Tensor:
    if not torch.jit.is_scripting():
        return _run(self, hidden_state)
    return self._stock_forward(hidden_state)


def _taking_hidden_states(self: Any, hidden_states: torch.Tensor) -> torch.Tensor:
    if not torch.jit.is_scripting():
        return _run(self, hidden_states)
    return self._stock_forward(hidden_states)


def _in_transformers(family: str, name: str) -> str:
    return f"transformers.models.{family.lower()}.modeling_{family.lower()}.{family}{name}.forward"


_FILTERS, _GATED = (0, 2, 3, 1), (Fusion("mlp", blocks.gated_mlp), _taking_x)
# By where a block's `forward` is defined, since nothing says what another one computes.
_KNOWN = {
    "torchvision.models.resnet.BasicBlock.forward": (
        Fusion("conv_pair", blocks.torchvision_block, _FILTERS),
        _taking_x,
    ),
    "timm.models.resnet.BasicBlock.forward": (Fusion("conv_pair", blocks.timm_block, _FILTERS), _taking_x),
    _in_transformers("ResNet", "BasicLayer"): (
        Fusion("conv_pair", blocks.transformers_block, _FILTERS),
        _taking_hidden_state,
    ),
    _in_transformers("GPT2", "MLP"): (Fusion("mlp", blocks.gpt2_mlp, (1, 0)), _taking_hidden_states),
    **{
        _in_transformers(family, "MLP"): _GATED
        for family in ("Llama", "Mistral", "Qwen2", "Qwen3", "Gemma2", "Gemma3")
    },
    "credit_numba.transformers.layers.gated_mlp": _GATED,
}


def _known(kind: Any) -> tuple[Fusion, Any] | None:
    """A class's entry in `_KNOWN`, by the name of its `forward`'s code, which `functools.wraps` leaves."""
    forward: Any = getattr(kind, "forward", None)
    if not hasattr(forward, "__code__"):
        return None
    return _KNOWN.get(f"{forward.__globals__.get('__name__')}.{forward.__code__.co_qualname}")


def _renamed(function: Any, name: str) -> Any:
    """A copy of the function under another name, since TorchScript names a method after its function."""
    copy = types.FunctionType(function.__code__, function.__globals__, name, None, function.__closure__)
    copy.__annotations__ = function.__annotations__
    return copy


@functools.cache
def _converted_class(base: Any, sync: str) -> type:
    """The converted subclass. It has its base's name and module, by which transformers finds its source."""
    if (known := _known(base)) is None:  # a pickle's class may have another `forward` by now
        return base
    attributes = {name: getattr(base, name) for name in ("__module__", "__qualname__", "__doc__")}
    attributes |= {"_base": base, "_sync": sync, "_known_forward": base.forward}
    attributes["_stock_forward"] = _renamed(base.forward, "_stock_forward")
    return type(base)(
        base.__name__, (Converted, base), attributes | {"_fusion": known[0], "forward": known[1]}
    )


def convert(model: torch.nn.Module, sync: str = "auto") -> dict[str, str]:
    """Makes an eval-mode model's ResNet basic blocks of stride 1, and its MLPs, run as pipelined ops.

    It works in place, and returns the op that each changed module now runs, by the module's name. Those run
    in float16 or bfloat16 when no gradient is recorded, and otherwise do just what they did before.
    """
    if not isinstance(model, torch.nn.Module):
        raise ArgumentTypeError(f"model is a {type(model).__name__}; pass a torch.nn.Module")
    check_choice("sync", sync, SYNCS)
    changes: list[tuple[Any, ...]] = []
    for name, module in model.named_modules():
        base = module._base if isinstance(module, Converted) else type(module)
        if (known := _known(base)) is None or "forward" in vars(module):
            continue
        if module.training:
            raise ArgumentError(
                f"{name or 'model'} is in training mode, so the model is unchanged; call model.eval() first"
            )
        if (parts := known[0].read(module)) is not None and fused.fits(parts):
            changes.append((name, module, base, known[0], parts))
    for _, module, base, fusion, parts in changes:
        for weight in parts.weights:
            _lay_out(weight, fusion.axes or (0, 1))
            if weight.grad is not None:  # fused optimisers take its layout to be the weight's
                _lay_out(weight.grad, fusion.axes or (0, 1))
        module.__class__ = _converted_class(base, sync)
    return {name: fusion.name for name, _, _, fusion, _ in changes}


def _lay_out(weight: torch.Tensor, axes: tuple[int, ...]) -> None:
    """Stores the tensor with its axes in this order, as `Module.to(memory_format=...)` does."""
    with torch.inference_mode(weight.is_inference()):
        if not (permuted := weight.detach().permute(axes)).is_contiguous():
            dense = permuted.contiguous().share_memory_() if weight.is_shared() else permuted.contiguous()
            weight.data = dense.permute([axes.index(axis) for axis in range(len(axes))])
            _watch_optimisers()


@functools.cache
def _watch_optimisers() -> None:
    register_optimizer_step_pre_hook(_lay_out_state)


def _lay_out_state(optimiser: Any, *_: Any) -> None:
    """Gives a fused optimiser's state its weights' layouts, which on the CPU it assumes without a check."""
    weights = [each for group in optimiser.param_groups if group.get("fused") for each in group["params"]]
    for weight in [each for each in weights if not each.is_contiguous()]:
        for name, value in (state := optimiser.state.get(weight, {})).items():
            if torch.is_tensor(value) and value.shape == weight.shape and value.stride() != weight.stride():
                state[name] = torch.empty_like(weight, dtype=value.dtype, device=value.device).copy_(value)


@contextlib.contextmanager
def unconverted(model: torch.nn.Module) -> Iterator[None]:
    """Restores the blocks' former classes for `patch` to replace, and converts them again afterwards."""
    syncs: dict[Any, str] = {
        module: module._sync for module in model.modules() if isinstance(module, Converted)
    }
    for module in syncs:
        module.__class__ = module._base
    try:
        yield
    finally:
        for module, sync in syncs.items():
            module.__class__ = _converted_class(module.__class__, sync)
