"""Keeps `torch.compile` out of code that plans, compiles or launches kernels."""

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")
# One for all: Dynamo reuses what it compiled for one wrapper on the others, whatever their cells hold.
_disabled: Any = None


def _apply(function: Callable[..., Any], given: tuple[Any, ...], named: dict[str, Any]) -> Any:
    return function(*given, **named)


def untraced(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """`torch.compiler.disable`, without its second of imports for a process that never compiles.

    Use it as a decorator: Dynamo cannot trace the making of the wrapper.
    """

    @functools.wraps(function)
    def call(*given: _Parameters.args, **named: _Parameters.kwargs) -> _Result:
        global _disabled
        if "torch._dynamo" not in sys.modules:
            return function(*given, **named)
        if _disabled is None:
            _disabled = sys.modules["torch"].compiler.disable(_apply)
        return _disabled(function, given, named)

    return call
