"""Each elementwise operation's derivative, with PyTorch's choices at kinks and ties."""

import enum
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from credit_numba.rowwise.frontend.tracer import call

# It takes the result's gradient `g`, the result `y`, and the operands. None stands for a slope of 0.
Rule = Callable[..., Any] | None


class Slope(enum.Enum):
    """What differentiation needs to know of a node, or has noted on it."""

    NONE = "it is a constant"
    NONE_TO_FIRST_ORDER = "the result is stationary in it, so only higher derivatives need it"
    FLAT_AT_ZERO = "the square root in a norm"
    BOUND = "a clip, which at its bound follows the first operand"
    MASKED = (
        "a product whose first factor may be -inf where no gradient flows, and then adds none to the second"
    )
    INDEXED = "a `where` that gives an element if its index is inside the row, and NaN or 0 otherwise"
    FUSIBLE = "a sum, as of gradients, that may be fused with a product"


def _times(slope: Callable[..., Any]) -> tuple[Rule]:
    return (lambda g, y, x: g * slope(y, x),)


def _over(inverse_slope: Callable[..., Any]) -> tuple[Rule]:
    return (lambda g, y, x: g / inverse_slope(y, x),)


def _shared_at_ties(loses: Callable[..., Any]) -> tuple[Rule, Rule]:
    return (
        lambda g, y, a, b: np.where(loses(a, b), 0, np.where(a == b, g * 0.5, g)),
        lambda g, y, a, b: np.where(loses(b, a), 0, np.where(a == b, g * 0.5, g)),
    )


def _to_the_winner(first_wins: Callable[..., Any]) -> tuple[Rule, Rule]:
    return (
        lambda g, y, a, b: np.where(first_wins(a, b), g, 0),
        lambda g, y, a, b: np.where(first_wins(a, b), 0, g),
    )


def _same(g: Any, *others: Any) -> Any:
    return g


def _negated(g: Any, *others: Any) -> Any:
    return -g


def _erfcx_slope(y: Any, x: Any) -> Any:
    """Far out, the two terms of the plain form cancel, and the asymptotic series takes over."""
    is_far = x > (30 if x.dtype.itemsize == 8 else 6)
    step, series = 0.5 / np.where(is_far, x, 1) ** 2, 1
    for odd in (13, 11, 9, 7, 5, 3):
        series = 1 - odd * step * series
    return np.where(is_far, step * series * (-2 / math.sqrt(math.pi)), 2 * x * y - 2 / math.sqrt(math.pi))


def _over_squares(value: Any, a: Any, b: Any) -> Any:
    """It is 0 at the origin, as in PyTorch."""
    squares = a * a + b * b
    return np.where(squares == 0, 0, value / np.where(squares == 0, 1, squares))


DERIVATIVES: dict[Any, tuple[Rule, ...]] = {
    "same": (_same,),
    **dict.fromkeys(["floor", "ceil", "trunc", "rint", "logb"], (None,)),
    "negative": (_negated,),
    "add": (_same, _same),
    "subtract": (_same, _negated),
    "multiply": (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    ("multiply", Slope.MASKED): (
        lambda g, y, a, b: g * b,
        lambda g, y, a, b: g * np.where(a == -np.inf, 0, a),
    ),
    "divide": (lambda g, y, a, b: g / b if b.is_row else g * (1 / b), lambda g, y, a, b: -g * y / b),
    "fmod": (_same, lambda g, y, a, b: -g * np.rint((a - y) / b)),
    "power": (
        lambda g, y, a, b: np.where(b == 0, 0, g * (b * a ** (b - 1))),
        lambda g, y, a, b: np.where((a == 0) & (b >= 0), 0, g * (y * np.log(a))),
    ),
    "hypot": (lambda g, y, a, b: g * (a / y), lambda g, y, a, b: g * (b / y)),
    "arctan2": (
        lambda g, y, a, b: g * _over_squares(b, a, b),
        lambda g, y, a, b: -g * _over_squares(a, a, b),
    ),
    "copysign": (lambda g, y, a, b: g * (np.sign(a) * np.sign(y)), None),
    "where": (None, lambda g, y, c, a, b: np.where(c, g, 0), lambda g, y, c, a, b: np.where(c, 0, g)),
    "maximum": _shared_at_ties(lambda a, b: a < b),
    "minimum": _shared_at_ties(lambda a, b: a > b),
    "fmax": _to_the_winner(lambda a, b: (a >= b) | (b != b)),
    "fmin": _to_the_winner(lambda a, b: (a <= b) | (b != b)),
    ("maximum", Slope.BOUND): _to_the_winner(lambda a, b: a >= b),
    ("minimum", Slope.BOUND): _to_the_winner(lambda a, b: a <= b),
    "absolute": _times(lambda y, x: np.sign(x)),
    "sqrt": _over(lambda y, x: 2 * y),
    ("sqrt", Slope.FLAT_AT_ZERO): (lambda g, y, x: np.where(y == 0, 0, g / (2 * y)),),
    "cbrt": _over(lambda y, x: 3 * y * y),
    **dict.fromkeys(["exp", "quick_exp"], _times(lambda y, x: y)),
    **dict.fromkeys(["exp2", "quick_exp2"], (lambda g, y, x: g * math.log(2) * y,)),
    "expm1": _times(lambda y, x: np.exp(x)),
    **dict.fromkeys(["expit", "quick_expit"], _times(lambda y, x: y * (1 - y))),
    "log": _over(lambda y, x: x),
    **dict.fromkeys(["log2", "quick_log2"], _over(lambda y, x: x * math.log(2))),
    "log10": _over(lambda y, x: x * math.log(10)),
    "log1p": _over(lambda y, x: 1 + x),
    "erf": _times(lambda y, x: np.exp(-x * x) * (2 / math.sqrt(math.pi))),
    "erfc": _times(lambda y, x: np.exp(-x * x) * (-2 / math.sqrt(math.pi))),
    "erfcx": _times(_erfcx_slope),
    "erfinv": _times(lambda y, x: np.exp(y * y) * (math.sqrt(math.pi) / 2)),
    "erfcinv": _times(lambda y, x: np.exp(y * y) * (-math.sqrt(math.pi) / 2)),
    "ndtr": _times(lambda y, x: np.exp(x * x * -0.5) / math.sqrt(2 * math.pi)),
    "ndtri": _times(lambda y, x: np.exp(y * y * 0.5) * math.sqrt(2 * math.pi)),
    "gammaln": _times(lambda y, x: call("psi", x)),
    "gamma": _times(lambda y, x: y * call("psi", x)),
    "ldexp": (lambda g, y, a, b: np.ldexp(g, b.astype(np.int64)), None),
    "sin": _times(lambda y, x: np.cos(x)),
    "cos": _times(lambda y, x: -np.sin(x)),
    "tan": _times(lambda y, x: 1 + y * y),
    "sinh": _times(lambda y, x: np.cosh(x)),
    "cosh": _times(lambda y, x: np.sinh(x)),
    "tanh": _times(lambda y, x: 1 - y * y),
    "arcsin": _over(lambda y, x: np.sqrt((1 - x) * (1 + x))),
    "arccos": _over(lambda y, x: -np.sqrt((1 - x) * (1 + x))),
    "arctan": _over(lambda y, x: 1 + x * x),
    "arcsinh": _over(lambda y, x: np.hypot(x, 1)),
    "arccosh": _over(lambda y, x: np.sqrt((x - 1) * (x + 1))),
    "arctanh": _over(lambda y, x: (1 - x) * (1 + x)),
}
