"""Hands calls with PyTorch tensors to `credit_numba.torch`. `torch.compile` traces both functions."""

import sys
from typing import Any


def among(given: tuple[Any, ...], named: dict[str, Any]) -> bool:
    if "torch" not in sys.modules:
        return False
    tensor = sys.modules["torch"].Tensor
    for value in (*given, *named.values()):
        if isinstance(value, tensor):
            return True
        if isinstance(value, tuple) and among(value, {}):
            return True
    return False


def call(op: Any, given: tuple[Any, ...], named: dict[str, Any], schedule: Any) -> Any:
    # Imported late, so that only those who have imported PyTorch pay for it.
    from credit_numba.torch import calls

    return calls.call(op, given, named, schedule)
