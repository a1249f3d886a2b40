"""The ufuncs for which Numba has plainer formulas than NumPy, and so other infinities, NaNs and zeros."""

import cmath
from collections.abc import Callable
from typing import Any

import numpy as np

# On complex numbers, Numba lowers each of these as it does `cmath`'s function.
AS_IN_CMATH: dict[np.ufunc, Any] = {
    **{np.sin: cmath.sin, np.cos: cmath.cos, np.tan: cmath.tan, np.arcsin: cmath.asin},
    **{np.arccos: cmath.acos, np.arctan: cmath.atan, np.arcsinh: cmath.asinh, np.arctanh: cmath.atanh},
}


def _complex(real: Any, imaginary: Any) -> Any:
    """`real + 1j * imaginary` would turn an infinite part into a NaN in the other."""
    result = np.empty(np.shape(real), np.result_type(real, np.complex64))
    result.real, result.imag = real, imaginary
    return result


def _sinh(z: Any) -> Any:
    return _complex(np.cos(z.imag) * np.sinh(z.real), np.sin(z.imag) * np.cosh(z.real))


def _cosh(z: Any) -> Any:
    return _complex(np.cos(z.imag) * np.cosh(z.real), np.sin(z.imag) * np.sinh(z.real))


def _tanh(z: Any) -> Any:
    s, c = _sinh(z), _cosh(z)
    scale = 1 / (c.real * c.real + c.imag * c.imag)
    return _complex((s.real * c.real + s.imag * c.imag) * scale, (s.imag * c.real - s.real * c.imag) * scale)


def _arccosh(z: Any) -> Any:
    a, b = np.sqrt(z + 1), np.sqrt(z - 1)
    return np.log(z + _complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real))


def _divide(a: Any, b: Any) -> Any:
    return np.where(b == 0, _complex(a.real / b.real, a.imag / b.imag), a / b)


# By the ufunc and the kind of its loop's dtype. Of two equal zeros, an extreme is the first.
FORMULAS: dict[tuple[np.ufunc, str], Callable[..., Any]] = {
    (np.sinh, "c"): _sinh,
    (np.cosh, "c"): _cosh,
    (np.tanh, "c"): _tanh,
    (np.arccosh, "c"): _arccosh,
    (np.divide, "c"): _divide,
    (np.maximum, "f"): lambda a, b: np.where(a == b, a, np.maximum(a, b)),
    (np.minimum, "f"): lambda a, b: np.where(a == b, a, np.minimum(a, b)),
    (np.fmax, "f"): lambda a, b: np.where(a == b, a, np.fmax(a, b)),
    (np.fmin, "f"): lambda a, b: np.where(a == b, a, np.fmin(a, b)),
}


def in_loop(function: np.ufunc, loop: str | None, formula: Any = None) -> Callable[..., Any]:
    """Computes in the types of `loop`, which is Numba's choice and not always NumPy's."""
    if loop is None:
        return function
    dtype = np.dtype(loop[0])
    if (formula := formula or FORMULAS.get((function, dtype.kind))) is None:
        return lambda *inputs: function(*inputs, signature=loop, casting="unsafe")
    return lambda *inputs: formula(*[np.asarray(each).astype(dtype) for each in inputs])[()]
