"""Copies of kernel functions in which Numba's names mean the simulator's. The originals never change."""

import cmath
import importlib
import math
import operator
import sys
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType
from typing import Any, TypeGuard

import numba
import numpy as np
from numba import cuda
from numba.cuda.compiler import ExternFunction

from credit_numba.errors import CreditError
from credit_numba.kernel.bytecode import with_calls_merged
from credit_numba.location import is_in_package
from credit_numba.sim.language import halves, mathematics
from credit_numba.sim.language.cuda_calls import COOPERATIVE_GROUPS, CUDA
from credit_numba.sim.language.loops import Range
from credit_numba.sim.language.scalars import as_dtype, cast_to
from credit_numba.sim.memory.arrays import constant_array
from credit_numba.sim.scheduling.running import current_thread

# Their functions are host code, or already know about the simulator.
HOST_PACKAGES = sys.stdlib_module_names | {"credit_numba", "numpy", "ml_dtypes"}
NUMBA_SCALAR_TYPES = (numba.types.Number, numba.types.Boolean, cuda.types.Number, cuda.types.Boolean)
HALF_MODULES = {"numba.cuda.fp16": halves.FP16, "numba.cuda.bf16": halves.BF16}


def _replacements() -> dict[int, Any]:
    """The simulator's version of each object, by its `id`, so that it is found under any name."""
    table = {
        id(getattr(module, name)): meaning
        for module, meanings in (
            (cuda, CUDA),
            (cuda.cg, COOPERATIVE_GROUPS),
            (cuda.libdevice, mathematics.LIBDEVICE),
            (math, mathematics.MATH),
            (cmath, mathematics.CMATH),
            (numba, {"literal_unroll": CUDA["literal_unroll"], "literally": lambda value: value}),
        )
        for name, meaning in meanings.items()
        if hasattr(module, name)
    }
    return table | {id(native): cast for native, cast in mathematics.NUMPY_INTEGERS.items()}


REPLACEMENTS = _replacements()


def same_kind_of_tuple(original: tuple[Any, ...], items: list[Any]) -> tuple[Any, ...]:
    return type(original)(*items) if hasattr(original, "_fields") else tuple(items)


class Unsupported:
    """Fails when a kernel uses it, since a kernel may well mention it in a branch that never runs."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        raise CreditError(
            f"the simulator does not support {self._name}; run this kernel on a GPU, or define the "
            "operation with credit.intrinsic, whose Python body the simulator runs"
        )

    def __getattr__(self, name: str) -> "Unsupported":
        if name.startswith("__"):
            raise AttributeError(name)
        return Unsupported(f"{self._name}.{name}")


class BoundModule:
    def __init__(self, module: ModuleType, binder: "Binder") -> None:
        self.__module = module
        self.__binder = binder

    def __getattr__(self, name: str) -> Any:
        module = self.__module
        if module is cuda and name == "laneid":
            return current_thread().lane
        if module is cuda and f"numba.cuda.{name}" in HALF_MODULES:
            importlib.import_module(f"numba.cuda.{name}")  # Numba loads it only when it first compiles
        value = self.__binder.translate(getattr(module, name), f"{module.__name__}.{name}")
        setattr(self, name, value)
        return value


class Binder:
    """Makes the copies for one run. With `typed`, users' helpers go to that, and do not run as source."""

    def __init__(self, typed: Callable[[Any], Any] | None = None) -> None:
        self._typed = typed
        self._functions: dict[Callable[..., Any], Any] = {}
        self._helpers: dict[Any, Any] = {}
        self._modules: dict[ModuleType, BoundModule] = {}

    def device_function(self, function: Any) -> Any:
        """What runs for a decorated function, or for a plain one that has an `@overload`."""
        helper = self._helpers.get(function)
        if helper is None:
            source = getattr(function, "py_func", function)
            is_source = self._typed is None or is_in_package(source.__code__)
            helper = self._helpers[function] = self.bind(source) if is_source else self._typed(function)  # type: ignore[misc]
        return helper

    def bind(self, function: Any) -> Any:
        bound = self._functions.get(function)
        if bound is not None:
            return bound
        code = _as_compiled(function.__code__)
        namespace = function.__globals__ | {"__builtins__": mathematics.BUILTINS}
        cells = tuple(CellType() for _ in code.co_freevars)
        # Registered before it is filled in, because a function may refer to itself.
        bound = self._functions[function] = FunctionType(code, namespace, function.__name__, None, cells)
        self._functions[bound] = bound
        for name in set(names_in(code)) & function.__globals__.keys():
            namespace[name] = self.translate(namespace[name], name)
        for name, cell, original in zip(code.co_freevars, cells, function.__closure__ or (), strict=True):
            try:
                value = original.cell_contents
            except ValueError:  # not assigned yet
                continue
            cell.cell_contents = self.translate(value, name)
        bound.__defaults__ = self.translate(function.__defaults__, "a default")
        bound.__kwdefaults__ = function.__kwdefaults__
        return bound

    def translate(self, value: Any, name: str) -> Any:
        """What a global, a closure variable or an argument is to a simulated kernel."""
        if id(value) in REPLACEMENTS:
            return REPLACEMENTS[id(value)]
        if isinstance(value, tuple):
            items = [self.translate(item, name) for item in value]
            return value if all(map(operator.is_, items, value)) else same_kind_of_tuple(value, items)
        if isinstance(value, ModuleType):
            if _package(value.__name__) in HOST_PACKAGES - {"cmath", "math", "numpy"}:
                return value
            return self._modules.setdefault(value, BoundModule(value, self))
        if isinstance(value, np.ndarray):
            return constant_array(value, name)
        if type(value) is float:
            return np.float64(value)
        if isinstance(value, np.integer):
            return cast_to(value.dtype)(value)
        if isinstance(value, NUMBA_SCALAR_TYPES):
            return cast_to(as_dtype(value))
        if isinstance(value, ExternFunction):
            return Unsupported(f"{name}, which is linked in")
        return self._translate_callable(value, name) if callable(value) else value

    def _translate_callable(self, value: Any, name: str) -> Any:
        is_definition = isinstance(value, FunctionType | BuiltinFunctionType | type)
        module = (value if is_definition else type(value)).__module__ or ""
        if _package(module) != "numba":
            return self.device_function(value) if is_users_function(value) else value
        if isinstance(getattr(value, "py_func", None), FunctionType):
            return self.device_function(value)
        if isinstance(value, FunctionType) and module == "numba.cuda.random":
            return self.device_function(value)
        if isinstance(value, numba.types.Type | cuda.types.Type):
            return value
        if is_definition and not name.endswith(f".{value.__name__}"):
            name = f"{module}.{value.__name__}"  # not the user's variable
        return Range if value is numba.prange else _half_function(value) or Unsupported(name)


def is_users_function(value: Any) -> TypeGuard[FunctionType]:
    return isinstance(value, FunctionType) and _package(value.__module__ or "") not in {
        *HOST_PACKAGES,
        "numba",
    }


def _half_function(function: Any) -> Any:
    for name, meanings in HALF_MODULES.items():
        members = vars(sys.modules[name]) if name in sys.modules else {}
        if found := [meaning for each, meaning in meanings.items() if members.get(each) is function]:
            return found[0]
    return None


def _package(module: str) -> str:
    return module.partition(".")[0]


def _as_compiled(constant: Any) -> Any:
    """As on the GPU, copied calls are merged, and float literals are float64, so 1.0 / 0 is inf."""
    if type(constant) is CodeType:
        return with_calls_merged(constant).replace(co_consts=_as_compiled(constant.co_consts))
    if type(constant) is tuple:
        return tuple(map(_as_compiled, constant))
    return np.float64(constant) if type(constant) is float else constant


def names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)
