"""A row function's body, and the rules by which its arguments become a batch of rows."""

import inspect
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.rowwise.frontend.arguments import Argument, Static
from credit_numba.rowwise.frontend.batch import Batch, broadcast

Taken = dict[str, Any]


@dataclass(frozen=True)
class Rules:
    """Users' functions have only `per_row` and `widens`. The rest is for the shipped ops."""

    per_row: Collection[str] = ()
    per_row_if_integer: Collection[str] = ()
    segments: Collection[str] = ()
    has_axis: bool = False  # `axis=` is among its parameters, and so can be passed by position
    is_numeric: bool = False  # every argument but `axis` is an array or a number
    widens: bool = False  # float rows come out in the widest row's dtype, and not in the first's
    # It raises for bad shapes or numbers, and may make an argument specialise. It must not read an array.
    check: Callable[[Taken], None] = lambda arguments: None
    # Inside another row function `check` does not run. There this takes the body's arguments, and returns
    # those to use.
    inlined: Callable[[Taken], Taken] = lambda stand_ins: stand_ins

    def apply(self, arguments: Taken) -> Taken:
        self.check(arguments)
        return arguments

    def per_row_among(self, arguments: Taken) -> list[str]:
        return [
            *self.per_row,
            *[name for name in self.per_row_if_integer if is_integer_array(arguments[name])],
        ]


class Definition(Protocol):
    name: str
    signature: inspect.Signature
    rules: Rules

    def batch(self, arguments: dict[str, Argument]) -> Batch: ...

    def body(self, stand_ins: dict[str, Any], is_inlined: bool = False) -> Any:
        """It takes its own arguments from `stand_ins`, and ignores any others."""


class Written:
    """A function as its author wrote it."""

    def __init__(self, function: Callable[..., Any], rules: Rules) -> None:
        if not callable(function):
            raise ArgumentTypeError(f"credit.rowwise decorates a function, not {function!r}")
        if isinstance(function, np.ufunc):
            raise ArgumentTypeError(
                f"credit.rowwise takes a Python function; wrap this one: lambda x: np.{function.__name__}(x)"
            )
        if inspect.isbuiltin(function) and str(function.__module__).startswith("torch"):
            raise ArgumentTypeError(
                "credit.rowwise takes a Python function; wrap PyTorch's, as in lambda x: torch.exp(x)"
            )
        self._function, self.rules = function, rules
        self.name = name = re.sub(r"\W", "", getattr(function, "__name__", "row_function"))
        self.signature = inspect.signature(function)
        for parameter in self.signature.parameters.values():
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise ArgumentTypeError(f"{name} takes {parameter}; give a row function named parameters")
            if parameter.name == "schedule":
                raise ArgumentTypeError(
                    f"{name} has a parameter `schedule`, which every row op has; rename it"
                )
        if unknown := set(rules.per_row) - self.signature.parameters.keys():
            raise ArgumentError(
                f"per_row names {unknown.pop()!r}, which is no parameter of {name}{self.signature}"
            )

    def batch(self, arguments: Taken) -> Batch:
        rules, own = self.rules, {name: arguments[name] for name in self.signature.parameters}
        for name, value in own.items():
            if rules.is_numeric and name != "axis" and isinstance(value, Static):
                raise ArgumentTypeError(f"{name} is {value.value!r}; pass an array or a number")
        return broadcast(own, rules.per_row_among(own), rules.segments, rules.widens)

    def body(self, stand_ins: dict[str, Any], is_inlined: bool = False) -> Any:
        if is_inlined:
            stand_ins = self.rules.inlined(stand_ins)
        bound = inspect.BoundArguments(
            self.signature, {name: stand_ins[name] for name in self.signature.parameters}
        )
        return self._called(bound.args, bound.kwargs, is_inlined)

    def _called(self, given: tuple[Any, ...], named: dict[str, Any], is_inlined: bool) -> Any:
        return self._function(*given, **named)


def is_integer_array(argument: Any) -> bool:
    return hasattr(argument, "dtype") and argument.dtype.kind in "iu"
