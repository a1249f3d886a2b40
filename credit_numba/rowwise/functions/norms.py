"""The norms of `np.linalg`, on tracers."""

import math
from typing import Any

import numpy as np

from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.promotion import promoted
from credit_numba.rowwise.frontend.tracer import implements
from credit_numba.rowwise.functions.groups import Groups
from credit_numba.rowwise.functions.reductions import root
from credit_numba.rowwise.functions.shapes import axes_of, fixed


@implements("vector_norm", masked=True)
def _vector_norm(x: Any, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Any:
    refusals.require_constant("ord", ord)
    if not isinstance(ord, int | float | np.integer | np.floating):
        raise refusals.refusal(f"ord is {ord!r}; a vector's norm takes a number")
    groups = Groups.of(x, axis, keepdims)
    values = groups.kept(promoted(groups.values))
    if ord == 2:
        return groups.finished(root(groups.fold("add", values * values)))
    if ord in (0, 1):
        return groups.finished(
            groups.fold("add", abs(values) if ord else (values != 0) * np.ones_like(values))
        )
    if abs(ord) == math.inf:
        extreme = groups.fold("maximum" if ord > 0 else "minimum", abs(values))
        return groups.finished(
            np.maximum(extreme, 0) if groups.mask is not None or not groups.size else extreme
        )
    # As in PyTorch, a zero has no slope, where that of a power below 1 would be infinite.
    powers = np.where(values == 0, 0 if ord > 0 else math.inf, np.where(values == 0, 1, abs(values)) ** ord)
    total = groups.fold("add", powers)
    return groups.finished(
        np.where(total == 0, 0 if ord > 0 else math.inf, np.where(total == 0, 1, total) ** (1 / ord))
    )


@implements("norm", masked=True)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    refusals.require_constant("ord", ord)
    is_of_matrix = x.ndim > 1 if axis is None else np.size(fixed(axis)) > 1
    if ord is None or not is_of_matrix:
        return _vector_norm(x, axis=axis, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes := axes_of(axis, x.ndim)) != 2 or ord not in ("fro", 1, -1, math.inf, -math.inf):
        raise refusals.refusal(
            f"ord is {ord!r} over {len(axes)} axes; a matrix's norm takes 'fro', 1, -1, np.inf or -np.inf"
        )
    if ord == "fro":
        return _vector_norm(x, axis=axes, keepdims=keepdims)
    sums = abs(promoted(x)).sum(axes[abs(ord) != 1], keepdims=True)
    return (np.max if ord > 0 else np.min)(sums, axes, keepdims=keepdims)


@implements("matrix_norm")
def _matrix_norm(x: Any, *, keepdims: Any = False, ord: Any = "fro") -> Any:
    return _norm(x, ord, (-2, -1), keepdims)
