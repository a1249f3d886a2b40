"""The filters' parameters. Each is a number, or has one value for each row."""

import operator
from typing import Any, NamedTuple

import numpy as np

from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.kernel.buffer import Buffer
from credit_numba.ops import checks, numbers
from credit_numba.rowwise.frontend.arguments import Static
from credit_numba.rowwise.frontend.definition import Taken
from credit_numba.rowwise.frontend.tracer import Tracer, lift
from credit_numba.rowwise.ir.types import Level
from credit_numba.rowwise.runtime.host_values import host_values

FILTERS = ("temperature", "top_k", "top_p", "min_p")
_INTEGERS = ("top_k", "seed", "offset")
# A hotter one would give a masked token the weight 0 times infinity.
_TEMPERATURE = numbers.Limits("from 0 to 1e30", lambda value: (value >= 0) & (value <= 1e30))


class Options(NamedTuple):
    """A filter that is off for the whole call is None. `top_k` is an int if it is the same in every row."""

    temperature: Any
    top_k: Any
    top_p: Any
    min_p: Any
    may_be_greedy: bool
    are_valid: Any  # false in a row whose values, which the host could not read, are outside their limits


def check(arguments: Taken) -> None:
    shape = checks.rows(arguments, "logits")
    if arguments["logits"].dtype.kind in "biu":
        raise ArgumentTypeError(f"logits is {checks.shown(arguments['logits'])}; pass floats")
    for name in [name for name in (*FILTERS, "seed", "offset") if name in arguments]:
        value = arguments[name]
        is_integer = (
            value.dtype.kind in "iu" if isinstance(value, Buffer) else isinstance(value, int | np.integer)
        )
        if isinstance(value, Static) or (name in _INTEGERS and not is_integer):
            kind = "an integer" if name in _INTEGERS else "a number"
            raise ArgumentTypeError(f"{name} is {checks.shown(value)}; pass {kind}, or one for each row")
        if isinstance(value, Buffer) and value.shape not in ((), (1,), shape[:-1], (*shape[:-1], 1)):
            raise ArgumentError(
                f"{name} has shape {value.shape}; pass a number, or {shape[:-1]} for one per row"
            )
    if not isinstance(arguments["top_k"], Buffer):
        arguments["top_k"] = Static(int(arguments["top_k"]))
    numbers.specialise(arguments, "temperature", 0)
    numbers.specialise(arguments, "top_p", 1)
    numbers.specialise(arguments, "min_p", 0)


def with_any_temperature(stand_ins: Taken) -> Taken:
    """Another row function's number has not been specialised, so it must not pass for a plain one."""
    return stand_ins | {"temperature": numbers.checked("temperature", stand_ins["temperature"], _TEMPERATURE)}


def options_of(logits: Any, temperature: Any, top_k: Any, top_p: Any, min_p: Any) -> Options:
    """For a body, whose arguments may be Python's numbers or traced values."""
    may_be_greedy = not numbers.is_plain(temperature)  # the ops specialise a plain 0
    temperature = numbers.checked("temperature", temperature, _TEMPERATURE)
    top_p, min_p = numbers.checked("top_p", top_p), numbers.checked("min_p", min_p)
    top_k, is_count = _checked_top_k(top_k, len(logits))
    are_valid = np.isfinite(lift(logits.graph, temperature + top_p + min_p)) & is_count
    if numbers.is_fixed_at(temperature, 0):
        return Options(lift(logits.graph, 0.0), None, None, None, True, are_valid)
    top_p = None if numbers.is_fixed_at(top_p, 1) else lift(logits.graph, top_p)
    min_p = None if numbers.is_fixed_at(min_p, 0) else lift(logits.graph, min_p)
    return Options(lift(logits.graph, temperature), top_k, top_p, min_p, may_be_greedy, are_valid)


def _checked_top_k(top_k: Any, width: int) -> tuple[Any, Any]:
    """From 1 to the width, or None, and whether it was valid."""
    if not isinstance(top_k, Tracer) or top_k.level == Level.CALL:
        _check_top_k(top_k := operator.index(top_k))
        return top_k if 0 < top_k < width else None, True
    if top_k.dtype.kind not in "iu" or top_k.size > 1:
        raise ArgumentTypeError(f"top_k is {top_k!r}; pass one integer for each row")
    checks.on_host(_check_top_k, top_k)
    top_k = checks.per_row(top_k).astype(np.int64)
    return np.where((top_k > 0) & (top_k < width), top_k, width), top_k >= 0


def _check_top_k(given: Any) -> None:
    if (values := host_values(given)).size and values.min() < 0:
        raise ArgumentError(f"top_k has the value {values.min()}; use 1 or more, or 0 to keep every token")
