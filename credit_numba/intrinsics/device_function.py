"""Python-CUDA functions that kernels and macros call, on either backend."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from numba import cuda
from numba.cuda.core import sigutils

from credit_numba.intrinsics.declared import with_declared_types
from credit_numba.intrinsics.emitter import emitting
from credit_numba.intrinsics.help_text import call_of
from credit_numba.intrinsics.machine import thread
from credit_numba.intrinsics.pickling import Picklable


class DeviceFunction(Picklable):
    __name__: str

    def __init__(self, function: Callable[..., Any], signatures: Any = None, **options: Any) -> None:
        functools.update_wrapper(self, function)
        self.py_func = function
        self._signatures = signatures
        if isinstance(inline := options.get("inline"), bool):  # as `cuda.jit` takes it
            options["inline"] = "always" if inline else "never"
        self._options = options
        self._simulate: Callable[..., Any] = lambda *arguments: thread().call(self, arguments)
        # Of several signatures Numba takes the nearest, which converts little or nothing.
        declared = signatures if isinstance(signatures, list) else [signatures]
        if len(declared) == 1 and signatures is not None:
            self._simulate = with_declared_types(self._simulate, declared[0])

    def __repr__(self) -> str:
        return f"<device function {call_of(self.__name__, self.py_func)}>"

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if keywords:
            bound = inspect.signature(self.py_func).bind(*arguments, **keywords)
            bound.apply_defaults()
            arguments = bound.args
        code = emitting.get()
        return self._simulate(*arguments) if code is None else code.call(self, *arguments)

    def __getstate__(self) -> dict[str, Any]:
        return {"function": self.py_func, "signatures": self._signatures, **self._options}

    def __deepcopy__(self, memo: Any) -> "DeviceFunction":
        return self  # Numba copies its IR, and with it every global

    @property
    def targetoptions(self) -> dict[str, Any]:
        """The options that it was declared with. Numba reads `inline` from them."""
        return self._options

    @functools.cached_property
    def _dispatcher(self) -> Any:
        # Made on first use: importing a module of kernels must not start the compiler.
        dispatcher = cuda.jit(device=True, **self._options)(self.py_func)
        if self._signatures is not None:
            vars(self)["_dispatcher"] = dispatcher  # before it is compiled, since it may call itself
            try:
                for signature in (
                    self._signatures if isinstance(self._signatures, list) else [self._signatures]
                ):
                    dispatcher.compile_device(*sigutils.normalize_signature(signature))
            finally:
                del vars(self)["_dispatcher"]
            dispatcher.disable_compile()
        return dispatcher

    @property
    def _numba_type_(self) -> Any:
        return self._dispatcher._numba_type_


def inlined(function: Callable[..., Any]) -> DeviceFunction:
    """Always inlined, so that constant arguments fold and shared arrays keep their address space."""
    return DeviceFunction(function, forceinline=True)
