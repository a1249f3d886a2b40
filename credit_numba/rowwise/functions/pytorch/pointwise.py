"""PyTorch's elementwise functions and casts."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import BFLOAT16
from credit_numba.rowwise.frontend import refusals, samples
from credit_numba.rowwise.frontend.promotion import is_float
from credit_numba.rowwise.frontend.tracer import FUNCTIONS, Tracer
from credit_numba.rowwise.functions.elementwise import stop_gradient
from credit_numba.rowwise.functions.lines import check_choice, numpy_dtype
from credit_numba.rowwise.functions.pytorch import dtypes
from credit_numba.rowwise.functions.pytorch.table import Kind, evaluate, spell_all, spells, straight_through
from credit_numba.rowwise.functions.views import Alias


def special(name: str, *operands: Any) -> Any:
    """A ufunc of `scipy.special`, which need not be installed. `np.arctan2` stands for it on samples."""
    return FUNCTIONS["as_numpy"](name, np.exp if len(operands) == 1 else np.arctan2, operands, {})


def _unary(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda input: function(input)


def _binary(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda input, other: function(input, other)


def _from_numpy(kind: Kind, form: Callable[..., Any], names: str) -> None:
    """Each word is NumPy's name, after any others that PyTorch has for it."""
    for word in names.split():
        spells(word.replace("=", " "), kind)(form(getattr(np, word.rpartition("=")[2])))


_from_numpy(
    Kind.FLOATS,
    _unary,
    """exp exp2 expm1 log log2 log10 log1p sqrt reciprocal sin cos tan sinh cosh tanh sinc deg2rad rad2deg
    asin=arcsin acos=arccos atan=arctan asinh=arcsinh acosh=arccosh atanh=arctanh""",
)
_from_numpy(Kind.FLOATS, _binary, "atan2=arctan2 hypot copysign logaddexp logaddexp2 true_divide")
_from_numpy(
    Kind.PROMOTING,
    _unary,
    """abs=absolute neg=negative square floor ceil fix=trunc signbit isnan isinf isfinite
    isposinf isneginf logical_not bitwise_not""",
)
_from_numpy(
    Kind.PROMOTING,
    _binary,
    """mul=multiply floor_divide remainder fmod maximum minimum fmax fmin eq=equal ne=not_equal lt=less
    le=less_equal gt=greater ge=greater_equal logical_and logical_or logical_xor bitwise_and bitwise_or
    bitwise_xor bitwise_left_shift bitwise_right_shift heaviside matmul dot inner outer vdot""",
)
for _names, _name in {
    **{name: name for name in ("erf", "erfc", "erfcx", "erfinv", "ndtr", "ndtri", "log_ndtr", "entr")},
    **{"sigmoid expit": "expit", "lgamma gammaln": "gammaln", "digamma psi": "psi"},
}.items():
    spells(_names, Kind.FLOATS)(_unary(functools.partial(special, _name)))


def clamp(input: Any, min: Any = None, max: Any = None) -> Any:
    if min is None and max is None:
        raise refusals.refusal("clamp has no bound; pass min or max")
    return np.clip(input, min, max)


def where(condition: Any, input: Any = None, other: Any = None) -> Any:
    if input is None and other is None:
        return np.nonzero(condition)
    dtype = dtypes.float_result([input, other])
    sides = dtypes.narrowed([input, other]) if dtype is None else dtypes.promoted([input, other], dtype)
    return dtypes.typed(np.where(_mask(condition), *sides), dtype)


def _mask(mask: Any) -> Any:
    if isinstance(mask, Tracer) and mask.dtype.kind != "b":
        raise refusals.refusal(f"the mask is {mask.dtype}; pass bools, as from mask.bool() or mask != 0")
    return mask


def as_element(value: Any, of: Tracer) -> Any:
    """What is filled into a tensor takes its dtype."""
    if is_float(of):
        return dtypes.promoted(value, numpy_dtype(of))
    return dtypes.cast(value, of.dtype) if isinstance(value, Tracer) else of.dtype.type(value)


@spells("masked_fill", Kind.OWN)
def _masked_fill(input: Any, mask: Any, value: Any) -> Any:
    return dtypes.typed(np.where(_mask(mask), as_element(value, input), input), dtypes.float_result([input]))


@spells("div divide", Kind.OWN)
def _divide(input: Any, other: Any, *, rounding_mode: Any = None) -> Any:
    check_choice("rounding_mode", rounding_mode, (None, "floor", "trunc"))
    dtype = dtypes.float_result([input, other], is_needed=rounding_mode is None)
    a, b = dtypes.narrowed([input, other]) if dtype is None else dtypes.promoted([input, other], dtype)
    if rounding_mode == "trunc":
        return dtypes.typed((a - np.fmod(a, b)) // b if dtype is None else np.trunc(a / b), dtype)
    return dtypes.typed(a // b if rounding_mode else a / b, dtype)


def _scaled(value: Any, factor: Any) -> Any:
    return value if type(factor) is int and factor == 1 else value * factor


def _lerp(input: Any, end: Any, weight: Any) -> Any:
    """From the nearer end, so that both ends are exact."""
    gap = end - input
    return np.where(abs(weight) < 0.5, input + weight * gap, end - gap * (1 - weight))


def _logit(input: Any, eps: Any = None) -> Any:
    return special("logit", input if eps is None else np.clip(input, eps, 1 - eps))


spell_all(
    Kind.PROMOTING,
    {
        "add": lambda input, other, *, alpha=1: input + _scaled(other, alpha),
        "sub subtract": lambda input, other, *, alpha=1: input - _scaled(other, alpha),
        "rsub": lambda input, other, *, alpha=1: other - _scaled(input, alpha),
        "pow": lambda input, exponent: input**exponent,
        "addcmul": lambda input, tensor1, tensor2, *, value=1: input + _scaled(tensor1, value) * tensor2,
        "clamp clip": clamp,
        "clamp_min": lambda input, min: clamp(input, min),
        "clamp_max": lambda input, max: clamp(input, None, max),
        "round": lambda input, *, decimals=0: np.round(input, decimals),
        "sign sgn": lambda input: np.sign(np.where(input != input, 0, input) if is_float(input) else input),
        "frac": lambda input: input - np.trunc(input),
        "equal": _binary(np.array_equal),
        "mm mv bmm": lambda input, mat2: input @ mat2,
        "isin": lambda elements, test_elements, *, invert=False: np.isin(
            elements, test_elements, invert=invert
        ),
    },
)


@spells("einsum", Kind.OWN)
def _einsum(equation: str, *given: Any) -> Any:
    operands = given[0] if type(given[0]) in (tuple, list) else given
    equation = equation.replace("...", "") if _has_no_batch(equation, operands) else equation
    if len(operands) == 1 and (view := np.einsum(equation, *operands)).ndim == operands[0].ndim:
        return view
    return evaluate(np.einsum, Kind.PROMOTING, [equation, *operands], {})


def _has_no_batch(equation: str, operands: Any) -> bool:
    """Whether each ellipsis stands for no axis, as the batch's does within a row."""
    terms = equation.partition("->")[0].replace(" ", "").replace("...", "").split(",")
    return [len(term) for term in terms] == [getattr(each, "ndim", None) for each in operands]


spell_all(
    Kind.FLOATS,
    {
        "rsqrt": lambda input: 1 / np.sqrt(input),
        "lerp": _lerp,
        "logit": _logit,
        "addcdiv": lambda input, tensor1, tensor2, *, value=1: input + _scaled(tensor1, value) / tensor2,
        "xlogy": _binary(functools.partial(special, "xlogy")),
        "xlog1py": _binary(functools.partial(special, "xlog1py")),
        "ldexp": lambda input, other: input * np.exp2(other),
        "isclose": lambda input, other, rtol=1e-5, atol=1e-8, equal_nan=False: np.isclose(
            input, other, rtol, atol, equal_nan
        ),
        "allclose": lambda input, other, rtol=1e-5, atol=1e-8, equal_nan=False: np.allclose(
            input, other, rtol, atol, equal_nan
        ),
    },
)
spells("nan_to_num", Kind.INDEXED)(
    lambda input, nan=0.0, posinf=None, neginf=None: np.nan_to_num(
        input, nan=0.0 if nan is None else nan, posinf=posinf, neginf=neginf
    )
)


@spells("to", Kind.OWN)
def _to(input: Any, *others: Any, dtype: Any = None, copy: bool = False) -> Any:
    """A device is ignored: the body runs where its arguments are."""
    for each in others:
        if dtypes.is_dtype(each):
            dtype = each
        elif hasattr(each, "dtype"):
            dtype = numpy_dtype(each) if isinstance(each, Tracer) else each.dtype
    return dtypes.cast(input, numpy_dtype(input) if dtype is None else dtype, copy)


@spells("item", Kind.OWN)
def _item(input: Any) -> Any:
    if input.is_masked or input.size != 1:
        raise refusals.refusal("`item` needs a tensor of one element; reduce this one first")
    return stop_gradient(input.shaped(())).renewed(samples.with_dtype(0, input.dtype))


@spells("detach", Kind.OWN)
def _detach(input: Any) -> Any:
    """It shares the values, so a write to either shows in both."""
    if input.is_masked or not is_float(input) or dtypes.is_number(input):
        return stop_gradient(input) if is_float(input) else input
    return Alias(
        input,
        input.shape,
        lambda: stop_gradient(input.flattened()),
        lambda values: straight_through(input.flattened(), stop_gradient(values)),
    )


_CASTS = {
    **{"float": np.float32, "double": np.float64, "half": np.float16, "bfloat16": BFLOAT16, "bool": np.bool_},
    **{"long": np.int64, "int": np.int32, "short": np.int16, "char": np.int8, "byte": np.uint8},
}
spell_all(Kind.OWN, {name: _unary(functools.partial(dtypes.cast, dtype=to)) for name, to in _CASTS.items()})
spell_all(
    Kind.OWN,
    {
        "where": where,
        "Tensor.where": lambda input, condition, other: where(condition, input, other),
        "type": lambda input, dtype: dtypes.cast(input, dtype),
        "type_as": lambda input, other: _to(input, other),
        "positive": lambda input: input,
        "clone": lambda input: input.renewed(),
        "is_floating_point": _unary(is_float),
    },
)
