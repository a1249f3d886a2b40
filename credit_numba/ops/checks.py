"""Checks that the ops share, on arguments as a row function has taken them."""

from collections.abc import Callable
from typing import Any

from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.kernel.buffer import Buffer
from credit_numba.rowwise.frontend.arguments import Static
from credit_numba.rowwise.frontend.definition import Taken
from credit_numba.rowwise.frontend.tracer import Tracer
from credit_numba.rowwise.ir.types import Level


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
            f"{name} has shape {given.shape}; the classes lie along the last axis of {main}, or along axis=, "
            f"so it needs {leading}"
        )


def on_host(check: Callable[..., None], *values: Any) -> None:
    """For a body: have the host run `check` before each call, on the arguments that `values` stand for.

    That works inside another row function too. A value that the function computes cannot be checked.
    """
    tracers = [value for value in values if isinstance(value, Tracer)]
    if not tracers:
        check(*values)
    elif all(tracer.argument is not None and not _may_be_unused(tracer) for tracer in tracers):
        sources = [(value.argument, None) if isinstance(value, Tracer) else (None, value) for value in values]
        tracers[0].graph.checks.append(
            lambda arguments: check(*[value if name is None else arguments[name] for name, value in sources])
        )


def _may_be_unused(value: Tracer) -> bool:
    """Under an `if`, the host cannot tell which of an array's rows matter."""
    region = value.graph.region
    return region is not None and region.is_conditional and value.level > Level.CALL


def choice(name: str, value: Any, *allowed: str | None) -> None:
    if not (isinstance(value, str | None) and value in allowed):
        raise ArgumentError(f"{name} is {value!r}; use one of {', '.join(map(repr, allowed))}")


def flag(name: str, value: Any) -> None:
    if not isinstance(value, bool):
        raise ArgumentTypeError(f"{name} is {value!r}; pass True or False")


def per_row(value: Any) -> Any:
    """In rows of width 1, an array with one value per row may be traced as a row."""
    return value.max() if isinstance(value, Tracer) and value.is_row and value.size == 1 else value
