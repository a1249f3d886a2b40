"""Operators and numeric builtins, for the types that Numba chose."""

import cmath
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba.cuda import types

from credit_numba.gpu.inference import TypedFunction, common_type
from credit_numba.sim.language import mathematics
from credit_numba.sim.translation import numbers
from credit_numba.sim.translation.values import NUMBERS, from_source, limits
from credit_numba.sim.translation.writer import Operand, Writer

COMPARISONS = {
    **{operator.eq: "==", operator.ne: "!=", operator.lt: "<"},
    **{operator.le: "<=", operator.gt: ">", operator.ge: ">="},
}
RING = {operator.add: "+", operator.sub: "-", operator.mul: "*"}
BITWISE = {operator.and_: "&", operator.or_: "|", operator.xor: "^"}
DIVISIONS = (operator.truediv, operator.floordiv, operator.mod)
ON_COMPLEXES = (
    *(operator.truediv, cmath.exp, cmath.log, cmath.sqrt, cmath.sin, cmath.cos, cmath.tan),
    *(cmath.asin, cmath.acos, cmath.atan, cmath.asinh, cmath.atanh),
)
IN_PLACE = {
    getattr(operator, f"i{name.rstrip('_')}"): getattr(operator, name)
    for name in "add sub mul truediv floordiv mod pow lshift rshift and_ or_ xor".split()  # noqa: SIM905
}


def is_lowered_to_python(function: Any, signature: Any) -> bool:
    """Whether Numba compiles Python of its own for this, which the simulator then translates too.

    A copy of it would drift: an integer power passes through float64 under Python 3.11, and not later.
    """
    function, given = IN_PLACE.get(function, function), signature.args
    if not given or not all(isinstance(kind, types.Number) for kind in given):
        return False
    if function in (pow, operator.pow):
        return not isinstance(given[1], types.Float)
    if function is round:
        return len(given) == 2
    return function in ON_COMPLEXES and isinstance(signature.return_type, types.Complex)


def _bounds(operand: Operand, cast: types.Integer) -> tuple[int, int]:
    """What it may hold after a cast to `cast`."""
    kind, (lowest, highest) = operand.type, limits(cast)
    if isinstance(kind, types.IntegerLiteral):
        low = high = kind.literal_value
    else:
        low, high = limits(kind) if isinstance(kind, types.Integer) else (lowest, highest)
    return (low, high) if lowest <= low and high <= highest else (lowest, highest)


class Operators:
    def __init__(self, writer: Writer, typed: TypedFunction) -> None:
        self._writer = writer
        self._typed = typed

    def _checks_divisor(self, function: Any, result: types.Type) -> bool:
        if function is operator.truediv and result == types.float32 and self._typed.is_fastmath:
            return False
        return function in DIVISIONS and self._typed.checks_division

    def apply(self, function: Any, operands: Sequence[Operand], signature: Any) -> str | None:
        """An expression of the signature's return type, or None if this is no arithmetic on numbers."""
        result = types.unliteral(signature.return_type)
        if len(operands) != len(signature.args):
            return None
        cast = list(map(self._writer.cast, operands, signature.args))
        if function in (min, max) and len(cast) == 1 and isinstance(cast[0].type, types.BaseTuple):
            members = [Operand(f"{cast[0].text}[{place}]", kind) for place, kind in enumerate(cast[0].type)]
            return self._extreme(function, members, result)
        if not cast or not all(isinstance(each.type, NUMBERS) for each in cast):
            return None
        function = operator.pow if function is pow else IN_PLACE.get(function, function)
        if function in (min, max):
            if len(cast) == 2 and all(each.type in (types.float32, types.float64) for each in cast):
                both = [self._writer.cast(each, result).text for each in cast]
                return self._writer.call(numbers.larger if function is max else numbers.smaller, *both)
            return self._extreme(function, cast, result)
        if function is round:
            nearest = self._writer.call(np.rint, self._writer.cast(cast[0], types.float64).text)
            return self._writer.call(numbers.truncate, nearest, *numbers.INT64)
        if len(cast) == 1:
            return self._unary(function, cast[0], result)
        if len(cast) > 2:
            return None
        left, right = cast
        if function is divmod:
            parts = (self._binary(each, left, right, result[0]) for each in (operator.floordiv, operator.mod))
            return "({}, {})".format(*parts)
        if function in RING and isinstance(result, types.Integer):
            # The operands' own types may show that the result fits.
            first, second = map(_bounds, operands, (result, result))
            ends = [function(a, b) for a in first for b in second]
            is_exact = all(each == result for each in signature.args)
            if is_exact and result.minval <= min(ends) and max(ends) <= result.maxval:
                return f"({left.text} {RING[function]} {right.text})"
        return self._binary(function, left, right, result)

    def _unary(self, function: Any, operand: Operand, result: types.Type) -> str | None:
        writer, kind = self._writer, types.unliteral(operand.type)
        if function in (bool, int, float, operator.truth, operator.pos):
            return writer.cast(operand, result).text
        if function is operator.not_ or (function is operator.invert and isinstance(kind, types.Boolean)):
            return f"(not {operand.text})"
        if function not in (operator.neg, operator.invert, abs):
            return None
        if isinstance(kind, types.Boolean):
            operand, kind = writer.cast(operand, result), result
        text = writer.call(abs, operand.text)
        if function is not abs:
            text = f"({'-' if function is operator.neg else '~'}{operand.text})"
        if isinstance(kind, types.Integer):
            return writer.cast(Operand(writer.wrapped(text, kind), kind), result).text
        return writer.converted(from_source(result) if kind != result else None, text)

    def _binary(self, function: Any, left: Operand, right: Operand, result: types.Type) -> str | None:
        writer = self._writer
        if function in COMPARISONS:
            kinds = {types.unliteral(left.type), types.unliteral(right.type)}
            if len(kinds) > 1 and not all(isinstance(kind, types.Integer) for kind in kinds):
                left, right = writer.cast(left, types.float64), writer.cast(right, types.float64)
            return f"({left.text} {COMPARISONS[function]} {right.text})"
        if not isinstance(result, NUMBERS):
            return None
        a = writer.cast(left, result).text
        right = writer.cast(right, result)
        if self._checks_divisor(function, result):
            right = Operand(writer.call(numbers.nonzero, right.text), result)
        if function in BITWISE:
            return f"({a} {BITWISE[function]} {right.text})"
        if isinstance(result, types.Integer):
            return self._on_integers(function, a, right, result)
        b = right.text
        if function in RING:
            return f"({a} {RING[function]} {b})"
        if function is operator.truediv:
            by_zero = writer.call(np.divide, a, b)
            return f"({a} / {b} if {b} else {by_zero})" if result == types.float64 else f"({a} / {b})"
        if function is operator.pow:
            return writer.converted(from_source(result), writer.call(mathematics.power, a, b))
        if function not in DIVISIONS:
            return None
        part = f"{writer.call(numbers.real_divmod, a, b)}[{int(function is operator.mod)}]"
        return writer.converted(from_source(result), part)

    def _on_integers(self, function: Any, a: str, right: Operand, result: types.Integer) -> str | None:
        writer, b, width = self._writer, right.text, result.bitwidth
        known = right.type.literal_value if isinstance(right.type, types.IntegerLiteral) else -1
        if function in RING:
            return writer.wrapped(f"({a} {RING[function]} {b})", result)
        if function is operator.floordiv:
            return f"({a} // {b})" if known > 0 else writer.call(numbers.floor_divide, a, b, result.maxval)
        if function is operator.mod:
            return f"({a} % {b})" if known > 0 else f"({a} % {b} if {b} else 0)"
        # A count past the width is undefined, and the GPU's instructions clamp it.
        count = b if 0 <= known < width else f"({b} if 0 <= {b} < {width} else {width})"
        if function is operator.lshift:
            return writer.wrapped(f"({a} << {count})", result)
        return f"({a} >> {count})" if function is operator.rshift else None

    def _extreme(self, choose: Callable[..., Any], operands: Sequence[Operand], result: Any) -> str | None:
        """Like Python's, Numba's keeps the earlier of two that do not compare."""
        if not all(isinstance(each.type, NUMBERS) for each in operands):
            return None

        def pair(left: Operand, right: Operand) -> Operand:
            kind = types.unliteral(common_type(left.type, right.type))
            both = (self._writer.cast(each, kind).text for each in (left, right))
            return Operand(self._writer.call(choose, *both), kind)

        return self._writer.cast(functools.reduce(pair, operands), result).text
