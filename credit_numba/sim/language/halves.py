"""The functions of `cuda.fp16` and `cuda.bf16`. Each computes in float64, and rounds once."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from credit_numba.sim.language.mathematics import LIBDEVICE
from credit_numba.sim.language.scalars import cast_to

Function = Callable[..., Any]
BFLOAT16 = ml_dtypes.bfloat16
TO_INTEGER = {"rn": np.rint, "rz": np.trunc, "rd": np.floor, "ru": np.ceil}

_LIKE_LIBDEVICE = "ceil cos exp exp10 exp2 floor log log10 log2 rint rsqrt sin sqrt tanh trunc"
_ARITHMETIC: dict[str, Function] = {
    **{f"h{name}": LIBDEVICE[name] for name in _LIKE_LIBDEVICE.split()},
    **{"hadd": np.add, "hsub": np.subtract, "hmul": np.multiply, "hdiv": np.divide, "hrcp": np.reciprocal},
    **{"hneg": np.negative, "habs": np.abs, "hmax": np.fmax, "hmin": np.fmin},
    "hfma": lambda a, b, c: a * b + c,
}
_COMPARISONS = {f"h{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


def to_bfloat16(value: Any, rounding: str = "rn") -> Any:
    exact = value.item() if isinstance(value, np.generic) else value
    nearest = BFLOAT16(float(exact))
    if float(nearest) == exact or exact != exact:
        return nearest
    # Python compares an int with a float exactly.
    other = np.nextafter(nearest, BFLOAT16(np.inf if float(nearest) < exact else -np.inf))
    below, above = sorted((nearest, other))
    if rounding == "rn":
        # ml_dtypes rounds through float32, which may make a tie of what was none.
        middle = (float(below) + float(above)) / 2
        return nearest if exact == middle or np.isinf(middle) else below if exact < middle else above
    return below if rounding == "rd" or (rounding == "rz" and exact > 0) else above


def _rounded(round_to: Function, function: Function) -> Function:
    return lambda *values: round_to(function(*map(np.float64, values)))


def _saturated(function: Function) -> Function:
    return lambda *values: np.fmin(np.fmax(function(*values), 0), 1)


def _with_nan(compare: Function, answer: bool) -> Function:
    return lambda a, b: answer if a != a or b != b else bool(compare(a, b))


def _to_integer(name: str, rounding: str) -> Function:
    return lambda value: cast_to(np.dtype(name))(TO_INTEGER[rounding](float(value)))


def _bfloat16_functions() -> dict[str, Function]:
    real = _ARITHMETIC | {"hmax_nan": np.maximum, "hmin_nan": np.minimum, "htanh_approx": np.tanh}
    real |= {f"{name}_rn": real[name] for name in ("hadd", "hsub", "hmul")}
    real |= {f"{name}_sat": _saturated(real[name]) for name in ("hadd", "hsub", "hmul", "hfma")}
    real["hfma_relu"] = lambda a, b, c: np.maximum(a * b + c, 0)
    table = {name: _rounded(to_bfloat16, function) for name, function in real.items()}
    for name, compare in _COMPARISONS.items():
        table[name], table[f"{name}u"] = _with_nan(compare, False), _with_nan(compare, True)
    for rounding in TO_INTEGER:
        for name in ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"):
            table[f"bfloat16_to_{name}_{rounding}"] = _to_integer(name, rounding)
            table[f"{name}_to_bfloat16_{rounding}"] = functools.partial(to_bfloat16, rounding=rounding)
        table[f"float32_to_bfloat16_{rounding}"] = functools.partial(to_bfloat16, rounding=rounding)
    return table | {
        "hisnan": np.isnan,
        "hisinf": lambda value: int(np.sign(value)) if np.isinf(value) else 0,
        "float32_to_bfloat16": to_bfloat16,
        "float64_to_bfloat16": to_bfloat16,
        "bfloat16_to_float32": np.float32,
        "bfloat16_as_int16": lambda value: np.array(value, BFLOAT16).view(np.int16)[()],
        "bfloat16_as_uint16": lambda value: np.array(value, BFLOAT16).view(np.uint16)[()],
        "int16_as_bfloat16": lambda value: np.array(value, np.int16).view(BFLOAT16)[()],
        "uint16_as_bfloat16": lambda value: np.array(value, np.uint16).view(BFLOAT16)[()],
    }


FP16 = {name: _rounded(np.float16, function) for name, function in _ARITHMETIC.items()} | _COMPARISONS
BF16 = _bfloat16_functions()
