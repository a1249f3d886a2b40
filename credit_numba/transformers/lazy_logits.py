"""Logits that are computed only if someone reads them."""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from credit_numba.errors import ArgumentError
from credit_numba.transformers.plain import product_dtype

_ATEN = torch.ops.aten
_COPIES = (_ATEN._to_copy.default, _ATEN.clone.default)
# These hook all of a model's outputs, the loss too, only to learn when its backward pass starts.
_WRAPPERS = ("torch", "deepspeed", "fairscale", "lightning", "lightning_fabric")


def lazy_logits(hidden: torch.Tensor, head: torch.nn.Linear, softcap: float | None) -> torch.Tensor:
    """They hold copies, since an optimiser or FSDP may change or free the weight before they are read."""
    dtype = product_dtype(head.weight)
    operands = [each.to(dtype, copy=True) for each in (hidden, head.weight, head.bias) if each is not None]
    return _Projection.apply(softcap, *operands)


def _logits(softcap: float | None, *operands: torch.Tensor) -> torch.Tensor:
    with torch.autocast(operands[0].device.type, enabled=False):
        logits = torch.nn.functional.linear(*operands)
        return logits if softcap is None else torch.tanh(logits / softcap) * softcap


class _Projection(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, softcap: float | None, *operands: torch.Tensor) -> torch.Tensor:
        ctx.softcap = softcap
        ctx.save_for_backward(*operands)
        ctx.set_materialize_grads(False)
        hidden, weight, *_ = constants = [each.detach() for each in operands]
        shape = (*hidden.shape[:-1], len(weight))
        return LazyLogits(_Value(lambda: _logits(softcap, *constants)), shape, hidden.dtype, hidden.device)

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        if upstream is None:
            return (None,) * len(ctx.needs_input_grad)
        operands, create_graph = ctx.saved_tensors, torch.is_grad_enabled()
        with torch.enable_grad():
            logits = _logits(ctx.softcap, *operands)
        wanted = [each for each in operands if each.requires_grad]
        found = iter(torch.autograd.grad(logits, wanted, upstream, create_graph=create_graph))
        return None, *[next(found) if each.requires_grad else None for each in operands]


class _Value:
    """What a lazy tensor shares with its detached aliases."""

    def __init__(self, compute: Callable[[], torch.Tensor]) -> None:
        self.compute = compute
        self.tensor: torch.Tensor | None = None

    def get(self) -> torch.Tensor:
        if self.tensor is None:
            with torch.inference_mode(False), torch.no_grad():
                self.tensor = self.compute()
        return self.tensor


class LazyLogits(torch.Tensor):
    """A tensor with no memory until an operator reads it. Autograd treats it as any other."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, value: _Value, shape: Any, dtype: torch.dtype, device: torch.device) -> Any:
        self = torch.Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=device)
        self._value = value
        return self

    @classmethod
    def __torch_dispatch__(cls, operator: Any, types: Any, given: Any = (), named: Any = None) -> Any:
        # The wrappers of mixed precision and DDP cast or copy all of a model's outputs, used or not.
        self: Any = next(iter(given), None)
        named = named or {}
        if operator is _ATEN.detach.default or (
            operator is _ATEN.view.default and self.shape == tuple(given[1])
        ):
            with torch.inference_mode(self.is_inference()):  # an alias shares its version counter
                return cls(self._value, self.shape, self.dtype, self.device)
        if operator in _COPIES and named.keys() <= {"dtype"} and self._value.tensor is None:
            compute, dtype = self._value.compute, named.get("dtype", self.dtype)
            return cls(_Value(lambda: compute().to(dtype)), self.shape, dtype, self.device)
        if torch.Tag.inplace_view in operator.tags and operator is not _ATEN.detach_.default:
            raise ArgumentError(
                f"{operator} cannot change the shape of a patched model's logits in place; "
                "use the form without the underscore"
            )
        given, named = tree_map_only(cls, lambda lazy: lazy._value.get(), (given, named))
        return operator(*given, **named)

    def register_hook(self, hook: Any) -> Any:
        _refuse_to_watch("register_hook")
        return super().register_hook(hook)

    def retain_grad(self) -> None:
        _refuse_to_watch("retain_grad")
        super().retain_grad()

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "data":
            raise ArgumentError(
                "a patched model's logits cannot be given other data; use logits.data.copy_()"
            )
        super().__setattr__(name, value)

    def _plain(self) -> torch.Tensor:
        return self._value.get().detach().requires_grad_(self.requires_grad)


def _refuse_to_watch(method: str) -> None:
    if sys._getframe(2).f_globals.get("__name__", "").partition(".")[0] not in _WRAPPERS:
        raise ArgumentError(
            f"logits.{method} would miss the gradient of a patched model's loss, which does not pass through "
            "its logits; call the model without labels, and give the logits to model.loss_function"
        )


def _on_the_value(name: str) -> Callable[..., Any]:
    return lambda self, *given, **named: getattr(self._plain(), name)(*given, **named)


# These reach a tensor's memory without an operator.
for _name in (
    "__deepcopy__",
    "__dlpack__",
    "__reduce_ex__",
    "__repr__",
    "data_ptr",
    "numpy",
    "tolist",
    "untyped_storage",
):
    setattr(LazyLogits, _name, _on_the_value(_name))
