"""Attention with its rotary embedding as a row function.

The rest of attention changes between transformers' releases. So the class's own code runs, as a copy in which
one global name has another value.
"""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

import torch

from credit_numba.transformers import kernels
from credit_numba.transformers.plain import are_eager

ROTARY = "apply_rotary_pos_emb"


def with_fused_rotary(stock: Callable[..., Any]) -> Callable[..., Any]:
    names = inspect.unwrap(stock).__globals__
    fused = _with_globals(stock, _Globals(names))

    @functools.wraps(stock)
    def forward(self: Any, *given: Any, **named: Any) -> Any:
        # A compiler fuses the stock rotation by itself.
        return (stock if torch.compiler.is_compiling() else fused)(self, *given, **named)

    return forward


class _Globals(dict[str, Any]):
    """A live view of a module's names, with our rotation in place of its own."""

    def __init__(self, names: dict[str, Any]) -> None:
        super().__init__(__builtins__=names["__builtins__"], __name__=names["__name__"])
        self._names, self._stock = names, names[ROTARY]

    def __missing__(self, name: str) -> Any:
        value = self._names[name]
        return self._rotate if value is self._stock else value

    def _rotate(self, q: torch.Tensor, k: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> Any:
        if cos.requires_grad or sin.requires_grad or not are_eager(q, k, cos, sin):
            return self._stock(q, k, cos, sin)
        return _rotate(q, k, cos.unsqueeze(2), sin.unsqueeze(2), False)


def _with_globals(function: Any, names: dict[str, Any]) -> Callable[..., Any]:
    """A copy of the function, inside copies of its decorators."""
    closure = function.__closure__
    if inner := getattr(function, "__wrapped__", None):
        changed, names = types.CellType(_with_globals(inner, names)), function.__globals__
        closure = tuple([changed if cell.cell_contents is inner else cell for cell in closure])
    copy = types.FunctionType(function.__code__, names, function.__name__, function.__defaults__, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _rotated(q: Any, k: Any, cos: Any, sin: Any, is_transposed: bool) -> tuple[Any, Any]:
    """The heads are [batch, heads, tokens, width], and lie in memory token by token. So do the results."""
    q = kernels.rotary(q.transpose(1, 2), cos, sin, is_transposed)
    k = kernels.rotary(k.transpose(1, 2), cos, sin, is_transposed)
    return q.transpose(1, 2), k.transpose(1, 2)


class _Rotation(torch.autograd.Function):
    """A rotation is linear, so this saves neither queries nor keys, as a row function's autograd would."""

    @staticmethod
    def forward(ctx: Any, q: Any, k: Any, cos: Any, sin: Any, is_transposed: bool) -> Any:
        ctx.is_transposed = is_transposed
        ctx.save_for_backward(cos, sin)
        return _rotated(q, k, cos, sin, is_transposed)

    @staticmethod
    def backward(ctx: Any, dq: torch.Tensor, dk: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        rotate, (cos, sin) = _rotate if are_eager(dq, dk) else _rotated, ctx.saved_tensors
        return *rotate(dq, dk, cos, sin, not ctx.is_transposed), None, None, None


# `Function.apply` first spends microseconds on `torch.func`, which `are_eager` has ruled out.
_rotate = super(torch.autograd.Function, _Rotation).apply
