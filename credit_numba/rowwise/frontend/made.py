"""A real array in a body, which turns into a traced one when a traced value is written into it."""

import functools
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import FLOAT64
from credit_numba.location import is_in_package
from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.graph import current_graph
from credit_numba.rowwise.frontend.purity import unwatched
from credit_numba.rowwise.frontend.tracer import Tracer, lift, tracers_in

# These change their first argument.
_WRITERS = {"setitem", "at", "copyto", "fill", "fill_diagonal", "place", "put", "put_along_axis", "putmask"}
_DEEPEST = 34


def _forwarded(function: Any) -> Any:
    def method(self: "Made", *arguments: Any) -> Any:
        return function(settled(self), *arguments)

    return method


class Made(np.lib.mixins.NDArrayOperatorsMixin):
    """It is no `ndarray`, so that no compiled code can read its memory once that is out of date.

    A view has a `parent`, and the `step` that made it, which it repeats once the parent is traced.
    """

    __slots__ = ("_array", "_is_outside", "_lifted_at", "_parent", "_step", "_traced")

    def __init__(self, array: Any, parent: Any = None, step: Any = None, is_outside: bool = False) -> None:
        self._array, self._parent, self._step, self._is_outside = array, parent, step, is_outside
        self._traced: Any = None
        self._lifted_at: int | None = None

    def _now(self) -> Any:
        if (
            self._traced is None
            and self._parent is not None
            and isinstance(whole := self._parent._now(), Tracer)
        ):
            self._traced = self._step(whole)
        return self._array if self._traced is None else self._traced

    def _root(self) -> "Made":
        return self if self._parent is None else self._parent._root()

    def _trace(self) -> None:
        root, graph = self._root(), current_graph()
        if root._is_outside:
            raise refusals.refusal("all rows would write this one array from outside; write a .copy() of it")
        if root._traced is None and graph is not None:
            root._traced = lift(graph, root._array)
            root._traced.was_cast, root._lifted_at = root._array.dtype != FLOAT64, root._traced.position

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._now()) if is_in_package(sys._getframe(1).f_code) else np.ndarray

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        value = self._now()
        if name == "dtype" and not is_in_package(sys._getframe(1).f_code):
            return self._array.dtype
        if name in ("T", "mT", "real", "flat"):
            return on_made(operator.attrgetter(name), [self], {})
        if not callable(getattr(np.ndarray, name, None)):
            return getattr(value, name)

        def method(array: Any, *arguments: Any, **keywords: Any) -> Any:
            return getattr(array, name)(*arguments, **keywords)

        method.__name__ = name
        return lambda *arguments, **keywords: on_made(method, [self, *arguments], keywords, lifts=True)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in Made.__slots__:
            object.__setattr__(self, name, value)
        else:
            setattr(self._now(), name, value)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self._now(), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **keywords: Any) -> Any:
        return on_made(ufunc if method == "__call__" else getattr(ufunc, method), operands, keywords)

    def __array_function__(self, function: Any, kinds: Any, arguments: Any, keywords: Any) -> Any:
        return on_made(function, arguments, keywords)

    def __getitem__(self, index: Any) -> Any:
        return on_made(operator.getitem, [self, index], {}, lifts=True)

    def __setitem__(self, index: Any, value: Any) -> None:
        on_made(operator.setitem, [self, index, value], {})

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __copy__(self) -> Any:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._now().__reduce_ex__(protocol)

    __len__, __bool__, __repr__, __str__, __format__ = map(_forwarded, (len, bool, repr, str, format))
    __float__, __int__, __index__, __contains__ = map(
        _forwarded, (float, int, operator.index, operator.contains)
    )


def settled(value: Any, depth: int = 0) -> Any:
    """With the real or traced array in place of each `Made`."""
    kind = type(value)
    if issubclass(kind, Made):
        return value._now()
    if kind in (tuple, list) and depth < _DEEPEST and holds_made(value):
        return kind([settled(member, depth + 1) for member in value])
    return value


def holds_made(values: Sequence[Any]) -> bool:
    for _ in range(_DEEPEST):
        inner = {}
        for each in values:
            if (kind := type(each)) is tuple or kind is list:
                inner[id(each)] = each
            elif issubclass(kind, Made):
                return True
        if not inner:
            break
        values = [member for each in inner.values() for member in each]
    return False


def original(value: Made) -> Any:
    """The very array, if it stands for one from outside the body."""
    return value._array if value._is_outside else value


def unwritten(value: Any) -> Any:
    """Like `settled`, but the real array for as long as no traced value has been written."""
    if type(value) is not Made:
        return value
    root = value._root()
    return value._array if root._traced is None or root._traced.position == root._lifted_at else value._now()


@unwatched
def has_tracers(values: Sequence[Any]) -> bool:
    bounds = [(each.start, each.stop, each.step) for part in values for each in _slices(part)]
    return next(tracers_in([*values, *bounds]), None) is not None


def _slices(index: Any) -> list[slice]:
    return [each for each in (index if type(index) is tuple else (index,)) if type(each) is slice]


def on_made(function: Any, arguments: Sequence[Any], keywords: dict[str, Any], lifts: bool = False) -> Any:
    """A call in which any argument may be a `Made`, as any real array that it makes will be.

    With `lifts`, the first must be traced if any other is, since it will not ask them what to do.
    """
    targets = keywords.get("out", ())
    targets = [*(targets if type(targets) is tuple else [targets])]
    if isinstance(function, np.ufunc):
        targets += arguments[function.nin :]
    elif getattr(function, "__name__", None) in _WRITERS:
        targets += arguments[:1]
    if is_traced := has_tracers([*arguments, *keywords.values()]):
        for target in targets:
            if type(target) is Made:
                target._trace()
    given, named = [*map(settled, arguments)], {name: settled(each) for name, each in keywords.items()}
    if is_traced and lifts and type(given[0]) is np.ndarray and (graph := current_graph()) is not None:
        result = function(lift(graph, given[0]), *given[1:], **named)
        if not (hasattr(result, "owner") or hasattr(result, "selection")) or arguments[0]._root()._is_outside:
            return result
        arguments[0]._trace()  # the result is a view, which may be written
        given[0] = settled(arguments[0])
    result = function(*given, **named)

    def again(number: int, pick: Callable[[Any], Any], whole: Any) -> Any:
        return pick(function(*given[:number], whole, *given[number + 1 :], **named))

    def kept(part: Any, pick: Callable[[Any], Any]) -> Any:
        for each in (*targets, *arguments):
            if type(each) is Made and each._now() is part:
                return each
        if type(part) is not np.ndarray or not part.ndim or current_graph() is None:
            return part
        for number, each in enumerate(given):
            if type(each) is np.ndarray and np.may_share_memory(part, each):
                if type(arguments[number]) is not Made:
                    return part
                return Made(part, arguments[number], functools.partial(again, number, pick))
        return Made(part)

    if type(result) in (tuple, list) and result and type(result[0]) is np.ndarray:
        return type(result)(kept(part, operator.itemgetter(number)) for number, part in enumerate(result))
    return kept(result, lambda whole: whole)
