"""NumPy's functions that stand for indexing, or for assignment through an index."""

from typing import Any

import numpy as np

from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.tracer import Tracer, implements, lift, lift_all, tracers_in
from credit_numba.rowwise.functions.gather import accumulated, checked
from credit_numba.rowwise.functions.indexing import Gather, is_mask, parts_of
from credit_numba.rowwise.functions.shapes import axis_of, by_numpy
from credit_numba.rowwise.functions.views import stored


def _own(array: Any) -> Any:
    if not isinstance(array, Tracer) or not array.is_array:
        raise refusals.refusal(
            "only the function's own rows can be written, and not a scalar or a constant array; "
            "start from np.zeros_like(x)"
        )
    return array


def _integers(indices: Any, length: Any = None, mode: Any = "raise") -> Any:
    indices = indices if isinstance(indices, Tracer) else _as_array(indices)
    if mode not in ("raise", "wrap", "clip"):
        raise refusals.refusal(f'mode is {mode!r}; use "raise", "wrap" or "clip"')
    if is_mask(indices):
        indices = indices.astype(np.int64)
    return (
        indices
        if mode == "raise"
        else indices % length
        if mode == "wrap"
        else np.clip(indices, 0, length - 1)
    )


def _as_array(indices: Any) -> Any:
    return lift_all(indices)[0] if any(True for _ in tracers_in([indices])) else by_numpy(np.asarray, indices)


@implements("take", masked=True)
def _take(a: Any, indices: Any, axis: Any = None, *, mode: Any = "raise") -> Any:
    a = a if isinstance(a, Tracer) else lift_all(a, indices)[0]
    a, axis = (a if a.ndim == 1 else np.ravel(a), 0) if axis is None else (a, axis_of(axis, a.ndim))
    return a[(*[slice(None)] * axis, _integers(indices, np.shape(a)[axis], mode))]


def _along_axis(array: Any, indices: Any, axis: Any) -> tuple[Any, ...]:
    axis = axis_of(axis, array.ndim)
    if np.ndim(indices) != array.ndim or is_mask(indices):
        raise refusals.refusal(
            f"indices has {np.ndim(indices)} axes, and the array {array.ndim}; pass integers with as many, "
            "as from keepdims=True"
        )
    return tuple(
        indices if at == axis else np.arange(array.shape[at]).reshape(-1, *[1] * (array.ndim - 1 - at))
        for at in range(array.ndim)
    )


@implements("take_along_axis", masked=True)
def _take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    arr = arr if isinstance(arr, Tracer) else lift_all(arr, indices)[0]
    arr, axis = (np.ravel(arr), 0) if axis is None else (arr, axis)
    return arr[_along_axis(arr, indices, axis)]


@implements("put_along_axis", masked=True)
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    if axis is None:
        flat = _own(arr).flatten()
        flat[indices] = values
        arr.write(flat)
    else:
        _own(arr)[_along_axis(arr, indices, axis)] = values


def _cycled(values: Any, array: Tracer, size: int) -> Any:
    """Repeated or cut to this size."""
    flat: Any = lift(array.graph, values, [array])
    if not flat.size:
        raise refusals.refusal("there are no values to put; pass at least one")
    return flat.shaped(()) if flat.size == 1 else np.tile(np.ravel(flat), -(-size // flat.size))[:size]


@implements("put")
def _put(a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    indices = np.ravel(_integers(ind, _own(a).size, mode))
    _put_along_axis(a, indices, _cycled(v, a, indices.size), None)


@implements("putmask")
def _putmask(a: Any, /, mask: Any, values: Any) -> None:
    mask, values = lift(_own(a).graph, mask), _cycled(values, a, a.size)
    if mask.size != a.size:
        raise refusals.refusal(f"mask has {mask.size} elements, and the array {a.size}; give it as many")
    a.write(np.where(mask.flattened(), stored(values, a), a.flattened()))


@implements("copyto", masked=True)
def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    src = src if isinstance(src, Tracer) else lift(_own(dst).graph, src, [dst])
    if casting != "unsafe":
        _own(dst).check_holds(src)
    _own(dst)[...] = src if where is True else np.where(where, src, dst)


@implements("ndarray.fill", masked=True)
def _fill(a: Any, value: Any) -> None:
    if (value := lift(a.graph, value)).size != 1:
        raise refusals.refusal(
            f"fill takes one value, and this has shape {value.shape}; write `x[:] = values`"
        )
    _own(a)[...] = value.shaped(())


@implements("extract", masked=True)
def _extract(condition: Any, arr: Any) -> Any:
    arr = arr if isinstance(arr, Tracer) else lift_all(arr, condition)[0]
    return np.ravel(arr)[np.ravel(condition) != 0]


@implements("ufunc.at", masked=True)
def _at(ufunc: np.ufunc, a: Any, indices: Any, b: Any = None) -> None:
    parts = parts_of(_own(a), indices)
    if not any(isinstance(part, Tracer | np.ndarray) and not is_mask(part) for part in parts):
        a[indices] = ufunc(a[indices], *([] if b is None else [b]))  # no element comes twice
    elif (
        b is not None
        and a.ndim == len(parts) == 1
        and isinstance(index := parts[0], Tracer)
        and index.is_masked
    ):
        values = index.like(np.zeros_like(a, shape=index.mask.size)).assign(b).values
        columns = np.where(index.mask, checked(index.values, a.size, index.mask), -1)
        a.write(stored(accumulated(ufunc, a, columns, values), a))
    else:
        gather = Gather.of(a, parts)
        values = None if b is None else stored(gather.flat(lift(a.graph, b, [a])), a)
        gather.source.write(stored(accumulated(ufunc, gather.source, gather.columns, values), a))
