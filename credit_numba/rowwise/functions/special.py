"""`scipy.special`, on tracers.

A branch that is not taken gets a harmless argument, since its infinite slope times 0 would be a NaN gradient.
"""

import functools
import math
from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import FLOAT64
from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.promotion import converted, float_dtype, promoted
from credit_numba.rowwise.frontend.tracer import FUNCTIONS, implements, lift_all
from credit_numba.rowwise.functions.elementwise import in_floats, stop_gradient
from credit_numba.rowwise.functions.lines import as_floats, floats, graph_of

_IN_LIBDEVICE = ("erfc", "erfcx", "erfinv", "erfcinv", "gammaln", "gamma", "ndtr", "ndtri")
# B(2k) / 2k, for the asymptotic series of digamma.
_BERNOULLI = (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12)

FUNCTIONS.update({name: functools.partial(in_floats, name) for name in _IN_LIBDEVICE})


def _shift(a: Any, axis: Any) -> Any:
    """What to subtract so that no exponential overflows."""
    initial: Any = -math.inf if a.is_masked or not a.size else None
    top: Any = np.max(a, axis, keepdims=True, initial=initial)
    return np.where(np.isfinite(top), stop_gradient(top).shaped(top.shape), 0)


@implements("scipy.special.logsumexp", masked=True)
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    refusals.require_constant("return_sign", return_sign)
    a = as_floats(graph := graph_of(a, b), a)
    if b is None:
        terms = np.exp(a - (shift := _shift(a, axis)))
    else:
        b = as_floats(graph, b)
        gap = a - (shift := _shift(np.where(b == 0, -math.inf, a), axis))
        terms = b * np.exp(np.where((b == 0) & ~(gap < 80), -math.inf, gap))
    total = np.sum(terms, axis, keepdims=keepdims)
    result = np.log(abs(total) if return_sign else total) + np.reshape(shift, np.shape(total))
    return (result, np.sign(total)) if return_sign else result


@implements("scipy.special.softmax", masked=True)
def _softmax(x: Any, axis: Any = None) -> Any:
    x = as_floats(x.graph, x)
    weights = np.exp(x - np.max(x, axis, keepdims=True))
    return weights / np.sum(weights, axis, keepdims=True)


@implements("scipy.special.log_softmax", masked=True)
def _log_softmax(x: Any, axis: Any = None) -> Any:
    x = as_floats(x.graph, x)
    shifted = x - _shift(x, axis)
    return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))


@implements("xlogy")
def _xlogy(x: Any, y: Any) -> Any:
    x, y = floats(x, y)
    return x * np.log(np.where((x == 0) & ((y <= 0) | (y == math.inf)), 1, y)) + 0.0


@implements("xlog1py")
def _xlog1py(x: Any, y: Any) -> Any:
    x, y = floats(x, y)
    return x * np.log1p(np.where((x == 0) & ((y <= -1) | (y == math.inf)), 0, y)) + 0.0


@implements("entr")
def _entr(x: Any) -> Any:
    x = promoted(x)
    return np.where(x < 0, -math.inf, 0.0 - x * np.log(np.where(x <= 0, 1, x)))


@implements("rel_entr")
def _rel_entr(x: Any, y: Any) -> Any:
    x, y = floats(x, y)
    is_inside = (x > 0) & (y > 0) | np.isnan(x) | np.isnan(y)
    p, q = np.where(is_inside, x, 1), np.where(is_inside, y, 1)
    ratio = p / q
    is_near, is_in_range = (ratio > 0.5) & (ratio < 2), (ratio > 1e-30) & (ratio < 1e30)
    near = np.where(is_near, q, p)
    far = np.log(p / np.where(is_in_range, q, 1)) - np.log(np.where(is_in_range, 1, q))
    inside = p * np.where(is_near, np.log1p((p - near) / near), far)
    return np.where(is_inside | (x == 0) & (y >= 0), inside, math.inf)


@implements("kl_div")
def _kl_div(x: Any, y: Any) -> Any:
    x, y = floats(x, y)
    return np.where((x < 0) & (y == y) | (y <= 0) & (x > y), math.inf, _rel_entr(x, y) - x + y)


@implements("logit")
def _logit(x: Any) -> Any:
    x = promoted(x)
    is_central = abs(x - 0.5) < 0.25
    return np.where(is_central, 2 * np.arctanh(np.where(is_central, 2 * x - 1, 0)), np.log(x / (1 - x)))


@implements("log_expit")
def _log_expit(x: Any) -> Any:
    return -np.logaddexp(0, -promoted(x))


@implements("scipy.special.softplus")
def _softplus(x: Any) -> Any:
    return np.logaddexp(0, x)


@implements("log_ndtr")
def _log_ndtr(x: Any) -> Any:
    x = promoted(x)
    left, right = np.where(x < -1, x, -1), np.where(x < -1, -1, x)
    tail = np.log(in_floats("erfcx", left * -math.sqrt(0.5)) * 0.5) - left * 0.5 * left
    return np.where(x < -1, tail, np.log1p(-in_floats("ndtr", -right)))


@implements("psi")
def _digamma(x: Any) -> Any:
    """Reflected to the right of 0, and then stepped up to where the asymptotic series converges."""
    x = promoted(x)
    (steps, terms), is_negative = (10, 7) if x.dtype == FLOAT64 else (6, 3), x < 0
    z = np.where(is_negative, 1 - x, x)
    inverse, series = 1 / (z + steps), 0
    for coefficient in reversed(_BERNOULLI[:terms]):
        series = (series + coefficient) * (inverse * inverse)
    result = (
        np.log(z + steps) - 0.5 * inverse - series - sum(1 / (z + k) for k in range(steps - 1, 0, -1)) - 1 / z
    )
    fraction = np.where(is_negative, x - np.rint(x), 0.25)
    reflected = np.where(fraction == 0, math.nan, result - math.pi / np.tan(math.pi * fraction))
    return np.where(is_negative, reflected, result)


@implements("betaln")
def _betaln(a: Any, b: Any) -> Any:
    """In float64, since the three terms nearly cancel."""
    dtype, (a, b) = float_dtype(operands := lift_all(a, b)), [converted(each, FLOAT64) for each in operands]
    return converted(in_floats("gammaln", a) + in_floats("gammaln", b) - in_floats("gammaln", a + b), dtype)


def _power_transform(logarithm: Any, exponent: Any) -> Any:
    """At an exponent of 0, the second term of the series gives the slope in the exponent."""
    is_zero = exponent == 0
    finite = np.where(np.isfinite(logarithm), logarithm, 0)
    general = np.expm1(exponent * logarithm) / np.where(is_zero, 1, exponent)
    return np.where(is_zero, logarithm + exponent * finite * finite * 0.5, general)


@implements("boxcox")
def _boxcox(x: Any, lmbda: Any) -> Any:
    x, exponent = floats(x, lmbda)
    return _power_transform(np.log(x), exponent)


@implements("boxcox1p")
def _boxcox1p(x: Any, lmbda: Any) -> Any:
    x, exponent = floats(x, lmbda)
    return _power_transform(np.log1p(x), exponent)


@implements("huber")
def _huber(delta: Any, r: Any) -> Any:
    delta, r = floats(delta, r)
    return np.where(
        delta < 0, math.inf, np.where(abs(r) <= delta, 0.5 * r * r, delta * (abs(r) - 0.5 * delta))
    )
