"""How a translated kernel holds a value of each of Numba's types, and the conversions between them.

Integers are Python's, kept within their type's range, and float64 is Python's float. Other numbers are
NumPy's. Code that runs as source, such as an intrinsic, takes NumPy's scalars, which carry their types.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numba.cuda import types
from numba.cuda.core.errors import NumbaNotImplementedError

from credit_numba.errors import CreditError
from credit_numba.intrinsics.emitter import dtype_of
from credit_numba.sim.language.scalars import cast_to
from credit_numba.sim.translation import numbers

Conversion = Callable[[Any], Any]
TIMES = (types.NPDatetime, types.NPTimedelta)
NUMBERS = (types.Number, types.Boolean)


class Unassigned:
    """A variable on a path that never assigned it. It may be copied or shuffled, and nothing else."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return "<unassigned>"

    def _fail(self, *_: Any, **__: Any) -> NoReturn:
        raise UnboundLocalError(f"{self._name!r} is used, but the thread's path did not assign it")

    def __getattr__(self, name: str) -> Any:
        return object.__getattribute__(self, name) if name.startswith("__") else self._fail()


for _name in "add sub mul truediv floordiv mod pow and or xor lshift rshift".split():  # noqa: SIM905
    setattr(Unassigned, f"__{_name}__", Unassigned._fail)
    setattr(Unassigned, f"__r{_name}__", Unassigned._fail)
_USES = "eq ne lt le gt ge neg pos abs invert bool int index float complex str iter array_ufunc"
for _name in _USES.split():
    setattr(Unassigned, f"__{_name}__", Unassigned._fail)


class UnassignedSequence(Unassigned):
    """A class of its own, since NumPy rewrites the error of anything that can be indexed."""

    __getitem__ = __setitem__ = __len__ = Unassigned._fail


def limits(kind: types.Integer) -> tuple[int, int]:
    return kind.minval, kind.maxval


def holds(wide: types.Integer, narrow: types.Integer) -> bool:
    return wide.minval <= narrow.minval and narrow.maxval <= wide.maxval


def _passing_unassigned(convert: Conversion | None) -> Conversion | None:
    return convert and (lambda value: value if isinstance(value, Unassigned) else convert(value))


def _passing_none(convert: Conversion | None) -> Conversion | None:
    return convert and (lambda value: None if value is None else convert(value))


def _memberwise(kind: types.BaseTuple, conversions: list[Conversion | None]) -> Conversion | None:
    if not any(conversions):
        return None
    build = kind.instance_class._make if isinstance(kind, types.BaseNamedTuple) else tuple
    steps = [_passing_unassigned(each) or (lambda value: value) for each in conversions]
    return lambda members: build(map(operator.call, steps, members))


def _present(value: Any) -> Any:
    if value is None:
        raise TypeError("a value is None where the kernel needs a number or an array")
    return value


@functools.lru_cache(maxsize=4096)
def conversion(source: types.Type, target: types.Type) -> Conversion | None:
    """Numba's cast. None if the value stays as it is."""
    source, target = types.unliteral(source), types.unliteral(target)
    if source == target or source == types.none:
        return None
    if isinstance(target, types.Optional):
        return _passing_none(conversion(getattr(source, "type", source), target.type))
    if isinstance(source, types.Optional | types.IntEnumMember):
        is_optional = isinstance(source, types.Optional)
        unwrap: Conversion = _present if is_optional else operator.attrgetter("value")
        rest = conversion(source.type if is_optional else source.dtype, target)
        return (lambda value: rest(unwrap(value))) if rest else unwrap
    if isinstance(source, types.BaseTuple) and isinstance(target, types.BaseTuple):
        return _memberwise(target, list(map(conversion, source, target)))
    if isinstance(target, types.Integer):
        lowest, highest = limits(target)
        if isinstance(source, types.Integer):
            return None if holds(target, source) else lambda value: numbers.wrap(value, lowest, highest)
        if isinstance(source, types.Number):
            return lambda value: numbers.truncate(value, lowest, highest)
        if isinstance(source, TIMES):
            return lambda value: numbers.wrap(int(value.view(np.int64)), lowest, highest)
    if isinstance(source, types.Integer) and target == types.float32:
        return numbers.to_float32 if source.bitwidth == 64 else np.float32
    return _constructor(target)


def _dtype(kind: types.Type) -> np.dtype:
    try:
        return dtype_of(kind)
    except NumbaNotImplementedError:
        raise CreditError(f"the simulator does not support {kind}; run this kernel on a GPU") from None


def _constructor(kind: types.Type) -> Conversion | None:
    if isinstance(kind, types.Integer):
        lowest, highest = limits(kind)
        return lambda value: numbers.wrap(int(value), lowest, highest)
    if isinstance(kind, types.Boolean):
        return bool
    if isinstance(kind, types.Number):
        return float if kind == types.float64 else _dtype(kind).type
    if isinstance(kind, TIMES):
        dtype = dtype_of(kind)
        return lambda value: np.asarray(value).astype(dtype)[()]
    return None


@functools.lru_cache(maxsize=4096)
def from_source(kind: types.Type) -> Conversion | None:
    """For a result of source code, whose own type may be a wider one."""
    kind = types.unliteral(kind)
    if isinstance(kind, types.Optional):
        return _passing_none(from_source(kind.type))
    if isinstance(kind, types.BaseTuple):
        return _passing_unassigned(_memberwise(kind, list(map(from_source, kind))))
    return _passing_unassigned(_constructor(kind))


@functools.lru_cache(maxsize=4096)
def to_source(kind: types.Type) -> Conversion | None:
    """An int64 stays Python's, which source code takes for one, and with which it indexes faster."""
    if isinstance(kind, types.Optional):
        return _passing_none(to_source(kind.type))
    if isinstance(kind, types.BaseTuple):
        return _passing_unassigned(_memberwise(kind, list(map(to_source, kind))))
    if isinstance(kind, types.Literal) or kind == types.int64:
        return None
    if isinstance(kind, types.Integer) or kind == types.float64:
        return _passing_unassigned(cast_to(dtype_of(kind)))
    return None


def converted(convert: Conversion | None, value: Any) -> Any:
    return value if convert is None else convert(value)
