"""Hands calls on PyTorch tensors to `credit_numba.torch`."""

from typing import Any


def among(given: tuple[Any, ...], named: dict[str, Any]) -> bool:
    return False


def call(op: Any, given: tuple[Any, ...], named: dict[str, Any], schedule: Any) -> Any:
    raise NotImplementedError
