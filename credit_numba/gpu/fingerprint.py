"""A digest of all that the compiler would read of a function: its code, helpers, globals and closure."""

import builtins
import contextlib
import dataclasses
import dis
import enum
import functools
import hashlib
import inspect
import sys
import weakref
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.cuda import types
from numba.cuda.dispatcher import CUDADispatcher

from credit_numba.gpu.extensions import (
    UnknownError,
    is_foreign,
    is_versioned,
    lowered_by_others,
    overload_parts,
    overload_templates,
    times_compiled,
)
from credit_numba.intrinsics.definition import Intrinsic
from credit_numba.intrinsics.device_function import DeviceFunction
from credit_numba.location import is_in_package

_PLAIN = (type(None), bool, int, str, bytes, slice, range, type(Ellipsis))
_DATA = (int, float, str, tuple, np.generic, np.ndarray, ModuleType)
_LOADS, _ATTRIBUTES = ("LOAD_GLOBAL", "LOAD_DEREF"), ("LOAD_ATTR", "LOAD_METHOD")
# A helper is compiled once, with the values of that time. None is for one whose values are not known.
_first_digests: weakref.WeakKeyDictionary[Any, str | None] = weakref.WeakKeyDictionary()
# Any more compilations than these were someone else's, at values that are not known.
_watched_counts: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()


def fingerprint(*values: Any) -> str:
    walk = _Walk()
    digest = walk.digest((values, walk.foreign_overloads()))
    if walk.is_stale:
        raise UnknownError
    return digest


@contextlib.contextmanager
def watching_helpers(function: Any) -> Iterator[None]:
    """Around its compilation, cached or not, since its helpers will keep the values that they now read."""
    helpers: list[Any] = []
    with contextlib.suppress(UnknownError, RecursionError):
        helpers = (walk := _Walk()).helpers
        walk.digest((function, walk.foreign_overloads()))
    try:
        yield
    finally:
        _watched_counts.update({helper: times_compiled(helper) for helper in helpers})


class _Walk:
    def __init__(self) -> None:
        self.is_stale = False  # not raised at once, since every changed helper must be noted
        self.helpers: list[Any] = []
        self._open: list[Any] = []
        self._digests: dict[FunctionType, str] = {}
        self._overloads, self._lowered = overload_templates(), list(lowered_by_others())

    def foreign_overloads(self) -> list[str]:
        """With these, other code decides what a call in a kernel means."""
        foreign = [each for each in self._overloads if not is_versioned(each._overload_func.__module__)]
        digests = [self.digest(overload_parts(each)) for each in foreign]
        for each, digest in zip(foreign, digests, strict=True):
            if not is_foreign(each.key):  # the rest matter only to a kernel that names them
                self._note(each, digest)
        return digests

    def digest(self, value: Any) -> str:
        return hashlib.sha256(repr(self._plain(value)).encode()).hexdigest()

    def _plain(self, value: Any) -> Any:
        """As nested tuples of text and numbers."""
        if type(value) in _PLAIN:
            return value
        if type(value) in (float, complex):
            return type(value).__name__, np.array(value).tobytes()  # the text of a NaN has no sign
        if isinstance(value, tuple | list):
            return self._class(type(value)), *map(self._plain, value)
        if isinstance(value, set | frozenset):
            return "set", *sorted(map(self.digest, value))
        if isinstance(value, dict):
            return "dict", *map(self._plain, value.items())
        if isinstance(value, types.BaseNamedTuple):  # its text leaves out the names of its fields
            return self._class(value.instance_class), *map(self._plain, value)
        if isinstance(value, types.BaseTuple):
            return "tuple type", *map(self._plain, value)
        if isinstance(value, types.EnumMember):
            return "member of", self._class(value.instance_class)
        if isinstance(value, types.Type) and is_foreign(type(value)):
            raise UnknownError  # other code decides its layout
        if isinstance(value, np.dtype | types.Type):
            return "type", repr(value)
        if type(value).__name__ == "Signature" and is_versioned(type(value).__module__):  # Numba has two
            return self._plain((value.return_type, value.args))
        if isinstance(value, np.generic) or type(value) is np.ndarray:
            if value.dtype.hasobject:
                raise UnknownError
            return (
                repr(value.dtype),
                type(value).__name__,
                value.strides,
                value.shape,
                _hashed(value.tobytes()),
            )
        if isinstance(value, enum.Enum):
            return self._class(type(value)), value.name, self._plain(value.value)  # a flag may have no name
        if isinstance(value, type):
            return self._class(value)
        return self._behaviour(value)

    def _behaviour(self, value: Any) -> Any:
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, CodeType):
            return self._code(value)
        if isinstance(value, DeviceFunction):
            return self._helper(value, value._options, value._signatures)
        if isinstance(value, CUDADispatcher):
            fixed = [] if value._can_compile else list(value.overloads)
            return self._helper(value, value.targetoptions, fixed)
        if isinstance(value, Intrinsic):
            parameters = inspect.signature(value.meaning).parameters.values()
            calling = [(each.name, each.default is each.empty or [each.default]) for each in parameters]
            return "intrinsic", self._plain((value.emit, calling))
        if isinstance(value, functools.partial):
            return "partial", self._plain((value.func, value.args, value.keywords))
        if dataclasses.is_dataclass(value) and is_versioned(type(value).__module__):
            names = [field.name for field in dataclasses.fields(value)]
            return self._class(type(value)), *[self._plain(getattr(value, name)) for name in names]
        if isinstance(value, ModuleType) and is_versioned(value.__name__):
            return "module", value.__name__
        module, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
        if is_versioned(module) and getattr(sys.modules.get(str(module)), str(name), None) is value:
            return module, name
        raise UnknownError

    def _class(self, kind: Any) -> Any:
        # A class that `exec` or a factory makes can claim any module.
        is_member = getattr(sys.modules.get(kind.__module__), kind.__name__, None) is kind
        if is_versioned(kind.__module__) and (is_member or not issubclass(kind, enum.Enum | tuple)):
            return kind.__module__, kind.__qualname__
        if issubclass(kind, enum.Enum):
            members = [(name, member.value) for name, member in kind.__members__.items()]
            return kind.__qualname__, issubclass(kind, int), self._plain(members)
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            return kind.__qualname__, kind._fields, self._plain(kind._field_defaults)
        raise UnknownError

    def _helper(self, helper: Any, *settings: Any) -> str:
        is_recursive = helper.py_func in self._open
        digest = self.digest((helper.py_func, settings))
        if not (is_recursive or is_in_package(helper.py_func.__code__)):
            self._note(helper, digest)
        return digest

    def _note(self, helper: Any, digest: str) -> None:
        self.helpers.append(helper)
        was_watched = times_compiled(helper) == _watched_counts.get(helper, 0)
        if not was_watched or _first_digests.setdefault(helper, digest) != digest:
            _first_digests[helper] = None  # it may be compiled now, and stay so when the values come back
            self.is_stale = True

    def _function(self, function: FunctionType) -> str:
        if function in self._open:
            return f"recursion {self._open[::-1].index(function)}"  # names may repeat
        if function not in self._digests:
            if any(each is function for each in self._lowered):
                raise UnknownError
            overloads = (
                [each for each in self._overloads if each.key is function] if is_foreign(function) else []
            )
            self._open.append(function)
            self._digests[function] = self.digest((self._parts(function), *map(overload_parts, overloads)))
            self._open.pop()
            for each in overloads:
                self._note(each, self._digests[function])
        return self._digests[function]

    def _parts(self, function: FunctionType) -> tuple[Any, ...]:
        code = function.__code__
        try:
            closure = dict(
                zip(
                    code.co_freevars, [cell.cell_contents for cell in function.__closure__ or ()], strict=True
                )
            )
        except ValueError:  # a cell that is still empty
            raise UnknownError from None
        own = function.__name__, function.__defaults__, function.__kwdefaults__
        if is_in_package(function.__code__):
            return *own, code.co_filename, code.co_firstlineno, code.co_qualname, closure
        home = function.__globals__.get("__name__")
        # Numba's factories make many kernels of one name, by closures or by `exec` with other globals.
        if is_versioned(home) and function.__globals__ is getattr(
            sys.modules.get(str(home)), "__dict__", None
        ):
            return *own, home, code, closure
        return *own, code, list(_values_read(code, closure, vars(builtins) | function.__globals__))

    def _code(self, code: CodeType) -> Any:
        shape = code.co_argcount, code.co_kwonlyargcount, code.co_flags, code.co_exceptiontable
        names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
        place = code.co_filename, code.co_firstlineno, code.co_linetable  # for the line information
        return code.co_code, shape, names, place, self._plain(code.co_consts)


def _hashed(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _values_read(code: CodeType, closure: dict[str, Any], module_level: dict[str, Any]) -> Iterator[Any]:
    """Each global and closure value, with the attributes of modules looked up."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for position, step in enumerate(steps):
        if step.opname == "IMPORT_NAME" and not is_versioned(step.argval):
            raise UnknownError  # an overload's body may import what it reads
        scope = closure if step.opname == "LOAD_DEREF" else module_level
        if step.opname in _LOADS and step.argval in scope:
            value = scope[step.argval]
            for following in steps[position + 1 :]:
                if not (isinstance(value, ModuleType) and following.opname in _ATTRIBUTES):
                    break
                # A version fixes a module's functions, but a program can assign its settings.
                if is_versioned(value.__name__) and not isinstance(vars(value).get(following.argval), _DATA):
                    break
                value = getattr(value, following.argval, None)
            yield value
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _values_read(constant, closure, module_level)
