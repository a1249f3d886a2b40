"""PyTorch's functions that make tensors. In a body they give traced constants."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import FLOAT64, FLOAT_DTYPES, INT64
from credit_numba.rowwise.frontend.graph import current_graph
from credit_numba.rowwise.frontend.stand_ins import number_of
from credit_numba.rowwise.frontend.tracer import FUNCTIONS, Tracer, is_arraylike, lift, tracers_in
from credit_numba.rowwise.functions.constants import lift_array
from credit_numba.rowwise.functions.elementwise import as_dtype, stop_gradient
from credit_numba.rowwise.functions.lines import numpy_dtype, whole_number
from credit_numba.rowwise.functions.pytorch import dtypes
from credit_numba.rowwise.functions.pytorch.shapes import sizes
from credit_numba.rowwise.functions.pytorch.table import Kind, spell_all
from credit_numba.rowwise.functions.shapes import MOST_ELEMENTS, blank, by_numpy


def _tensor(data: Any, dtype: Any = None, requires_grad: Any = False) -> Any:
    graph: Any = current_graph()
    value = lift_array(graph, data, (), is_exact=True) if is_arraylike(data) else lift(graph, data)
    if dtype is None and value.dtype in FLOAT_DTYPES:
        is_array = isinstance(data, np.ndarray)
        dtype = data.dtype if is_array else dtypes.float_result([data], is_needed=True)
    return _as(value, value.dtype if dtype is None else dtype)


def _as_tensor(data: Any, dtype: Any = None) -> Any:
    """A tensor of that dtype already is not copied."""
    if not isinstance(data, Tracer) or dtypes.is_number(data):
        return _tensor(data, dtype)
    return dtypes.cast(data, numpy_dtype(data) if dtype is None else dtype)


def _as(value: Any, dtype: Any) -> Any:
    """A new tensor."""
    return dtypes.typed(dtypes.cast(value, dtype, copy=True), as_dtype(dtype))


def _full(size: Any, fill_value: Any, *, dtype: Any = None, requires_grad: Any = False) -> Any:
    shape, fill = by_numpy(blank, sizes((size,))).shape, _tensor(fill_value, dtype)
    return np.broadcast_to(fill, shape).copy() if shape else fill


def _uniform(fill: float) -> Callable[..., Any]:
    return lambda *given, size=None, dtype=None, requires_grad=False: _full(
        sizes(given or (size,)), fill, dtype=dtype
    )


def _full_like(input: Any, fill_value: Any, *, dtype: Any = None, requires_grad: Any = False) -> Any:
    fill = _tensor(fill_value, dtype := numpy_dtype(input) if dtype is None else dtype)
    return _as(np.where(np.ones_like(input, bool), fill, fill), dtype)


def _arange(start: Any = 0, end: Any = None, step: Any = 1, *, dtype: Any = None) -> Any:
    start, end, step = number_of((0, start, step) if end is None else (start, end, step))
    count = by_numpy(lambda: int(np.ceil((end - start) / step)))
    graph: Any = current_graph()
    columns: Any = Tracer(graph, graph.columns(whole_number("arange's length", count, 0, MOST_ELEMENTS)))
    if all(isinstance(each, int) for each in (start, end, step)):
        values = columns if (start, step) == (0, 1) else columns * step + start
        return _as(values, INT64 if dtype is None else dtype)
    return _as(columns.astype(FLOAT64) * step + start, dtypes.default_float() if dtype is None else dtype)


def _spaced(function: Callable[..., Any]) -> Callable[..., Any]:
    def spaced(start: Any, end: Any, steps: Any, *, dtype: Any = None) -> Any:
        count, is_traced = whole_number("steps", steps, 0), any(True for _ in tracers_in([start, end]))
        make = FUNCTIONS[function.__name__] if is_traced else function
        return _tensor(make(start, end, count), dtypes.default_float() if dtype is None else dtype)

    return spaced


def _eye(n: Any, m: Any = None, *, dtype: Any = None) -> Any:
    is_diagonal = _arange(n)[:, None] == _arange(n if m is None else m)
    return _as(is_diagonal, dtypes.default_float() if dtype is None else dtype)


def _new(function: Callable[..., Any], input: Any, *given: Any, dtype: Any = None, **named: Any) -> Any:
    return function(*given, dtype=numpy_dtype(input) if dtype is None else dtype, **named)


def _copied(data: Any, dtype: Any = None, requires_grad: Any = False) -> Any:
    """`torch.tensor` detaches what it copies."""
    value = _tensor(data, dtype)
    return (
        stop_gradient(value)
        if any(True for _ in tracers_in([data])) and value.dtype in FLOAT_DTYPES
        else value
    )


_BY_SIZE: dict[str, Callable[..., Any]] = {
    "zeros": _uniform(0.0),
    "empty": _uniform(0.0),
    "ones": _uniform(1.0),
    "full": _full,
    "tensor": _copied,
}
CREATORS: dict[str, Callable[..., Any]] = {
    **_BY_SIZE,
    "scalar_tensor": _tensor,
    "as_tensor": _as_tensor,
    "asarray": _as_tensor,
    "arange": _arange,
    "eye": _eye,
    "linspace": _spaced(np.linspace),
    "logspace": _spaced(np.logspace),
}
spell_all(Kind.OWN, CREATORS, is_method=False)
spell_all(Kind.OWN, {f"new_{name}": functools.partial(_new, each) for name, each in _BY_SIZE.items()})
spell_all(
    Kind.OWN,
    {
        "full_like": _full_like,
        "zeros_like empty_like": functools.partial(_full_like, fill_value=0),
        "ones_like": functools.partial(_full_like, fill_value=1),
    },
    is_method=False,
)
