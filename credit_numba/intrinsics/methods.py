"""Methods of a named tuple that kernels can call, on either backend."""

import functools
from collections.abc import Callable
from typing import Any

from numba.cuda import types
from numba.cuda.extending import overload_method

from credit_numba.intrinsics.device_function import DeviceFunction, inlined


def method_of(kind: type) -> Callable[[Callable[..., Any]], DeviceFunction]:
    """The decorated function is Python-CUDA, and takes the tuple first."""

    def attach(function: Callable[..., Any]) -> DeviceFunction:
        device_function = inlined(function)

        @functools.wraps(function)
        def implementation(owner: Any, *arguments: Any, **keywords: Any) -> Any:
            return function if owner.instance_class is kind else None

        overload_method(types.BaseNamedTuple, function.__name__, jit_options={"forceinline": True})(
            implementation
        )

        # Not `partialmethod`, whose frame the simulator's reports would take for the user's.
        @functools.wraps(function)
        def method(*arguments: Any, **keywords: Any) -> Any:
            return device_function(*arguments, **keywords)

        setattr(kind, function.__name__, method)
        return device_function

    return attach
