"""What surrounds each call that plans, compiles or launches kernels."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from credit_numba.dispatch.torch_private import is_loaded
from credit_numba.kernel.dlpack_lifetime import call_and_release_capsules

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")
# One for all: Dynamo reuses what it compiled for one wrapper on the others, whatever their cells hold.
_disabled: Any = None


def entry_point(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """`torch.compile` does not trace the function, and what it borrows goes back when it ends.

    Unlike `torch.compiler.disable`, it costs a process that never compiles no second of imports.
    Use it as a decorator: Dynamo cannot trace the making of the wrapper.
    """

    @functools.wraps(function)
    def call(*given: _Parameters.args, **named: _Parameters.kwargs) -> _Result:
        global _disabled
        if not is_loaded("torch._dynamo"):
            return call_and_release_capsules(function, given, named)
        if _disabled is None:
            import torch

            _disabled = torch.compiler.disable(call_and_release_capsules)
        return _disabled(function, given, named)

    return call
