"""PyTorch's type promotion. A value's sample holds the dtype that PyTorch would give it."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import FLOAT8, FLOAT32, FLOAT64, FLOAT_DTYPES
from credit_numba.rowwise.frontend import refusals, samples, spelling
from credit_numba.rowwise.frontend.promotion import is_float
from credit_numba.rowwise.frontend.tracer import Tracer, lift, tracers_in
from credit_numba.rowwise.functions.elementwise import as_dtype
from credit_numba.rowwise.functions.lines import numpy_dtype
from credit_numba.rowwise.ir.types import Level

NUMPY_SCALARS = frozenset([np.bool_, np.int32, np.int64, np.float16, np.float32, np.float64])


def default_float() -> np.dtype:
    torch = sys.modules.get("torch")
    return FLOAT32 if torch is None else as_dtype(torch.get_default_dtype())


def is_dtype(value: Any) -> bool:
    return type(value).__name__ in ("dtype", "EitherDtype") or isinstance(value, np.dtype | type)


def is_torch_dtype(value: Any) -> bool:
    return (type(value).__module__, type(value).__name__) == ("torch", "dtype")


def torch_dtype(value: Tracer) -> Any:
    dtype = numpy_dtype(value)
    return getattr(sys.modules.get("torch"), dtype.name, dtype)


class EitherDtype:
    """`x.dtype` in a function that uses both libraries. It equals both their dtypes."""

    def __init__(self, value: Tracer) -> None:
        self.dtype, self._in_torch = numpy_dtype(value), torch_dtype(value)

    def __eq__(self, other: Any) -> bool:
        return self.dtype == as_dtype(other)

    def __hash__(self) -> int:
        return hash(self._in_torch)

    def __repr__(self) -> str:
        return repr(self._in_torch)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.dtype if hasattr(self.dtype, name) else self._in_torch, name)


def is_number(value: Any) -> bool:
    """Whether it is no tensor, but a Python number or a scalar argument."""
    if not isinstance(value, Tracer):
        return isinstance(value, int | float)
    return samples.is_python_number(value.sample) or (
        value.level == Level.CALL and value.argument is not None
    )


def float_result(operands: Sequence[Any], is_needed: bool = False) -> np.dtype | None:
    """Tensors with axes decide it, then those without, then numbers. None if no operand is a float."""
    floats = [each for each in tracers_in(operands) if is_float(each)]
    tensors = [each for each in floats if not is_number(each)]
    if dtypes := {numpy_dtype(each) for each in [each for each in tensors if each.ndim] or tensors}:
        return dtypes.pop() if len(dtypes) == 1 else FLOAT64 if FLOAT64 in dtypes else FLOAT32
    return default_float() if is_needed or floats or float in map(type, operands) else None


def promoted(value: Any, dtype: np.dtype) -> Any:
    """An integer tensor takes the floats' dtype, where NumPy would widen both to float64."""
    if type(value) in (tuple, list):
        return type(value)(promoted(each, dtype) for each in value)
    if not isinstance(value, Tracer) or is_float(value) or is_number(value):
        return value
    tensor: Any = value
    return typed(tensor.astype(FLOAT64 if dtype == FLOAT64 else FLOAT32), dtype)


def narrowed(operands: list[Any]) -> list[Any]:
    """An integer tensor with no axes takes the dtype of one that has some."""
    integers: list[Any] = [
        each
        for each in operands
        if isinstance(each, Tracer) and each.dtype.kind in "iu" and not is_number(each)
    ]
    if not (with_axes := [each.dtype for each in integers if each.ndim]):
        return operands
    dtype = np.result_type(*with_axes)
    narrow = {id(each): each.astype(dtype) for each in integers if not each.ndim and each.dtype != dtype}
    return [narrow.get(id(each), each) for each in operands]


def map_results(function: Callable[[Any], Any], result: Any) -> Any:
    if isinstance(result, tuple):
        members = [map_results(function, each) for each in result]
        return result._make(members) if hasattr(result, "_make") else tuple(members)
    return function(result) if isinstance(result, Tracer) else result


def typed(result: Any, dtype: np.dtype | None) -> Any:
    """New tensors, of which the floats have this dtype, though they may be computed in a wider one."""
    return map_results(functools.partial(_typed, default_float() if dtype is None else dtype), result)


def _typed(dtype: np.dtype, value: Any) -> Any:
    if value.is_masked:
        return value.like(_typed(dtype, value.values))
    sample = (dtype if value.dtype in FLOAT_DTYPES and value.dtype != FLOAT8 else value.dtype).type(0)
    result = value.renewed(samples.with_axes(sample, 1 if value.is_row else value.ndim))
    result.was_cast &= result.dtype == sample.dtype
    result.argument = value.argument if value.level > Level.CALL else None
    return result


def cast(value: Any, dtype: Any, copy: bool = False) -> Any:
    if not isinstance(value, Tracer):
        raise refusals.refusal(f"`dtype` applies to a tensor, and not to {value!r}")
    target, tensor = as_dtype({int: np.int64}.get(dtype, dtype)), _as_tensor(value)
    # Rounding makes a new tensor, which `no_grad` would cut off where PyTorch keeps the old one.
    if target == numpy_dtype(tensor) and not copy and (target == tensor.dtype or spelling.is_under_no_grad()):
        return tensor
    return tensor.astype(target if target.kind != "O" else dtype, copy=copy or not tensor.is_array)


def _as_tensor(value: Tracer) -> Any:
    return typed(value, FLOAT64) if is_number(value) else value


def as_returned(value: Any) -> Any:
    """A row comes out in the dtype that PyTorch would give it."""
    if not isinstance(value, Tracer) or not value.is_row or value.was_cast or not is_float(value):
        return value
    dtype, row = numpy_dtype(value), lift(value.graph, value).renewed()  # `lift` fixes the length of x[:k]
    if dtype.itemsize <= row.dtype.itemsize:
        row.position, row.was_cast = row.graph.cast(row.position, dtype), True
    return row
