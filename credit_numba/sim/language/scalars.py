"""Integers that compute as Numba's do: widened to 64 bits, and wrapping instead of raising."""

import contextlib
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from credit_numba.errors import ArgumentTypeError

_WHOLE = (int, np.integer, np.bool_)


class Integer:
    """Mixed into each NumPy integer type. Calling the resulting class is Numba's cast."""

    __slots__ = ()
    native: Any
    lowest: int
    highest: int

    def __new__(cls, value: Any = 0) -> Any:
        if isinstance(value, _WHOLE):
            value = int(value)
            if not cls.lowest <= value <= cls.highest:
                value = (value - cls.lowest) % (cls.highest - cls.lowest + 1) + cls.lowest
        else:
            # The GPU's conversion from a float saturates.
            value = int(min(max(float(value), cls.lowest), cls.highest)) if value == value else 0
        return cls.native.__new__(cls, value)

    def __repr__(self) -> str:
        return str(self)

    def __neg__(self) -> Any:
        return _widened(self)(type(self)(-operator.index(self)))  # type: ignore[arg-type]

    def __abs__(self) -> Any:
        return type(self)(abs(operator.index(self)))  # type: ignore[arg-type]

    def __invert__(self) -> Any:
        return _widened(self)(type(self)(~operator.index(self)))  # type: ignore[arg-type]


class _LikeNative(type):
    """Equal to the NumPy type that it extends, so that tables and tests of types still work."""

    native: Any

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.native

    def __hash__(cls) -> int:
        return hash(cls.__base__)


def _integer_type(native: type[np.integer]) -> Any:
    info = np.iinfo(native)
    # NumPy finds a subclass's dtype through its first base, so the methods are copied in.
    members = {name: value for name, value in vars(Integer).items() if name != "__doc__"}
    members |= {"native": native, "lowest": info.min, "highest": info.max, "__hash__": native.__hash__}
    return _LikeNative(np.dtype(native).name, (native,), members)


def _widened(value: Any) -> Any:
    return UINT64 if isinstance(value, np.unsignedinteger) else INT64


def _divide(divide: Callable[[int, int], int]) -> Callable[[int, int], int]:
    return lambda a, b: divide(a, b) if b else 0


def _power(base: int, exponent: int) -> int:
    return (
        pow(base, exponent, 1 << 64) if exponent >= 0 else (base ** (exponent & 1) if abs(base) == 1 else 0)
    )


def _add_operator(name: str, compute: Callable[[int, int], int], left_decides: bool = False) -> None:
    general = getattr(operator, f"__{name}__")

    def apply(left: Any, right: Any) -> Any:
        if not (isinstance(left, _WHOLE) and isinstance(right, _WHOLE)):
            return general(_native(left), _native(right))
        kind = _widened(left) if left_decides or isinstance(right, np.unsignedinteger) else INT64
        value = compute(int(left), int(right))
        return kind.native.__new__(kind, value) if 0 <= value <= INT64.highest else kind(value)

    setattr(Integer, f"__{name}__", apply)
    setattr(Integer, f"__r{name}__", lambda right, left: apply(left, right))


def _native(value: Any) -> Any:
    return value.native(int(value)) if type(type(value)) is _LikeNative else value


for _name in ("add", "sub", "mul", "and", "or", "xor"):
    _add_operator(_name, getattr(operator, f"__{_name}__"))
_add_operator("floordiv", _divide(operator.floordiv))
_add_operator("mod", _divide(operator.mod))
_add_operator("pow", _power)
_add_operator("lshift", lambda a, b: a << b if 0 <= b < 64 else 0, left_decides=True)
_add_operator("rshift", lambda a, b: a >> (b if b >= 0 else 64), left_decides=True)

INTEGER_TYPES: dict[np.dtype, Any] = {
    np.dtype(native): _integer_type(native)
    for native in (np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64)
}
INT32, INT64, UINT32, UINT64 = (INTEGER_TYPES[np.dtype(name)] for name in ("i4", "i8", "u4", "u8"))


def cast_to(dtype: np.dtype) -> Any:
    return INTEGER_TYPES.get(dtype, dtype.type)


def as_dtype(kind: Any) -> np.dtype:
    """The dtype of a NumPy or Numba scalar type."""
    if type(kind).__module__.startswith("numba."):
        kind = getattr(kind, "dtype", None) or str(kind).removeprefix("__nv_")
    with contextlib.suppress(TypeError):
        # NumPy takes any class for `object`, and would follow poisoned bytes as pointers.
        if not (dtype := np.dtype(kind)).hasobject:
            return dtype
    raise ArgumentTypeError(f"the simulator has no arrays of {kind}; use a NumPy scalar type")


def typed(value: Any) -> Any:
    """`value` as a NumPy scalar of the type that Numba would give it."""
    if isinstance(value, np.generic):
        return value
    if isinstance(value, int) and not isinstance(value, bool):
        return INT64(value)
    return np.asarray(value)[()]
