"""A quick way through arithmetic on flat floats. It makes the nodes that `dispatch` would."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import FLOAT32, FLOAT64, FLOAT_DTYPES, INT64
from credit_numba.rowwise.frontend import samples
from credit_numba.rowwise.frontend.tracer import Array, Tracer
from credit_numba.rowwise.functions.elementwise import PLAIN_ON_FLOATS
from credit_numba.rowwise.ir.types import Level
from credit_numba.rowwise.primitives.elementwise import Operation

_OPERATIONS = {
    getattr(np, name): Operation(name) for name in PLAIN_ON_FLOATS if hasattr(np, name) and name != "signbit"
}


def on_plain_floats(ufunc: np.ufunc, operands: Sequence[Any]) -> Tracer | None:
    """None unless the operands are Python numbers, and rows of one length or per-row scalars of floats."""
    if ufunc not in _OPERATIONS:
        return None
    graph, types = None, []
    positions: list[Any] = []
    kinds: list[Any] = []
    for operand in operands:
        if (kind := type(operand)) is float or (kind is int and -(2**63) <= operand < 2**63):
            positions.append(None)
            kinds.append(kind)
            continue
        if kind is not Array and kind is not Tracer:
            return None
        fields = object.__getattribute__(operand, "__dict__")
        graph, sample = graph or fields["graph"], fields["sample"]
        own = fields["graph"].nodes[fields["position"]].type
        is_flat = fields["axes"] is None and (kind is Array) == (own.level == Level.ELEMENT)
        if (
            fields["graph"] is not graph
            or not is_flat
            or own.level == Level.CALL
            or own.dtype not in FLOAT_DTYPES
        ):
            return None
        positions.append(fields["position"])
        kinds.append(None if sample is None else (type(sample), getattr(sample, "dtype", None)))
        types.append(own)
    if graph is None or len({each.extent for each in types if each.level == Level.ELEMENT}) > 1:
        return None
    result: Any = None if all([type(kind) is not tuple for kind in kinds]) else _sample(ufunc, *kinds)
    if result is NotImplemented:
        return None
    dtype = (
        FLOAT64
        if FLOAT64 in [each.dtype for each in types]
        else graph.arithmetic
        if graph.has_floats
        else FLOAT32
    )
    positions = [
        graph.constant(operand, INT64 if type(operand) is int else FLOAT64) if position is None else position
        for operand, position in zip(operands, positions, strict=True)
    ]
    position = graph.add(_OPERATIONS[ufunc], *[graph.cast(position, dtype) for position in positions])
    return Tracer(graph, position, sample=result.copy() if samples.is_array(result) else result)


@functools.cache
def _sample(ufunc: np.ufunc, *kinds: Any) -> Any:
    """Each kind is a Python number's type, or a sample's type and dtype."""
    if any(kind is None or (type(kind) is tuple and kind[1] is None) for kind in kinds):
        return NotImplemented
    given = [
        kind(0) if type(kind) is type else np.zeros(1, kind[1]) if kind[0] is np.ndarray else kind[1].type(0)
        for kind in kinds
    ]
    result = samples.repeat(ufunc, given, {})
    return result if result is not None and result.dtype in FLOAT_DTYPES else NotImplemented
