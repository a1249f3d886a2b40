"""Keeps `torch.compile` out of code that plans, compiles or launches kernels."""

import functools
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def untraced(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """`torch.compiler.disable`, without its second of imports for a process that never compiles."""
    disabled = None

    @functools.wraps(function)
    def call(*given: _Parameters.args, **named: _Parameters.kwargs) -> _Result:
        nonlocal disabled
        if "torch._dynamo" not in sys.modules:
            return function(*given, **named)
        if disabled is None:
            disabled = sys.modules["torch"].compiler.disable(function)
        return disabled(*given, **named)

    return call
