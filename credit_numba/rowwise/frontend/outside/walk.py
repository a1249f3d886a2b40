"""Finds every value that functions could read from outside.

It errs towards too many, which costs only another trace. A path such as `config.rates[0]` is followed
exactly. Where an object is handed on, any attribute of it that the code names anywhere counts as read.
"""

import collections
import contextlib
import functools
import hashlib
import inspect
import operator
import types
from collections.abc import Callable, Iterable
from typing import Any, cast

import numpy as np

from credit_numba.dispatch.libraries import library_of
from credit_numba.rowwise.frontend.outside.bytecode import Step, names_in, nested_code
from credit_numba.rowwise.frontend.outside.owners import (
    Owner,
    has_only_attributes,
    is_immutable,
    owner_of,
    owner_of_module,
)

# Past these, tracing on every call is quicker than comparing.
MAX_VALUES, MAX_ARRAY_BYTES = 4096, 2**20

_ABSENT = object()
_COLLECTIONS = (tuple, list, set, frozenset, collections.deque)
_DICTS = (dict, collections.OrderedDict, collections.defaultdict, types.MappingProxyType)
_SCALARS = (int, float, str)
_REFLECTION = (getattr, hasattr, vars, dir, operator.attrgetter, operator.methodcaller, AttributeError)
_CONSTRUCTORS = {"__new__", "__init__", "__post_init__"}
# No arithmetic calls the first ones, and reading an attribute runs the last two anyway.
_UNUSED_METHODS = {
    *("__copy__", "__deepcopy__", "__del__", "__delattr__", "__dir__", "__getnewargs__", "__getstate__"),
    *("__init_subclass__", "__reduce__", "__reduce_ex__", "__replace__", "__repr__", "__setattr__"),
    *("__setstate__", "__getattr__", "__getattribute__"),
}
C_METHODS = (types.BuiltinFunctionType, types.MethodWrapperType)
_C_DESCRIPTORS = (
    *(types.MemberDescriptorType, types.GetSetDescriptorType, types.MethodDescriptorType),
    *(types.WrapperDescriptorType, type(Step.key), np.ufunc),
)


class OpaqueError(Exception):
    """A value may change in a way that no comparison would show."""


def _or_absent(read: Callable[[], Any]) -> Any:
    try:
        return read()
    except Exception:
        return _ABSENT


def _contents(array: np.ndarray) -> tuple[Any, ...]:
    return array.shape, array.dtype, array.tobytes()


def _items(mapping: Any) -> tuple[Any, ...]:
    return (*mapping, *mapping.values())


class Walk:
    def __init__(self) -> None:
        self.checks: list[tuple[Callable[[], Any], Any]] = []
        self.evidence: list[Any] = []
        self._pending: list[Any] = []
        self._seen: dict[Any, Any] = {}  # it keeps the values alive, so that their ids stay theirs
        self._values: dict[Any, Any] = {}
        self._holders: dict[int, tuple[Any, set[str]]] = {}  # each with the attributes that were tried
        self._attributes: dict[str, None] = {}
        self._strings: dict[str, None] = {}
        self._reflects = False  # the code may read attributes that it does not name

    def run(self, functions: Iterable[Any]) -> None:
        body, *others = functions
        self._body(body)
        self._pending += others
        while self._pending:
            while self._pending:
                if self._is_new(id(value := self._pending.pop()), value):
                    self._visit(value)
            for holder, tried in list(self._holders.values()):
                self._read_attributes(holder, tried)

    def _body(self, body: Any) -> None:
        """Its defaults become arguments, so the contents of arrays among them are no outside values."""
        if type(body) is functools.partial:
            self._defaults(self._read(_items, body.keywords))
            self._pending.append(body.args)
            self._body(body.func)
            return
        function, receiver = (body.__func__, body.__self__) if inspect.ismethod(body) else (body, _ABSENT)
        if isinstance(function, types.FunctionType) and owner_of(function) is Owner.USER:
            self._function(function, receiver, is_body=True)
        else:
            self._pending.append(body)

    def _defaults(self, values: Iterable[Any], is_body: bool = True) -> None:
        self._pending += [each for each in values if not (is_body and _is_array(each))]

    def _is_new(self, key: Any, value: Any) -> bool:
        if key in self._seen:
            return False
        self._seen[key] = value
        if len(self._seen) + len(self._pending) > MAX_VALUES:
            raise OpaqueError(f"more than {MAX_VALUES} values")
        return True

    def _read(self, reader: Callable[..., Any], holder: Any, *key: Any, if_present: bool = False) -> Any:
        """`reader(holder, *key)`, which from now on is checked."""
        if (place := (reader, id(holder), *key)) not in self._values:
            read: Callable[[], Any] = functools.partial(reader, holder, *key)
            if (value := _or_absent(read)) is _ABSENT:
                if if_present:
                    return value
                read = functools.partial(_or_absent, read)
            self._values[place] = value
            self.checks.append((read, value))
            self.evidence.append((key, value if is_immutable(value) and value is not _ABSENT else None))
        return self._values[place]

    def _attribute(self, holder: Any, name: str, if_present: bool = False) -> Any:
        if isinstance(inspect.getattr_static(type(holder), name, None), functools.cached_property):
            return self._read(dict.get, vars(holder), name)  # to read it would be to compute it too early
        return self._read(getattr, holder, name, if_present=if_present)

    def _visit(self, value: Any) -> None:
        if is_immutable(value):
            self.evidence.append(None if type(value) is object else value)
            if isinstance(value, str):
                self._strings[value] = None
        elif any(value is each for each in _REFLECTION):
            self._reflects = True
        elif isinstance(value, types.FunctionType):
            self._function(value)
        elif isinstance(value, types.MethodType):
            self._method(value)
        elif isinstance(value, C_METHODS):
            self._c_method(value)
        elif isinstance(value, type):
            self._require_followable(value)
            self._class(type(value), _UNUSED_METHODS | _CONSTRUCTORS)
            self._class(value, _UNUSED_METHODS - {"__getattr__", "__getattribute__", "__setattr__"})
        elif isinstance(value, types.ModuleType):
            if (owner := owner_of_module(value.__name__)) is Owner.OPAQUE:
                raise OpaqueError(f"the module {value.__name__}")
            if owner is Owner.USER:
                self._hold(value)
        elif type(value) is functools.partial:
            self._pending += value.func, value.args, value.keywords
        elif isinstance(value, property):
            self._pending.append(value.fget)
        elif isinstance(value, functools.cached_property):
            self._pending.append(value.func)
        elif isinstance(value, staticmethod | classmethod):
            self._pending.append(value.__func__)
        elif type(value) is np.ndarray and not value.dtype.hasobject and value.nbytes <= MAX_ARRAY_BYTES:
            self.evidence.append(hashlib.sha256(self._read(_contents, value)[-1]).digest())
        elif type(value).__module__.startswith("credit_numba."):  # such as an op, or a schedule
            if (watched := getattr(value, "_watched", None)) is not None:
                self._pending.append(watched.function)
        elif isinstance(value, np.ufunc) and "(vectorized)" in value.__name__:
            raise OpaqueError(f"the ufunc {value.__name__}")
        elif type(value) is type(np.sum):
            self._require_followable(value)
        elif not isinstance(value, _C_DESCRIPTORS):
            self._instance(value)

    def _require_followable(self, definition: Any) -> Owner:
        if (owner := owner_of(definition)) is Owner.OPAQUE:
            raise OpaqueError(f"the result of {definition.__module__}.{definition.__name__}")
        return owner

    def _instance(self, value: Any) -> None:
        kind = type(value)
        for base in kind.__mro__:
            if base not in (*_COLLECTIONS, *_DICTS, *_SCALARS) and not has_only_attributes(base):
                raise OpaqueError(f"a {kind.__module__}.{kind.__name__}")
        if isinstance(value, _COLLECTIONS + _DICTS) and len(value) > MAX_VALUES:
            raise OpaqueError(f"a {kind.__name__} of more than {MAX_VALUES} items")
        if isinstance(value, tuple | frozenset):
            self._pending += value
        elif isinstance(value, _COLLECTIONS + _DICTS):
            self._pending += self._read(_items if isinstance(value, _DICTS) else tuple, value)
        if isinstance(value, collections.defaultdict):
            self._pending.append(value.default_factory)
        if kind not in _COLLECTIONS + _DICTS:
            self._hold(value)
            self._class(kind, _UNUSED_METHODS | _CONSTRUCTORS)

    def _class(self, kind: type, unused: set[str]) -> None:
        """Operators call special methods without naming them."""
        for base in kind.__mro__:
            if owner_of(base) is Owner.USER:
                self._hold(base)
                for name, member in list(vars(base).items()):
                    is_method = isinstance(member, types.FunctionType | staticmethod | classmethod)
                    if is_method and name.startswith("__") and name not in unused:
                        self._pending.append(self._read(operator.getitem, vars(base), name))

    def _hold(self, holder: Any) -> None:
        self._holders.setdefault(id(holder), (holder, set()))

    def _read_attributes(self, holder: Any, tried: set[str]) -> None:
        names = dict(self._attributes)
        if self._reflects:
            self._read(_own_names, holder)
            names |= self._strings | dict.fromkeys(_own_names(holder))
        for name in names:
            if name not in tried and (name in self._attributes or not name.startswith("__")):
                tried.add(name)
                self._pending.append(self._attribute(holder, name, if_present=not self._reflects))

    def _c_method(self, method: Any) -> None:
        receiver = method.__self__
        if receiver is None or isinstance(receiver, types.ModuleType):
            if self._require_followable(method) is Owner.USER:
                raise OpaqueError(f"the result of the compiled function {method.__name__}")
        elif (type(receiver), method.__name__) not in ((list, "append"), (list, "extend"), (set, "add")):
            self._pending.append(receiver)

    def _method(self, method: types.MethodType) -> None:
        function = method.__func__
        if isinstance(function, types.FunctionType) and owner_of(function) is Owner.USER:
            if self._is_new((id(function), id(method.__self__)), method):
                self._function(function, method.__self__)
        elif getattr(function, "__module__", None) != "logging":
            self._pending += function, method.__self__

    def _function(self, function: types.FunctionType, receiver: Any = _ABSENT, is_body: bool = False) -> None:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        if self._require_followable(function) is Owner.PURE:
            self._pending += [self._read(getattr, cell, "cell_contents") for cell in cells.values()]
            return
        code = self._read(getattr, function, "__code__")
        names = names_in(code)
        # Without defaults, every call that works passes every argument, so new ones would change nothing.
        if function.__defaults__:
            self._defaults(self._read(getattr, function, "__defaults__"), is_body)
        if function.__kwdefaults__:
            self._defaults(self._read(_items, self._read(getattr, function, "__kwdefaults__")), is_body)
        if vars(function):
            self._hold(function)
        self.evidence += [(each.co_code, each.co_names) for each in nested_code(code)], names.constants
        self._attributes |= dict.fromkeys(names.attributes)
        self._strings |= dict.fromkeys(each for each in names.constants if isinstance(each, str))
        self._reflects |= names.has_class_pattern
        for module in names.imports:
            if owner_of_module(module) is not Owner.PURE:
                raise OpaqueError(f"the module {module}, which {function.__name__} imports")

        first = code.co_varnames[0] if code.co_argcount and receiver is not _ABSENT else None
        if first is None or first in names.assigned or "__class__" in cells:  # `super()` takes it unseen
            self._pending.append(receiver)
            self._pending += [cells["__class__"].cell_contents] if "__class__" in cells else []
        # A nested function may have a parameter of the same name as an outer variable.
        _, *inner = nested_code(code)
        shadowed = {name for each in inner for name in each.co_varnames + each.co_cellvars}
        for name, is_global, steps in names.paths:
            if is_global:
                value = self._read(dict.get, function.__globals__, name)
                value = cast(Any, function).__builtins__.get(name) if value is None else value
            elif name in cells:
                value = self._read(getattr, cells[name], "cell_contents")
            else:
                value = receiver if name == first else _ABSENT
            self._follow(value, steps)
            if not is_global and (name in shadowed or (name == first and name in names.assigned)):
                self._follow(_ABSENT, steps)

    def _follow(self, value: Any, steps: tuple[Step, ...]) -> None:
        taken = 0
        for key, is_item in steps:
            if is_item and type(value) in (dict, list, tuple):
                value = self._read(operator.getitem, value, key)
            elif is_item or value is _ABSENT or (_is_array(value) and key not in ("shape", "dtype", "ndim")):
                break
            else:
                value = self._attribute(value, key)
            taken += 1
        self._pending.append(value)
        self._attributes |= {key: None for key, is_item in steps[taken:] if not is_item}


def _is_array(value: Any) -> bool:
    with contextlib.suppress(Exception):  # an object's `__getattr__` may raise anything
        return library_of(value) is not None
    return False


def _own_names(holder: Any) -> tuple[str, ...]:
    return (*getattr(holder, "__dict__", ()), *getattr(type(holder), "__slots__", ()))
