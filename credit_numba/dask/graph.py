"""Builds the lazy arrays of a call: one task for each chunk of rows, and then any sums over those."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask import config
from dask.utils import parse_bytes

from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.intrinsics.convert import FLOAT64, cast
from credit_numba.rowwise.frontend.batch import Labels, is_inside_row
from credit_numba.rowwise.frontend.trace import Result

Chunking = tuple[tuple[int, ...], ...]  # for each leading axis, the lengths of its chunks
Task = Callable[[Sequence[slice], Mapping[str, Any]], Sequence[np.ndarray]]
MAKE_PLAIN = "make its chunks plain NumPy arrays, with map_blocks or dask.array.ma.filled"


class _Declared(NamedTuple):
    labels: Labels
    shape: tuple[int, ...]
    dtype: np.dtype


def is_leading(label: int | None) -> bool:
    return label is not None and label >= 0


def without_empty_chunks(array: da.Array) -> da.Array:
    """An array with no elements becomes one chunk. Dask's `reshape` fails on any other empty chunk."""
    if not array.size:
        return da.empty(array.shape, dtype=array.dtype, chunks=tuple([(length,) for length in array.shape]))
    return array.rechunk(tuple([tuple(filter(None, lengths)) for lengths in array.chunks]))


def with_whole_rows(array: da.Array, labels: Labels) -> da.Array:
    """It keeps the chunks of its other axes, unless they would then pass Dask's `array.chunk-size`."""
    axes = list(zip(labels, array.chunks, strict=True))
    if all(len(lengths) == 1 for label, lengths in axes if not is_leading(label)):
        return array
    elements = math.prod([max(lengths) if is_leading(label) else sum(lengths) for label, lengths in axes])
    fits = elements * array.itemsize <= parse_bytes(config.get("array.chunk-size"))
    return array.rechunk(
        tuple([-1 if not is_leading(label) else lengths if fits else "auto" for label, lengths in axes])
    )


def common_chunking(arrays: Mapping[str, da.Array], labels: Mapping[str, Labels]) -> Chunking:
    """Each leading axis is cut as in the largest array that is cut along it."""
    found: dict[Any, tuple[int, ...]] = {}
    for name in sorted(arrays, key=lambda name: -arrays[name].nbytes):
        for label, lengths in zip(labels[name], arrays[name].chunks, strict=True):
            if is_leading(label) and len(found.get(label, ())) <= 1:
                found[label] = lengths
    return tuple([found[axis] for axis in range(len(found))])


def results_of(
    name: str,
    task: Task,
    arrays: Mapping[str, da.Array],
    labels: Mapping[str, Labels],
    chunking: Chunking,
    results: Sequence[tuple[Result, tuple[int, ...]]],
) -> list[da.Array]:
    """`results` has each with its shape. Labels are in order, with those inside the row last."""
    leading = tuple(range(len(chunking)))
    operands: list[Any] = []
    declared = {}
    unique = itertools.count(len(leading))  # for axes that are in one chunk
    for axis, lengths in enumerate(chunking):
        operands += [da.arange(sum(lengths), chunks=(lengths,)), (axis,)]
    for key, array in arrays.items():
        chunks = [chunking[label] if label is not None and label >= 0 else -1 for label in labels[key]]
        index = [label if is_leading(label) else next(unique) for label in labels[key]]
        operands += [array.rechunk(tuple(chunks)), tuple(index)]
        declared[key] = _Declared(labels[key], array.shape, array.dtype)
    together = da.blockwise(
        functools.partial(_run, task, declared),
        leading,
        *operands,
        concatenate=True,
        align_arrays=False,
        token=name,
        meta=np.empty((0,) * len(leading), object),
    )
    return [_result(name, together, position, *each) for position, each in enumerate(results)]


def _run(task: Task, declared: Mapping[str, _Declared], *blocks: np.ndarray) -> Sequence[np.ndarray]:
    """`blocks` are the rows' places along each leading axis, and then the arrays."""
    count = len(blocks) - len(declared)
    slices = [slice(int(each[0]), int(each[-1]) + 1) if len(each) else slice(0, 0) for each in blocks[:count]]
    pairs = zip(declared.items(), blocks[count:], strict=True)
    return task(slices, {name: _as_declared(name, block, each, slices) for (name, each), block in pairs})


def _as_declared(name: str, block: Any, declared: _Declared, slices: Sequence[slice]) -> np.ndarray:
    """The call was traced for what the array says of its chunks, and Dask does not check that."""
    if np.ma.isMA(block) or not isinstance(block, np.ndarray | np.generic | int | float):
        raise ArgumentTypeError(f"{name} has a chunk of type {type(block).__name__}; {MAKE_PLAIN}")
    block = np.asarray(block)
    shape = tuple(
        int(length) if label is None or label < 0 else slices[label].stop - slices[label].start
        for label, length in zip(declared.labels, declared.shape, strict=True)
    )
    if block.shape != shape:
        raise ArgumentError(
            f"{name} has a chunk of shape {block.shape}, but declares {shape}; "
            "give the true chunks= to the map_blocks that made it"
        )
    if not np.can_cast(block.dtype, declared.dtype, "same_kind"):
        raise ArgumentTypeError(
            f"{name} has a chunk of {block.dtype}, but declares {declared.dtype}; "
            "give the true dtype= to the map_blocks or from_delayed that made it"
        )
    return block.astype(declared.dtype, copy=False)


def _result(name: str, together: da.Array, position: int, result: Result, shape: tuple[int, ...]) -> da.Array:
    leading = tuple(range(together.ndim))
    absent = tuple([axis for axis in leading if axis not in result.labels])
    is_summed = any(together.shape[axis] != 1 for axis in absent)
    inside = {
        len(leading) + axis: length for axis, length in enumerate(shape) if is_inside_row(result.labels[axis])
    }
    dtype = FLOAT64 if is_summed else result.dtype
    parts = da.blockwise(
        functools.partial(_part, position, result.labels, len(leading), dtype),
        (*leading, *inside),
        together,
        leading,
        new_axes=inside,
        adjust_chunks=dict.fromkeys(absent, 1),
        token=f"{name}_result",
        meta=np.empty((0,) * (len(leading) + len(inside)), dtype),
    )
    if not is_summed:
        return parts.reshape(shape)
    finish = functools.partial(_finished, math.prod(together.shape) if result.is_mean else 1, result.dtype)
    total = parts.sum(absent).reshape(shape)
    return total.map_blocks(finish, meta=np.empty((0,) * len(shape), result.dtype))


def _part(
    position: int, labels: Labels, count: int, dtype: np.dtype, results: Sequence[np.ndarray]
) -> np.ndarray:
    """With all `count` leading axes, and then those inside the row."""
    result = results[position]
    leading = [result.shape[labels.index(axis)] if axis in labels else 1 for axis in range(count)]
    inside = [length for length, label in zip(result.shape, labels, strict=True) if is_inside_row(label)]
    return result.reshape((*leading, *inside)).astype(dtype, copy=False)


def _finished(count: int, dtype: np.dtype, total: Any) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.asarray(cast(np.divide(total, count), dtype))
