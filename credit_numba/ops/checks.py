"""Checks that the ops share, on arguments as a row function has taken them."""

import math
from typing import Any

from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.kernel.buffer import Buffer
from credit_numba.rowwise.arguments import Static
from credit_numba.rowwise.definition import Taken


def shown(argument: Any) -> str:
    if isinstance(argument, Buffer):
        return f"an array of {argument.dtype} with shape {argument.shape}"
    return repr(argument.value if isinstance(argument, Static) else argument)


def is_none(argument: Any) -> bool:
    return isinstance(argument, Static) and argument.value is None


def rows(arguments: Taken, name: str) -> tuple[int, ...]:
    """The shape of an argument that must be rows."""
    if not (isinstance(arguments[name], Buffer) and arguments[name].shape):
        raise ArgumentTypeError(f"{name} is {shown(arguments[name])}; pass an array of shape [..., N]")
    return arguments[name].shape


def fit_within(arguments: Taken, main: str, *others: str) -> None:
    """Those of `others` that are arrays must not enlarge `main` when they broadcast."""
    shape = rows(arguments, main)
    for name in others:
        if isinstance(other := arguments.get(name), Static) and other.value is not None:
            raise ArgumentTypeError(f"{name} is {shown(other)}; pass an array, or None")
        if isinstance(other, Buffer) and not other.broadcasts_to(shape):
            raise ArgumentError(
                f"{name} has shape {other.shape}, which does not broadcast to {main}'s {shape}; "
                f"use {shape[-1:]} for one value per column"
            )


def one_per_row(arguments: Taken, name: str, main: str) -> None:
    """It must be an integer, or an array of them with one for each row of `main`."""
    leading, given = rows(arguments, main)[:-1], arguments[name]
    if not (isinstance(given, int) or (isinstance(given, Buffer) and given.dtype.kind in "iu")):
        raise ArgumentTypeError(f"{name} is {shown(given)}; pass integers")
    if isinstance(given, Buffer) and given.shape not in (leading, (*leading, 1)):
        raise ArgumentError(
            f"{name} has shape {given.shape}; the classes lie along the last axis of {main}, "
            f"so it needs {leading}"
        )


def number(
    arguments: Taken, name: str, *, least: float = -math.inf, above: float = -math.inf, most: float = math.inf
) -> None:
    """An array's values pass, since reading them could wait for a device."""
    value = arguments[name]
    if isinstance(value, Static):
        raise ArgumentTypeError(f"{name} is {shown(value)}; pass a number")
    if isinstance(value, Buffer) and value.shape[-1:] not in ((), (1,)):
        raise ArgumentError(f"{name} has shape {value.shape}; pass a number, or [..., 1] for one per row")
    if not isinstance(value, Buffer) and not (
        least <= value <= most and value > above and math.isfinite(value)
    ):
        lower = f"above {above:g}" if above > -math.inf else f"{least:g} or more"
        limit = f"from {least:g} to {most:g}" if most < math.inf else f"finite, and {lower}"
        raise ArgumentError(f"{name} is {value}; it must be {limit}")


def specialise(arguments: Taken, name: str, *values: float) -> None:
    """At these values a number is fixed at compile time, so that the body can leave work out."""
    if isinstance(arguments[name], int | float) and arguments[name] in values:
        arguments[name] = Static(float(arguments[name]))


def is_fixed_at(argument: Any, value: float) -> bool:
    """For a body, which sees a specialised number as itself, and any other as a tracer."""
    return isinstance(argument, int | float) and argument == value


def choice(name: str, value: Any, *allowed: str | None) -> None:
    if not (isinstance(value, str | None) and value in allowed):
        raise ArgumentError(f"{name} is {value!r}; use one of {', '.join(map(repr, allowed))}")
