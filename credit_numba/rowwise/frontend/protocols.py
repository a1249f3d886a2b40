"""How Python and NumPy see a tracer: its attributes and operators, and the hooks that NumPy calls."""

import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import FLOAT_DTYPES, INT64
from credit_numba.location import is_in_package
from credit_numba.rowwise.frontend import refusals, samples
from credit_numba.rowwise.frontend.purity import unwatched
from credit_numba.rowwise.ir.types import Level

# The NumPy functions and methods that a tracer supports, by name. `implements` fills it.
FUNCTIONS: dict[str, Callable[..., Any]] = {}
_METHODS = {name for name in dir(np.ndarray) if not name.startswith("_")}
# Protocols that NumPy and Python look up, whatever the sample has.
_OPEN = {
    "__array_ufunc__",
    "__array_function__",
    "__torch_function__",
    "__copy__",
    "__deepcopy__",
    "__dict__",
}
_field = object.__getattribute__


def _as_numpy(name: str, function: Callable[..., Any] | None, /, *arguments: Any, **keywords: Any) -> Any:
    return FUNCTIONS["as_numpy"](name, function, arguments, keywords)


def _as_torch(ufunc: np.ufunc, operands: Any, frame: FrameType, is_in_place: bool = False) -> Any:
    """NotImplemented, unless the code in that frame means what PyTorch means."""
    if is_in_package(frame.f_code):
        return NotImplemented
    return FUNCTIONS["torch operator"](ufunc, operands, frame, is_in_place)


def _item_as_torch(value: Any, index: Any, frame: FrameType, *assigned: Any) -> Any:
    return (
        NotImplemented
        if is_in_package(frame.f_code)
        else FUNCTIONS["torch item"](value, index, frame, *assigned)
    )


def _operator(ufunc: np.ufunc, in_numpy: Callable[..., Any], is_reflected: bool) -> Any:
    def method(*operands: Any) -> Any:
        result = _as_torch(ufunc, operands[::-1] if is_reflected else operands, sys._getframe(1))
        return in_numpy(*operands) if result is NotImplemented else result

    return method


def _in_place(ufunc: np.ufunc) -> Any:
    """`x -= m` changes every name for an array, as in NumPy. Scalars are immutable, and get a new value."""

    def method(self: Any, other: Any) -> Any:
        if (result := _as_torch(ufunc, (self, other), sys._getframe(1), True)) is not NotImplemented:
            return result
        return FUNCTIONS["update"](self, ufunc(self, other)) if self.is_array else NotImplemented

    return method


def _tests_types(frame: FrameType) -> bool:
    """NumPy's own dispatch asks for an operand's class too, and any answer suits that."""
    return "isinstance" in frame.f_code.co_names


def _refuses(reason: str) -> Any:
    def method(self: Any, *arguments: Any, **keywords: Any) -> Any:
        raise self.refusal(reason)

    return method


class _Unassignable:
    """An attribute whose assignment changes a real array, and would leave a tracer as it was."""

    def __init__(self, fix: str) -> None:
        self._fix = fix

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, value: Any, owner: type) -> Any:
        raise AttributeError(self._name)  # so `__getattr__` answers

    def __set__(self, value: Any, assigned: Any) -> None:
        raise value.refusal(f"`.{self._name}` cannot be assigned in a row function; {self._fix}")


class Protocols(np.lib.mixins.NDArrayOperatorsMixin):
    """The base of `Tracer`. Outside the package, its class, dtype and attributes are those of its sample."""

    data = _Unassignable("write x.data.copy_(values)")
    real, flat = (_Unassignable("write x[...] = values") for _ in range(2))
    strides = _Unassignable("use np.lib.stride_tricks.sliding_window_view")
    requires_grad = _Unassignable("use x.detach()")

    def __repr__(self) -> str:
        return f"<{('scalar', 'per-row value', 'row')[self.level]} of {self.dtype}>"

    def __format__(self, specification: str) -> str:
        if specification:
            raise self.refusal(refusals.NEEDS_NUMBER)
        return repr(self)

    def __getattribute__(self, name: str) -> Any:
        if name in _OPEN or is_in_package(sys._getframe(1).f_code):
            return _field(self, name)
        if (
            name[0] != "_"
            and (found := FUNCTIONS["torch attribute"](self, name, sys._getframe(1))) is not NotImplemented
        ):
            return found
        sample = self.in_numpy
        if name == "__class__":
            if self.argument in self.graph.arrays_of_scalars and _tests_types(sys._getframe(1)):
                raise self.refusal(refusals.ARRAY_OR_SCALAR.format(name=self.argument))
            return type(sample)
        if name == "dtype":
            return sample.dtype
        if name in ("shape", "size") and self.is_masked:
            return self.count if name == "size" else (self.count,)
        if not samples.has_attribute(sample, name):
            raise AttributeError(name)
        return _field(self, name)

    def __getattr__(self, name: str) -> Any:
        sample = self.in_numpy
        if name.startswith("_") or not samples.has_attribute(sample, name):
            raise AttributeError(f"this value is {type(sample).__name__}, which has no attribute {name!r}")
        if name in ("T", "mT"):
            return _as_numpy("transpose" if name == "T" else "matrix_transpose", None, self)
        known = next((each for each in (f"ndarray.{name}", name) if each in FUNCTIONS), None)
        if known is None or name not in _METHODS:
            raise refusals.unsupported(name)
        if not callable(method := getattr(type(sample), name)):
            return _as_numpy(known, None, self)
        return functools.partial(_as_numpy, known, method, self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **keywords: Any) -> Any:
        # A NumPy scalar's own operator comes here, as in `np.sqrt(2) * x`.
        is_operator = type(operands[0]) is not np.ndarray and method == "__call__" and not keywords
        if is_operator and (result := _as_torch(ufunc, operands, sys._getframe(1))) is not NotImplemented:
            return result
        return FUNCTIONS["__array_ufunc__"](ufunc, method, operands, keywords)

    @classmethod
    def __torch_function__(cls, function: Any, kinds: Any, arguments: Any = (), keywords: Any = None) -> Any:
        return FUNCTIONS["__torch_function__"](function, arguments, keywords or {})

    def __array_function__(
        self, function: Callable[..., Any], kinds: Any, arguments: Any, keywords: Any
    ) -> Any:
        return FUNCTIONS["__array_function__"](function, arguments, keywords)

    def __getitem__(self, index: Any) -> Any:
        found = _item_as_torch(self, index, sys._getframe(1))
        return _as_numpy("getitem", None, self, index) if found is NotImplemented else found

    def __setitem__(self, index: Any, value: Any) -> None:
        if _item_as_torch(self, index, sys._getframe(1), value) is NotImplemented:
            _as_numpy("setitem", None, self, index, value)

    def __round__(self, decimals: int | None = None) -> Any:
        rounded = _as_numpy("round", round, self, 0 if decimals is None else decimals)
        return rounded if decimals is not None or self.is_array else FUNCTIONS["builtins.int"](int, rounded)

    def __bool__(self) -> bool:
        return FUNCTIONS["bool"](self)

    def __hash__(self) -> int:
        """A scalar argument can be a key. Only the body may fix its value so."""
        if self.is_array or is_in_package(sys._getframe(1).f_code):
            raise TypeError("unhashable type: a traced value")
        if self.level > Level.CALL:
            raise self.refusal(
                "a per-row value cannot be a key of a dict or a set; use `in` with a list, `if`, or np.take"
            )
        return hash(self.graph.value_of(self.position))

    def __index__(self) -> int:
        if self.dtype in FLOAT_DTYPES and self.level == Level.CALL:
            raise self.refusal("this needs an integer, and the value is a float; use int()")
        return self.__int__()

    def __int__(self) -> int:
        return int(self.graph.value_of(self.graph.cast(self.position, INT64)))

    def __float__(self) -> float:
        return float(self.graph.value_of(self.position))

    __trunc__ = __int__

    def __copy__(self) -> Any:
        return self.renewed()

    def __deepcopy__(self, memo: Any) -> Any:
        return self.renewed()

    __iadd__, __isub__, __imul__ = map(_in_place, (np.add, np.subtract, np.multiply))
    __itruediv__, __ifloordiv__, __imod__ = map(_in_place, (np.divide, np.floor_divide, np.remainder))
    __iand__, __ior__, __ixor__ = map(_in_place, (np.bitwise_and, np.bitwise_or, np.bitwise_xor))
    __ipow__, __ilshift__, __irshift__ = map(_in_place, (np.power, np.left_shift, np.right_shift))
    __imatmul__ = _in_place(np.matmul)
    __complex__ = _refuses(refusals.NEEDS_NUMBER)
    __array__ = __reduce_ex__ = _refuses(
        "a row cannot become a real array here; use NumPy's functions on it directly, "
        "such as np.concatenate for np.r_, or np.take(table, i) for table[i]"
    )
    __iter__: Any = None


# Those whose result's dtype may differ between NumPy and PyTorch, or that have a gradient.
_PROMOTING = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "pow": np.power},
    **{"floordiv": np.floor_divide, "mod": np.remainder, "matmul": np.matmul},
    **{"neg": np.negative, "pos": np.positive, "abs": np.absolute},
}
# NumPy's own code for an operator would run under the profiling hook, which is slow.
for _name, _method in vars(np.lib.mixins.NDArrayOperatorsMixin).items():
    if callable(_method) and _name not in vars(Protocols):
        setattr(Protocols, _name, unwatched(_method))
for _name, _ufunc in _PROMOTING.items():
    for _prefix in ("", "r")[: _ufunc.nin]:
        _full = f"__{_prefix}{_name}__"
        setattr(Protocols, _full, _operator(_ufunc, getattr(Protocols, _full), bool(_prefix)))
