"""What the functions that work along one axis share: conversions, checks, and moving that axis last."""

import operator
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from credit_numba.errors import CreditError
from credit_numba.intrinsics.convert import FLOAT64
from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.promotion import converted, float_dtype, promoted
from credit_numba.rowwise.frontend.tracer import Tracer, lift, lift_all, tracers_in
from credit_numba.rowwise.functions import shapes
from credit_numba.rowwise.functions.constants import lift_array
from credit_numba.rowwise.functions.masked import Masked
from credit_numba.rowwise.functions.shapes import as_row, by_numpy, fixed


def floats(*values: Any) -> list[Any]:
    """In the float dtype that they would be combined in."""
    operands = lift_all(*values)
    return [converted(each, float_dtype(operands)) for each in operands]


def as_floats(graph: Any, value: Any) -> Any:
    return value.like(promoted(value.values)) if isinstance(value, Masked) else promoted(lift(graph, value))


def count_of(value: Any) -> Any:
    return value.count if isinstance(value, Masked) else value.size


def numpy_dtype(value: Any) -> np.dtype:
    """The dtype that it has in NumPy, though it may be computed in a wider one."""
    return np.asarray(value.in_numpy).dtype


def known(value: Any) -> np.ndarray | None:
    """As an array, unless it holds a traced value."""
    return None if any(True for _ in tracers_in([value])) else by_numpy(lambda: np.asarray(value))


def known_or_traced(graph: Any, value: Any) -> Any:
    """An array either way. What is known stays on the host, with all its digits."""
    return lift(graph, value) if (array := known(value)) is None else array


def in_float64(graph: Any, value: Any) -> Any:
    """A constant array keeps all its digits, as it would not beside a float32 row."""
    if (array := known(value)) is not None and array.ndim:
        value = lift_array(graph, array, (), is_exact=True)
    value = lift(graph, value)
    return converted(value, FLOAT64).shaped(value.shape)


def graph_of(*values: Any) -> Any:
    return next(tracers_in(values)).graph


def flat_row(value: Any) -> Any:
    """With one axis, even if it is one value per row."""
    return as_row(value.flattened())


def whole_number(name: str, value: Any, least: int, most: int | None = None) -> int:
    """An int that shapes the code. A scalar argument compiles once for each of its values."""
    try:
        number = operator.index(fixed(value))
    except CreditError:
        raise
    except TypeError:
        raise refusals.refusal(f"{name} is {value!r}; pass an integer") from None
    if number < least or (most is not None and number > most):
        allowed = f"{least:,} or more" if most is None else f"{least:,} to {most:,}"
        raise refusals.refusal(f"{name} is {number:,}; use {allowed}")
    return number


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if isinstance(value, Tracer | np.ndarray | list) or value not in choices:
        raise refusals.refusal(f"{name} is {value!r}; in a row function use {', '.join(map(repr, choices))}")


def check_vector(name: str, value: Any, least: int = 0) -> None:
    if len(shape := np.shape(value)) != 1 or shape[0] < least:
        raise refusals.refusal(
            f"{name} has the shape {shape}; pass one axis" + f" of at least {least} elements" * bool(least)
        )


def require(graph: Any, condition: Any, message: str) -> None:
    """Refuses at once what is known now. Otherwise the call fails."""
    if (now := known(condition)) is None:
        holds: Any = np.all(condition)
        graph.require(holds.position, message)
    elif not now.all():
        raise refusals.refusal(message)


def axis_of(value: Any, axis: Any) -> int:
    if not np.ndim(value):
        raise refusals.refusal("this needs a row, and it has one value per row")
    return shapes.axis_of(axis, np.ndim(value))


def along(value: Any, axis: Any, function: Callable[[Any, int], Any]) -> Any:
    """`function(flat, size)` works on each run of `size` elements, and keeps the length. No axis is all."""
    if axis is None:
        return function(flat_row(value), value.size)
    moved: Any = np.moveaxis(value, axis := axis_of(value, axis), -1)
    return np.moveaxis(function(flat_row(moved), moved.shape[-1]).shaped(moved.shape), -1, axis)


def cut(value: Any, axis: int, start: int | None, stop: int | None) -> Any:
    return value[(slice(None),) * axis + (slice(start, stop),)]
