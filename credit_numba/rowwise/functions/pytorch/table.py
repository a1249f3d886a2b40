"""The table of PyTorch's names, and what every call gets: its keywords, promotion and `torch.no_grad`."""

import difflib
import enum
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from credit_numba.rowwise.frontend import refusals, spelling
from credit_numba.rowwise.frontend.made import settled
from credit_numba.rowwise.frontend.outside.owners import RAW_LOSSES, TORCH_FUNCTIONS
from credit_numba.rowwise.frontend.promotion import is_float
from credit_numba.rowwise.frontend.purity import RANDOM, unwatched
from credit_numba.rowwise.frontend.tracer import Function, Tracer, lift, tracers_in
from credit_numba.rowwise.functions.elementwise import stop_gradient
from credit_numba.rowwise.functions.pytorch import dtypes
from credit_numba.rowwise.functions.shapes import fitted


class Kind(enum.Enum):
    FLOATS = "its operands become floats"
    PROMOTING = "integers become floats if they meet one"
    INDEXED = "its integer operands are indices or conditions, and stay as they are"
    OWN = "it gives views, or sets its results' dtypes itself"


class Entry(NamedTuple):
    function: Callable[..., Any]
    kind: Kind
    is_method: bool


TABLE: dict[str, Entry] = {}
_SYNONYMS = {"axis": "dim", "keepdims": "keepdim"}
_PLACEMENT = ("device", "layout", "memory_format", "non_blocking", "pin_memory", "_stacklevel")
_WITH_INPLACE = (
    "relu",
    "relu6",
    "leaky_relu",
    "elu",
    "selu",
    "celu",
    "silu",
    "mish",
    "hardtanh",
    "hardswish",
    "hardsigmoid",
    "threshold",
)
# Where these change nothing, PyTorch gives the tensor itself, which `no_grad` does not cut off.
_MAY_RETURN_INPUT = {
    *("to", "type", "type_as", "float", "double", "half", "bfloat16"),
    *("contiguous", "flatten", "positive", "dropout", "as_tensor", "asarray", "broadcast_tensors"),
}
_RESHAPING_IN_PLACE = ("squeeze_", "unsqueeze_", "transpose_", "t_", "swapaxes_", "swapdims_")
_ADVICE = {
    "rand_like randn_like randint_like bernoulli multinomial normal uniform exponential gumbel_softmax "
    "poisson rrelu alpha_dropout": RANDOM,
    "unique unique_consecutive mode": "its length would differ between rows. Use torch.sort, or "
    "torch.bincount with minlength",
    "nonzero argwhere": "its length would differ between rows. Use a mask, or torch.where(mask)[0]",
    "numpy tolist cpu cuda": "the values exist only while the kernel runs. Return them, and do this outside",
    "backward grad requires_grad register_hook retain_grad": "a body is differentiated as a whole. "
    "Call this on its result, or use credit.custom_grad",
    "batch_norm instance_norm": "it needs other rows, or a batch axis. Use F.layer_norm or F.group_norm",
    "conv1d conv2d avg_pool1d max_pool1d interpolate": "use x.unfold(-1, size, step) with a reduction, "
    "or np.convolve",
    " ".join(RAW_LOSSES): "its options differ from those of torch.nn.functional's; call that one",
    "scaled_dot_product_attention": "write it with torch.softmax and @",
    "scatter_reduce index_reduce": "of reductions by index, scatter_add and index_add work",
    "fft rfft ifft irfft stft": "there is no FFT. Call it outside, and pass the real and imaginary parts in",
}
_REASONS = {name: advice for names, advice in _ADVICE.items() for name in names.split()}


def spells(names: str, kind: Kind, is_method: bool = True) -> Callable[[Function], Function]:
    """Makes the decorated function what PyTorch's functions of these names do."""

    def register(function: Function) -> Function:
        TABLE.update(dict.fromkeys(names.split(), Entry(function, kind, is_method)))
        TORCH_FUNCTIONS.update(names.split())
        return function

    return register


def spell_all(kind: Kind, functions: dict[str, Callable[..., Any]], is_method: bool = True) -> None:
    for names, function in functions.items():
        spells(names, kind, is_method)(function)


def entry_of(name: str) -> Entry | None:
    """A name that ends in an underscore is the function without it, in place."""
    return TABLE.get(name.removesuffix("_"))


def unsupported(name: str) -> Exception:
    base = name.removesuffix("_").removeprefix("fft_")
    nearest = " or ".join(f"`{each}`" for each in difflib.get_close_matches(base, TABLE, 2, 0.7))
    otherwise = f"the nearest that can is {nearest}, and " * bool(nearest) + (
        "docs/torch-spelling.md lists what works. Write it with those, or call it outside the row function"
    )
    return refusals.refusal(
        f"PyTorch's `{name}` cannot be part of a row function: {_REASONS.get(base, otherwise)}"
    )


@unwatched
def call(name: str, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    if (entry := entry_of(name)) is None:
        raise unsupported(name)
    if name in _RESHAPING_IN_PLACE:
        raise refusals.refusal(
            f"a tensor cannot change its shape in place here; write x = x.{name[:-1]}(...)"
        )
    given = [_taken(each) for each in arguments]
    named = {_SYNONYMS.get(key, key): _taken(each) for key, each in keywords.items() if key not in _PLACEMENT}
    if "input" in named and not given and name not in ("where", "searchsorted"):
        given = [named.pop("input")]
    if name in _WITH_INPLACE and type(given[-1]) is bool:
        named["inplace"] = given.pop()
    target = given[0] if named.pop("inplace", False) or name.endswith("_") else named.pop("out", None)
    dtype = None
    if entry.kind is not Kind.OWN and given:
        dtype = given.pop() if dtypes.is_dtype(given[-1]) else named.pop("dtype", None)
        given[0] = given[0] if dtype is None else dtypes.cast(given[0], dtype)
    try:
        inspect.signature(entry.function).bind(*given, **named)
    except TypeError as error:
        raise refusals.refusal(f"`{name}` cannot take these arguments in a row function: {error}") from None
    if name in _MAY_RETURN_INPUT:
        result = dtypes.map_results(
            lambda each: each if id(each) in map(id, given) else detached_if_no_grad(each),
            entry.function(*given, **named),
        )
    else:
        result = evaluate(entry.function, entry.kind, given, named)
    result = result if dtype is None or is_float(result) else dtypes.cast(result, dtype)
    return result if target is None else written(target, result)


def _taken(value: Any) -> Any:
    """PyTorch takes NumPy's scalars as Python's."""
    return value.item() if type(value := settled(value)) in dtypes.NUMPY_SCALARS else value


def evaluate(function: Callable[..., Any], kind: Kind, given: list[Any], named: dict[str, Any]) -> Any:
    if kind is Kind.OWN:
        return detached_if_no_grad(function(*given, **named))
    operands = [*given, *named.values()]
    if (first := next(tracers_in(operands), None)) is not None:
        given = [_lifted(first.graph, each, operands) for each in given]
        named = {key: _lifted(first.graph, each, operands) for key, each in named.items()}
    dtype = dtypes.float_result([*given, *named.values()], is_needed=kind is Kind.FLOATS)
    if dtype is not None and kind is not Kind.INDEXED:
        given = [dtypes.promoted(each, dtype) for each in given]
        named = {key: dtypes.promoted(each, dtype) for key, each in named.items()}
    elif kind is Kind.PROMOTING:
        given = dtypes.narrowed(given)
    return detached_if_no_grad(dtypes.typed(function(*given, **named), dtype))


def _lifted(graph: Any, value: Any, beside: list[Any]) -> Any:
    """A NumPy array becomes a constant, and so does a tensor from outside, if it can."""
    is_real = not isinstance(value, Tracer | type) and hasattr(value, "ndim")
    return lift(graph, value, beside) if is_real else value


def detached_if_no_grad(result: Any) -> Any:
    return detached(result) if spelling.is_under_no_grad() else result


def detached(result: Any) -> Any:
    return dtypes.map_results(lambda each: stop_gradient(each) if is_float(each) else each, result)


def straight_through(old: Any, new: Any) -> Any:
    """The new values, which pass their gradient to the old ones."""
    return new + np.where(np.isfinite(old), old - stop_gradient(old), 0)


def written(target: Any, result: Any) -> Any:
    """As in PyTorch, a write under `no_grad` changes the values and leaves their gradient's path alone."""
    if not isinstance(target, Tracer) or dtypes.is_number(target):
        raise refusals.refusal("only the body's own tensors can be updated in place; write `y = y + x`")
    if result is target:
        return target
    if spelling.is_under_no_grad() and is_float(target):
        result = straight_through(target.renewed(), result)
    if target.is_masked:
        return target.write(result)
    return target.write(fitted(lift(target.graph, result), target.shape))
