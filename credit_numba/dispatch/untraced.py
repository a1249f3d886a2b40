"""Keeps `torch.compile` out of code that launches kernels."""

import functools
import sys
from collections.abc import Callable
from typing import Any


def untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """`torch.compiler.disable`, without its second of imports for a process that never compiles."""
    disabled = None

    @functools.wraps(function)
    def call(*given: Any, **named: Any) -> Any:
        nonlocal disabled
        if "torch._dynamo" not in sys.modules:
            return function(*given, **named)
        if disabled is None:
            disabled = sys.modules["torch"].compiler.disable(function)
        return disabled(*given, **named)

    return call
