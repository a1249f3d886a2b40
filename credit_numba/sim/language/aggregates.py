"""Operations on whole arrays and records, as accesses to their elements one at a time."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from credit_numba.errors import ArgumentTypeError
from credit_numba.sim.language.loops import Range
from credit_numba.sim.language.scalars import cast_to

if TYPE_CHECKING:
    from credit_numba.sim.memory.arrays import SimArray

SUMMARIES = frozenset("all any argmax argmin item max mean min prod std sum var".split())  # noqa: SIM905


class Flat:
    """An array's elements in C order."""

    def __init__(self, array: "SimArray") -> None:
        self._array = array

    def __len__(self) -> int:
        return self._array.size

    def __iter__(self) -> Iterator[Any]:
        return (
            self._array[index]
            for _, index in zip(Range(len(self)), np.ndindex(self._array.shape), strict=True)
        )

    def __getitem__(self, position: int) -> Any:
        return self._array[self._index(position)]

    def __setitem__(self, position: int, value: Any) -> None:
        self._array[self._index(position)] = value

    def _index(self, position: int) -> tuple[Any, ...]:
        # Numba does not wrap a negative position.
        if not 0 <= position < len(self):
            raise self._array.out_of_bounds(f"flat[{position}]")
        return np.unravel_index(position, self._array.shape)


class Record:
    """One element of a structured array. As in Numba it is a reference, and each field is an access."""

    __slots__ = ("_array",)
    _array: "SimArray"

    def __init__(self, array: "SimArray") -> None:
        object.__setattr__(self, "_array", array)

    def __getitem__(self, field: str | int) -> Any:
        return self._field(field)[()]

    def __setitem__(self, field: str | int, value: Any) -> None:
        self._field(field)[()] = value

    __getattr__ = __getitem__
    __setattr__ = __setitem__

    def __repr__(self) -> str:
        return repr(self._array.data[()])

    def _field(self, field: str | int) -> "SimArray":
        names = self._array.dtype.names or ()
        if isinstance(field, str) and field not in names:
            raise AttributeError(f"the record has no field {field!r}; it has {', '.join(names)}")
        return self._array[field if isinstance(field, str) else names[field]]


def assign(target: "SimArray | Record", value: Any) -> None:
    if isinstance(target, Record):
        for field in target._array.dtype.names or ():
            target[field] = value[field]
        return
    indices = list(np.ndindex(target.shape))
    if isinstance(value, (type(target), np.ndarray, tuple)):
        source = np.empty(len(value) if isinstance(value, tuple) else value.shape, object)
        for position, item in enumerate(value if isinstance(value, tuple) else value.flat):
            source.flat[position] = item
        values = list(np.broadcast_to(source, target.shape).flat)
    else:
        values = [value] * len(indices)
    for index, item in zip(indices, values, strict=True):
        target[index] = item


def _mean(values: np.ndarray) -> Any:
    total = values.cumsum(dtype=values.dtype if values.dtype.kind in "fc" else np.float64)[-1]
    return total / np.float64(values.size)


def _variance(values: np.ndarray) -> Any:
    deviations = values - _mean(values)
    return _mean((deviations * deviations.conj()).real)


# Numba adds in order, and not pairwise, and divides in float64.
IN_ORDER: dict[str, Callable[[np.ndarray], Any]] = {
    "sum": lambda values: values.cumsum()[-1],
    "mean": _mean,
    "var": _variance,
    "std": lambda values: np.sqrt(_variance(values)),
}


def _is_given(keyword: tuple[str, Any]) -> bool:
    """NumPy's functions pass their own defaults on to the method."""
    return keyword[1] is not None and keyword != ("ddof", 0)


def summarise(array: "SimArray", name: str, *arguments: Any, **keywords: Any) -> Any:
    values = np.asarray(array)
    if name in IN_ORDER and values.size and not arguments and not any(map(_is_given, keywords.items())):
        result = IN_ORDER[name](values)
    else:
        result = getattr(values, name)(*arguments, **keywords)
    return cast_to(result.dtype)(result) if isinstance(result, np.generic) else result


def apply_ufunc(
    array: "SimArray", ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], keywords: dict[str, Any]
) -> "SimArray":
    out = keywords.pop("out", (None,))[0]
    if method != "__call__" or keywords or ufunc.nout != 1 or not isinstance(out, type(array)):
        raise ArgumentTypeError(
            f"a kernel cannot allocate the result of np.{ufunc.__name__} on {array.declaration.name}; "
            "pass an output array as its last argument, or loop over the elements"
        )
    assign(out, ufunc(*(np.asarray(each) if isinstance(each, type(array)) else each for each in inputs)))
    return out
