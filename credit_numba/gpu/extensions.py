"""The helpers, overloads and lowerings that other code has added to Numba."""

import sys
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from numba.cuda.dispatcher import CUDADispatcher

from credit_numba.intrinsics.device_function import DeviceFunction

# Their versions are in every key, so their members go by name.
_VERSIONED = {
    "builtins",
    "cmath",
    "credit_numba",
    "llvmlite",
    "math",
    "ml_dtypes",
    "numba",
    "numpy",
    "_operator",
    "operator",
}
_TYPINGS = ("numba.cuda.typing.templates", "numba.core.typing.templates")
_LOWERINGS = {
    "numba.core.imputils": "builtin_registry",
    "numba.cuda.core.imputils": "builtin_registry",
    "numba.cuda.cudaimpl": "registry",
    "numba.cuda.mathimpl": "registry",
}


class UnknownError(Exception):
    """Something could change the kernel without changing its digest."""


def is_versioned(module: Any) -> bool:
    return isinstance(module, str) and module.partition(".")[0] in _VERSIONED


def is_foreign(value: Any) -> bool:
    module = getattr(value, "__module__", None)
    return isinstance(module, str) and not is_versioned(module)


def overload_templates() -> list[Any]:
    """The templates of `@overload` and its kin."""
    registries = [sys.modules[name].builtin_registry for name in _TYPINGS if name in sys.modules]
    known = [each for registry in registries for each in (*registry.functions, *registry.attributes)]
    return [each for each in known if getattr(each, "_overload_func", None) is not None]


def lowered_by_others() -> Iterator[Any]:
    """The functions for which other code writes the IR. What it writes cannot be keyed."""
    registries = [getattr(sys.modules.get(module), name, None) for module, name in _LOWERINGS.items()]
    for registry in filter(None, registries):
        entries = [*registry.functions, *[(code, None, on) for code, on in registry.casts]]
        for wrapper, _, on in (*registry.getattrs, *registry.setattrs):
            entries += [(cell.cell_contents, None, on) for cell in wrapper.__closure__ or ()]
        for code, function, on in entries:
            if isinstance(code, FunctionType) and is_foreign(code):
                if is_foreign(function):
                    yield function
                elif not any(map(is_foreign, on)):
                    raise UnknownError  # any kernel could use it


def overload_parts(template: Any) -> tuple[Any, ...]:
    target = template.key
    name = getattr(target, "__module__", None), getattr(target, "__name__", None) or repr(target)
    options = getattr(template, "_jit_options", None), template._inline.value
    return name, getattr(template, "_attr", None), options, template._overload_func


def times_compiled(helper: Any) -> int:
    if isinstance(helper, DeviceFunction):
        return len(helper._dispatcher.overloads) if "_dispatcher" in vars(helper) else 0
    if isinstance(helper, CUDADispatcher):
        return len(helper.overloads)
    # An overload's template. Each of its keys starts with a typing context, which may be the CPU's.
    return sum(type(key[0]).__module__.startswith("numba.cuda") for key in list(helper._impl_cache))
