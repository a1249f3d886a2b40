"""The ops' numeric options, such as `eps`. Each may be a number, a 0-d array, or `[..., 1]` for one per row.

A value outside its limits is an error wherever the host can read it. Elsewhere it makes its row NaN.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.kernel.buffer import Buffer
from credit_numba.ops.checks import on_host, shown
from credit_numba.rowwise.frontend.arguments import Static
from credit_numba.rowwise.frontend.definition import Taken
from credit_numba.rowwise.frontend.promotion import as_float, is_float
from credit_numba.rowwise.frontend.tracer import Tracer
from credit_numba.rowwise.functions.elementwise import astype
from credit_numba.rowwise.ir.types import Level
from credit_numba.rowwise.runtime.host_values import find


class Limits(NamedTuple):
    described: str
    allow: Any  # for a number, an array or a tracer


_FINITE = Limits("finite", lambda value: abs(value) < math.inf)
_POSITIVE = Limits("finite, and above 0", lambda value: (value > 0) & (value < math.inf))
_NOT_NEGATIVE = Limits("finite, and 0 or more", lambda value: (value >= 0) & (value < math.inf))
_FRACTION = Limits("from 0 to 1", lambda value: (value >= 0) & (value <= 1))
_LIMITS = {
    **dict.fromkeys(["lr", "momentum", "weight_decay", "trust"], _FINITE),
    **dict.fromkeys(["temperature", "softcap"], _POSITIVE),
    **dict.fromkeys(["eps", "z_loss"], _NOT_NEGATIVE),
    **dict.fromkeys(["beta", "label_smoothing", "top_p", "min_p"], _FRACTION),
}


def check(arguments: Taken) -> None:
    """Checks the types and shapes of a call's options, and the values of those that are plain numbers."""
    for name, value in arguments.items():
        if name not in _LIMITS:
            continue
        if isinstance(value, Buffer):
            if value.shape[-1:] not in ((), (1,)):
                raise _one_per_column(name, value.shape)
        elif not isinstance(value, Static):
            _check_value(name, value, _LIMITS[name])
        elif (name, value.value) != ("softcap", None):
            raise ArgumentTypeError(f"{name} is {shown(value)}; pass a number")


def checked(name: str, value: Any, limits: Limits | None = None) -> Any:
    """An option as an op's body should use it: one float for the row, which is NaN outside the limits."""
    limits = limits or _LIMITS[name]
    if not isinstance(value, Tracer):
        if np.ndim(value) or not hasattr(value, "__float__"):
            raise ArgumentTypeError(f"{name} is {value!r}; pass a number")
        _check_value(name, float(value), limits)
        return float(value)
    if value.size > 1:
        raise _one_per_column(name, value.shape)
    on_host(lambda given: _check_value(name, given, limits), value)
    if is_plain(value):
        return as_float(value)
    # An array of integers would widen the arithmetic, which an int does not.
    value = as_float(value) if is_float(value) else astype(value, value.graph.arithmetic)
    # In rows of width 1, an array with one value per row is traced as a row.
    value = value.sum() if value.is_row else value
    # A factor, so that the option's own gradient is NaN too.
    return value * np.where(limits.allow(value), 1.0, np.nan)


def is_plain(value: Any) -> bool:
    """Whether a body's value is a literal, or a number that the call was given. It is then no array."""
    return not isinstance(value, Tracer) or (value.level == Level.CALL and value.argument is not None)


def specialise(arguments: Taken, name: str, *values: float) -> None:
    """At these values a number is fixed at compile time, so that the body can leave work out."""
    if isinstance(arguments[name], int | float) and arguments[name] in values:
        arguments[name] = Static(float(arguments[name]))


def is_fixed_at(argument: Any, value: float) -> bool:
    """For a body, which sees a specialised number as itself, and any other as a tracer."""
    return isinstance(argument, int | float) and argument == value


def _check_value(name: str, given: Any, limits: Limits) -> None:
    if isinstance(given, Buffer):
        if (bad := find(lambda values: ~limits.allow(values.astype(np.float64)), given)) is not None:
            raise ArgumentError(f"{name} holds {float(bad)}; it must be {limits.described}")
    elif not limits.allow(given):
        raise ArgumentError(f"{name} is {given}; it must be {limits.described}")


def _one_per_column(name: str, shape: tuple[int, ...]) -> ArgumentError:
    return ArgumentError(f"{name} has shape {shape}; pass a number, or [..., 1] for one per row")
