"""`math`, `cmath`, builtins and libdevice as the GPU has them: inf and NaN in place of exceptions."""

import builtins
import cmath
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from credit_numba.sim.language.loops import Range
from credit_numba.sim.language.scalars import INT32, INT64, INTEGER_TYPES, UINT32, UINT64, cast_to, typed

Function = Callable[..., Any]


def _real(value: Any) -> Any:
    return value if isinstance(value, np.floating) else np.float64(value)


def _on_reals(ufunc: Function) -> Function:
    return lambda *values: ufunc(*map(_real, values))


def _total(function: Function, at_pole: float = math.nan) -> Function:
    """Wraps a `math` function that NumPy lacks, so that it returns inf or NaN in place of raising."""

    def apply(value: Any) -> Any:
        try:
            result = function(value)
        except OverflowError:
            result = math.copysign(math.inf, value)
        except ValueError:
            result = math.copysign(math.inf, value) if value == 0 and at_pole != at_pole else at_pole
        return type(_real(value))(result)

    return apply


def _frexp(value: Any) -> tuple[Any, int]:
    fraction, exponent = np.frexp(_real(value))
    return fraction, int(exponent)


def fma(a: Any, b: Any, c: Any) -> Any:
    kind = np.result_type(*map(_real, (a, b, c))).type
    rounded_twice = np.float64(a) * np.float64(b) + np.float64(c)
    if kind is not np.float64 or not np.isfinite(rounded_twice):
        return kind(rounded_twice)
    return kind(Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c)))


def power(base: Any, exponent: Any) -> Any:
    """NumPy takes a square root for 0.5, which differs at -0 and at -inf."""
    return abs(base) if exponent == 0.5 and base in (0, -math.inf) else np.power(base, exponent)


def _pow(base: Any, exponent: Any) -> Any:
    """For an int32 exponent, libdevice squares repeatedly and rounds each step."""
    base = _real(base)
    if not isinstance(exponent, np.int32):
        return power(base, int(exponent) if isinstance(exponent, np.integer) else exponent)
    result = type(base)(1)
    for bit in reversed(f"{abs(int(exponent)):b}"):
        if bit == "1":
            result *= base
        base *= base
    return 1 / result if exponent < 0 else result


_SAME_NAME = (
    "cbrt ceil copysign cos cosh degrees exp exp2 expm1 fabs floor fmod hypot isfinite isinf isnan log log10 "
    "log1p log2 modf nextafter radians sin sinh sqrt tan tanh trunc"
)
MATH: dict[str, Function] = {
    **{name: _on_reals(getattr(np, name)) for name in _SAME_NAME.split()},
    **{f"a{name}": _on_reals(getattr(np, f"arc{name}")) for name in ("sin", "cos", "tan", "tan2")},
    **{f"a{name}": _on_reals(getattr(np, f"arc{name}")) for name in ("sinh", "cosh", "tanh")},
    "pow": _pow,
    "ldexp": lambda value, exponent: np.ldexp(_real(value), int(exponent)),
    "frexp": _frexp,
    "erf": _total(math.erf),
    "erfc": _total(math.erfc),
    "gamma": _total(math.gamma),
    "lgamma": _total(math.lgamma, at_pole=math.inf),
    "remainder": lambda a, b: type(_real(a))(math.remainder(a, b) if b and math.isfinite(a) else math.nan),
}


def _total_on_complexes(function: Function, fallback: Function) -> Function:
    """For kernels that run as source. Numba gives inf or NaN where `cmath` raises."""

    def apply(*values: Any) -> Any:
        try:
            return function(*values)
        except (ValueError, OverflowError):
            return fallback(*map(np.complex128, values))

    return apply


_CIRCULAR = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_CMATH_IN_NUMPY: dict[str, Function] = {
    **{name: getattr(np, name) for name in ("exp", "log10", *_CIRCULAR)},
    **{f"a{name}": getattr(np, f"arc{name}") for name in _CIRCULAR},
    "log": lambda value, base=None: np.log(value) if base is None else np.log(value) / np.log(base),
    "polar": lambda value: (np.abs(value), np.angle(value)),
    "rect": lambda radius, angle: radius * np.exp(1j * angle),
}
CMATH = {name: _total_on_complexes(getattr(cmath, name), each) for name, each in _CMATH_IN_NUMPY.items()}


def _extreme(choose: Function) -> Function:
    def apply(*values: Any) -> Any:
        best, *rest = values if len(values) > 1 else values[0]
        for value in rest:
            # Numba's drop NaN, and give a float if either operand is one.
            chosen = value if best != best else choose(best, value)
            if type(best) is not type(value) and not isinstance(chosen, float | np.floating):
                has_float = isinstance(best, float | np.floating) or isinstance(value, float | np.floating)
                chosen = np.float64(chosen) if has_float else chosen
            best = chosen
        return best

    return apply


def _conversion(name: str, convert: Function, instances: tuple[type, ...]) -> type:
    """A stand-in for `int` or `float` that `isinstance` still takes."""

    class Conversion(type):
        def __call__(cls, value: Any = 0) -> Any:
            return convert(value)

        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, instances)

    return Conversion(name, (), {"dtype": np.dtype(f"{name}64")})


BUILTINS = vars(builtins) | {
    "range": Range,
    "max": _extreme(max),
    "min": _extreme(min),
    "int": _conversion("int", lambda x: x if type(x) is int else int(INT64(x)), (int, np.integer)),
    "float": _conversion("float", _real, (float, np.floating)),
}


def _unsigned(value: Any) -> tuple[int, int]:
    """An integer's bits, and how many there are."""
    width = 8 * typed(value).itemsize
    return int(value) & ((1 << width) - 1), width


def popc(value: Any) -> Any:
    return cast_to(typed(value).dtype)(_unsigned(value)[0].bit_count())


def clz(value: Any) -> Any:
    bits, width = _unsigned(value)
    return cast_to(typed(value).dtype)(width - bits.bit_length())


def ffs(value: Any) -> Any:
    bits, _ = _unsigned(value)
    return UINT32((bits & -bits).bit_length())


def brev(value: Any) -> Any:
    kind = UINT64 if typed(value).itemsize == 8 else UINT32
    bits, width = _unsigned(kind(value))
    return kind(int(f"{bits:0{width}b}"[::-1], 2))


def _in_precision(kind: type, function: Function) -> Function:
    return lambda *values: function(*map(kind, values))


def _reinterpret(source: Any, target: str) -> Function:
    return lambda value: cast_to(np.dtype(target))(source(value).view(target))


def _libdevice() -> dict[str, Function]:
    real = {name: MATH[name] for name in MATH.keys() - {"gamma", "ldexp", "isfinite", "isinf", "isnan"}}
    real |= {
        "tgamma": MATH["gamma"],
        "fma": fma,
        "fmax": np.fmax,
        "fmin": np.fmin,
        "rint": np.rint,
        "nearbyint": np.rint,
        "round": lambda x: np.trunc(x) + np.copysign(type(x)(abs(x - np.trunc(x)) >= 0.5), x),
        "rsqrt": lambda x: 1 / np.sqrt(x),
        "rcbrt": lambda x: 1 / np.cbrt(x),
        "exp10": lambda x: 10**x,
        "fdim": lambda a, b: np.maximum(a - b, 0),
        "sinpi": lambda x: type(x)(np.sin(np.pi * np.float64(x))),
        "cospi": lambda x: type(x)(np.cos(np.pi * np.float64(x))),
        "sincos": lambda x: (np.sin(x), np.cos(x)),
        "normcdf": _total(lambda x: math.erfc(-float(x) / math.sqrt(2)) / 2),
    }
    table = {name: _in_precision(np.float64, function) for name, function in real.items()}
    table |= {f"{name}f": _in_precision(np.float32, function) for name, function in real.items()}
    for name in ("cos", "exp10", "exp", "log10", "log2", "log", "pow", "sincos", "sin", "tan"):
        table[f"fast_{name}f"] = table[f"{name}f"]
    nearest = {"add": np.add, "mul": np.multiply, "div": np.divide, "rcp": np.reciprocal, "sqrt": np.sqrt}
    for name, function in nearest.items():
        table[f"f{name}_rn"] = _in_precision(np.float32, function)
        table[f"d{name}_rn"] = _in_precision(np.float64, function)
    for name, bitwise in {"popc": popc, "clz": clz, "ffs": ffs, "brev": brev}.items():
        table[name], table[f"{name}ll"] = _in_precision(INT32, bitwise), _in_precision(INT64, bitwise)
    return table | {
        "fsub_rn": _in_precision(np.float32, np.subtract),
        "frsqrt_rn": table["rsqrtf"],
        "fmaf_rn": table["fmaf"],
        "fma_rn": table["fma"],
        "fast_fdividef": table["fdiv_rn"],
        "saturatef": lambda x: np.fmin(np.fmax(np.float32(x), 0), 1),
        "abs": lambda x: INT32(abs(int(x))),
        "max": _in_precision(INT32, max),
        "min": _in_precision(INT32, min),
        "mulhi": lambda a, b: INT32(int(INT32(a)) * int(INT32(b)) >> 32),
        "umulhi": lambda a, b: INT32(int(UINT32(a)) * int(UINT32(b)) >> 32),
        "float_as_int": _reinterpret(np.float32, "i4"),
        "int_as_float": _reinterpret(INT32, "f4"),
        "double_as_longlong": _reinterpret(np.float64, "i8"),
        "longlong_as_double": _reinterpret(INT64, "f8"),
    }


LIBDEVICE = _libdevice()
NUMPY_INTEGERS = {dtype.type: cast for dtype, cast in INTEGER_TYPES.items()}
