"""Validation of the options that the strategies and the checks share."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.rowwise.function import is_row_function
from credit_numba.testing.compare import TOLERANCES

Names = str | Sequence[str]


def chosen_names(option: str, given: Any, known: Collection[str]) -> list[str]:
    names = list(given) if isinstance(given, list | tuple) else [given]
    if names == ["all"]:
        return list(known)
    if not names or not all(isinstance(name, str) and name in known for name in names):
        raise ArgumentError(f"{option} is {given!r}; use 'all', or some of {', '.join(map(repr, known))}")
    return names


def chosen_dtypes(given: Any) -> list[np.dtype]:
    if isinstance(given, str) and given == "all":
        return list(TOLERANCES)
    if not (listed := list(given) if isinstance(given, list | tuple) else [given]):
        raise ArgumentError("dtypes is empty; use 'all' for the four float types, or list some")
    return [as_dtype(each) for each in listed]


def as_dtype(given: Any) -> np.dtype:
    try:
        dtype = None if given is None else np.dtype(given)
    except (TypeError, ValueError):
        dtype = None
    if dtype is None or (dtype not in TOLERANCES and dtype.kind not in "biu"):
        raise ArgumentTypeError(
            f"dtype is {given!r}; use NumPy's float16, float32, float64, bool or an integer type, or bfloat16"
        )
    return dtype


def check_row_function(function: Any) -> None:
    if not is_row_function(function):
        raise ArgumentTypeError(f"function is {function!r}; pass one decorated with credit.rowwise")
