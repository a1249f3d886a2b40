"""NumPy's functions in a typed kernel. With Numba's runtime on, they may also make arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from credit_numba.errors import CreditError
from credit_numba.sim.language.aggregates import assign
from credit_numba.sim.memory.arrays import SimArray
from credit_numba.sim.memory.shared import VariableName
from credit_numba.sim.memory.storage import Memory, poisoned
from credit_numba.sim.scheduling.running import current_thread

READ_NOTHING = (np.empty_like, np.zeros_like, np.ones_like, np.full_like)


def own(result: Any) -> Any:
    """A new array belongs to the thread that made it, as a local array does."""
    if not isinstance(result, np.ndarray):
        return result
    name = VariableName(current_thread().site(), "a new array")
    return SimArray.declare(result, Memory(result.nbytes, result.ctypes.data, checked=False), 0, name, True)


def call(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Gives a view of an argument where NumPy does. Anything else counts as a read of every element."""
    arrays: list[SimArray] = []

    def exposed(value: Any) -> Any:
        if isinstance(value, SimArray):
            arrays.append(value)
            data = value.data.view()
            data.flags.writeable = False  # a write here would pass no check
            return data
        return tuple(map(exposed, value)) if isinstance(value, tuple) else value

    try:
        result = function(*exposed(arguments), **{name: exposed(each) for name, each in keywords.items()})
    except ValueError as error:
        if "read-only" not in str(error):
            raise
        raise CreditError(
            f"the simulator does not support {function.__name__} writing to an array; loop over the elements"
        ) from None
    if function in (np.empty, np.empty_like):
        result[...] = poisoned(result.itemsize).view(result.dtype)[0]
    is_several = isinstance(result, tuple | list)
    parts = result if is_several else [result]
    views = [_view(part, arrays) for part in parts]
    if any(view is None for view in views) and function not in READ_NOTHING:
        for array in arrays:
            np.asarray(array)
    taken = [own(part) if view is None else view for part, view in zip(parts, views, strict=True)]
    return type(result)(taken) if is_several else taken[0]


def _view(result: Any, arrays: list[SimArray]) -> SimArray | None:
    for array in arrays if isinstance(result, np.ndarray) else ():
        if np.may_share_memory(result, array.data):
            result.flags.writeable = array.data.flags.writeable
            return array.retyped(result, result.ctypes.data - array.data.ctypes.data)
    return None


def method(array: SimArray, name: str) -> Callable[..., Any]:
    return lambda *arguments, **keywords: call(getattr(np.ndarray, name), array, *arguments, **keywords)


def ufunc(compute: Callable[..., Any], count: int, *arguments: Any) -> Any:
    """The arguments are `count` inputs, and then perhaps the output."""
    result = compute(
        *[np.asarray(each) if isinstance(each, SimArray) else each for each in arguments[:count]]
    )
    if len(arguments) == count:
        return own(result)
    assign(arguments[-1], result)
    return arguments[-1]


def gather(array: SimArray, index: Any) -> Any:
    """`array[index]`, for an index with arrays in it."""
    positions, flat = _positions(array, index), array.flat
    return own(np.array([flat[each] for each in positions.flat], array.dtype).reshape(positions.shape))


def scatter(array: SimArray, index: Any, value: Any) -> None:
    positions, flat = _positions(array, index), array.flat
    for position, item in zip(positions.flat, np.broadcast_to(value, positions.shape).flat, strict=True):
        flat[position] = item


def _positions(array: SimArray, index: Any) -> np.ndarray:
    parts = index if isinstance(index, tuple) else (index,)
    index = tuple(np.asarray(part) if isinstance(part, SimArray) else part for part in parts)
    try:
        return np.arange(array.size).reshape(array.shape)[index]
    except IndexError:
        raise array.out_of_bounds(index) from None
