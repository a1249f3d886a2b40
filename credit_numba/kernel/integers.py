"""Arguments that must be integers."""

import operator
from typing import Any

from credit_numba.errors import ArgumentError, ArgumentTypeError, brief


def as_integer(name: str, value: Any) -> int:
    if not isinstance(value, bool):
        try:
            return operator.index(value)
        except TypeError:
            pass
    raise ArgumentTypeError(f"{name} must be an integer, not {brief(value)}")


def as_count(name: str, value: Any, least: int = 1) -> int:
    if (number := as_integer(name, value)) < least:
        raise ArgumentError(f"{name} is {number}; it must be {least} or more")
    return number
