"""Hands calls with PyTorch tensors to `credit_numba.torch`. `torch.compile` traces `among` and `call`."""

from typing import Any

from credit_numba.dispatch.torch_private import is_loaded
from credit_numba.kernel.nested import MOST_NESTING
from credit_numba.rowwise.frontend.tracer import Tracer


def among(given: tuple[Any, ...], named: dict[str, Any], depth: int = 0) -> bool:
    if not is_loaded("torch"):
        return False
    import torch

    tensor, found = getattr(torch, "Tensor", ()), False  # it may be half imported
    for value in (*given, *named.values()):
        if isinstance(value, Tracer):
            return False  # inside another row function, where a tensor is a constant
        is_searched = isinstance(value, tuple) and depth < MOST_NESTING  # a deeper one is refused later
        found = found or isinstance(value, tensor) or (is_searched and among(value, {}, depth + 1))
    return found


def described(arguments: dict[str, Any]) -> dict[str, Any]:
    """With a layout in place of each meta tensor, for a call that is explained and not run."""
    if not among((), arguments):
        return arguments
    from credit_numba.torch import entry

    return {name: entry.described(name, value) for name, value in arguments.items()}


def call(op: Any, given: tuple[Any, ...], named: dict[str, Any], schedule: Any) -> Any:
    # Imported late, so that only those who have imported PyTorch pay for it.
    from credit_numba.torch import entry

    return entry.call(op, given, named, schedule)
