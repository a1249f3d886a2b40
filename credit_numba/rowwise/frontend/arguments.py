"""What each argument of a row function is: an array, a run-time number, or a value that specialises."""

import enum
import functools
import inspect
from typing import Any, NamedTuple, cast

import numpy as np

from credit_numba.dispatch.libraries import ANY_ARRAY, describe_input
from credit_numba.errors import ArgumentTypeError
from credit_numba.intrinsics.convert import BFLOAT16
from credit_numba.kernel.buffer import Buffer
from credit_numba.kernel.nested import check_nesting
from credit_numba.rowwise.frontend.outside.owners import torch_name


class Role(enum.Enum):
    ROW = "[..., N]"
    SHARED = "[N]"  # as a kernel's output, the sum of all the rows
    PER_ROW = "[..., 1]"
    SEGMENTS = "[..., K]"  # each value stands for N / K neighbouring columns


class Static(NamedTuple):
    """An argument that specialises the function."""

    value: Any


Argument = Buffer | Static | int | float


class NumpyNumber:
    """Marks a Python number that was passed as a NumPy scalar, which a body's type tests can tell."""

    numpy_type: type


@functools.cache
def _number_class(numpy_type: type) -> type:
    base = int if issubclass(numpy_type, np.integer) else float
    return type(base.__name__, (base, NumpyNumber), {"numpy_type": numpy_type})


def take(name: str, value: Any) -> Argument:
    if type(value) is float or type(value) is Buffer or isinstance(value, NumpyNumber):
        return cast(Argument, value)
    if isinstance(value, tuple):
        if all(isinstance(member, int | float | str | None) for member in value):
            return Static(value)
        check_nesting(name, value)
    if (buffer := describe_input(name, value)) is not None:
        return buffer
    if isinstance(value, np.integer | np.floating | BFLOAT16.type):
        numpy_type: type = type(value)
        return _number_class(numpy_type)(value)
    if isinstance(value, np.bool_):
        value = value.item()
    is_dtype = isinstance(value, np.dtype) or type(value).__name__ == "dtype"
    # Not any callable object: its state could change behind a compiled kernel.
    is_wrapper = callable(getattr(value, "__wrapped__", None))
    is_function = inspect.isfunction(value) or isinstance(value, np.ufunc | type) or is_wrapper
    if (
        value is None
        or is_dtype
        or is_function
        or torch_name(value)
        or isinstance(value, bool | str | enum.Enum)
    ):
        return Static(value)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    raise ArgumentTypeError(
        f"{name} is a {type(value).__name__}; pass {ANY_ARRAY}, a real number, "
        "a bool, a string, a dtype, a plain function or None"
    )
