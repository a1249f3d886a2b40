"""The part of a row function that depends on no array, and so runs on the host."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from credit_numba.errors import ArgumentError
from credit_numba.intrinsics.convert import BOOL, FLOAT_DTYPES, INT64
from credit_numba.rowwise.ir.node import Node, ancestors

MOST_INTEGER_BITS = 16384
_TOO_LONG = f"has over {MOST_INTEGER_BITS:,} bits"


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and (abs(base).bit_length() - 1) * exponent > MOST_INTEGER_BITS:
        raise OverflowError(_TOO_LONG)
    return base**exponent


_ON_PYTHON_INTS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "power": _power,
    "maximum": max,
    "minimum": min,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "left_shift": lambda value, distance: value * _power(2, distance),
    "right_shift": operator.rshift,
    "invert": operator.invert,
    **dict.fromkeys(["same", "variable"], lambda value: value),
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "where": lambda condition, chosen, other: chosen if condition else other,
}


class HostPart:
    """Turns scalar arguments and constants into kernel parameters, as Python would.

    Floats are float64. An int64 node holds a Python int, which need fit only when a kernel takes it.
    """

    def __init__(
        self, nodes: list[Node], parameters: list[int], checks: Sequence[Callable[[dict[str, Any]], None]]
    ) -> None:
        needed = ancestors(nodes, parameters)
        sources = {position: nodes[position] for position in needed if not nodes[position].operands}
        self._scalars = [
            (at, node.primitive.name, int if node.dtype == INT64 else node.dtype.type)
            for at, node in sources.items()
            if node.op == "scalar"
        ]
        self._constants = {at: node.primitive.value for at, node in sources.items() if node.op != "scalar"}
        self._steps = [(at, _step(nodes, at), nodes[at].operands) for at in needed if at not in sources]
        self._parameters = [(at, nodes[at].dtype == INT64) for at in parameters]
        self._nodes, self._checks = nodes, tuple(checks)

    @classmethod
    def requiring(
        cls, nodes: list[Node], conditions: Sequence[tuple[int, str]]
    ) -> list[Callable[[Any], None]]:
        """Checks of a call's numbers, from bools that must be true and the messages for them."""
        values = cls(nodes, [position for position, _ in conditions], ())

        def check(arguments: dict[str, Any]) -> None:
            for is_true, (_, message) in zip(values(arguments), conditions, strict=True):
                if not is_true:
                    raise ArgumentError(message)

        return [check] if conditions else []

    def __call__(self, arguments: Any) -> tuple[Any, ...]:
        for check in self._checks:
            check(arguments)
        values = self._constants | {at: kind(arguments[name]) for at, name, kind in self._scalars}
        parameters = []
        try:
            with np.errstate(all="ignore"):
                for at, step, operands in self._steps:
                    values[at] = step(*[values[operand] for operand in operands])
            for at, is_integer in self._parameters:
                parameters.append(_as_int64(values[at]) if is_integer else values[at])
        except ArithmeticError as error:
            raise self._refusal(at, error) from None
        return tuple(parameters)

    def _refusal(self, position: int, error: ArithmeticError) -> ArgumentError:
        sources = [self._nodes[at] for at in ancestors(self._nodes, [position], lambda node: True)]
        names = ", ".join(node.primitive.name for node in sources if node.op == "scalar") or "its constants"
        if isinstance(error, ZeroDivisionError):
            return ArgumentError(f"the row function divides an int by zero; change {names}")
        return ArgumentError(f"an int that the row function takes from {names} {error}; use floats")


def _as_int64(value: Any) -> np.int64:
    if isinstance(value, float):
        raise ArithmeticError("has a negative exponent, and so is a fraction")
    if not -(2**63) <= value < 2**63:
        raise OverflowError("does not fit in int64")
    return np.int64(value)


def _as_float64(value: Any) -> np.float64:
    try:
        return np.float64(value)
    except OverflowError:
        raise OverflowError("does not fit in float64") from None


def _bounded(value: Any) -> Any:
    if isinstance(value, int) and value.bit_length() > MOST_INTEGER_BITS:
        raise OverflowError(_TOO_LONG)
    return value


def _step(nodes: list[Node], position: int) -> Callable[..., Any]:
    node, operation = nodes[position], nodes[position].primitive.reference
    if nodes[node.operands[-1]].dtype != INT64:
        return (lambda *operands: int(operation(*operands))) if node.dtype == INT64 else operation
    if (exact := _ON_PYTHON_INTS.get(node.op)) is not None:
        finish: Any = np.bool_ if node.dtype == BOOL else _bounded
        return lambda *operands: finish(exact(*operands))
    carry: Any = np.bool_ if node.dtype == BOOL else _as_float64 if node.dtype in FLOAT_DTYPES else _as_int64
    result: Any = int if node.dtype == INT64 else lambda value: value
    return lambda *operands: result(operation(*map(carry, operands)))
