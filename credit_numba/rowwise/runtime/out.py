"""`out=`: the caller's own arrays for a call's results."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from credit_numba.dispatch.allocation import model_among
from credit_numba.dispatch.libraries import describe, loaded_type
from credit_numba.dispatch.tensor_memory import is_lazy
from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.kernel.buffer import Buffer
from credit_numba.kernel.nested import is_branch, leaves
from credit_numba.rowwise.frontend.batch import Labels, is_inside_row
from credit_numba.rowwise.runtime.layout import Layout
from credit_numba.rowwise.runtime.mapped_files import seen_from

# Past this many steps, arrays that are hard to tell apart count as overlapping.
_OVERLAP_WORK: Any = 10_000


def take_out(out: Any, layout: Layout, arguments: dict[str, Any]) -> tuple[list[Buffer | None], list[str]]:
    """One buffer or None for each result, and the names of the arguments that they replace."""
    given = _for_each_result(out, layout)
    inputs = {name: value for name, value in arguments.items() if isinstance(value, Buffer)}
    device = model_among(inputs.values()).device if inputs else None
    taken: dict[str, Buffer] = {}
    buffers: list[Buffer | None] = []
    overwritten = []
    for position, (array, (labels, dtype)) in enumerate(zip(given, layout.results, strict=True)):
        if array is None:
            buffers.append(None)
            continue
        name = f"out[{position}]" if isinstance(out, tuple | list) else "out"
        buffer = _checked(name, array, layout.shapes[position], dtype, device)
        if layout.is_summed(labels) and buffer.order != "C":
            raise ArgumentError(f"{name} takes a sum over rows, so it must be dense; pass a contiguous array")
        if layout.flattens_rows and buffer.size and not is_flat(buffer, labels):
            raise ArgumentError(
                f"the axes of each row of {name} cannot be read as one; pass a contiguous array"
            )
        for other_name, other in (inputs | taken).items():
            if not _overlap(buffer, other := seen_from(buffer, other)):
                continue
            is_row = (
                other_name in inputs and layout.arguments[other_name] == labels and layout.is_rows(labels)
            )
            if not (is_row and _same_elements(buffer, other)):
                raise ArgumentError(
                    f"{name} overlaps {other_name}; a result can replace only a whole array of rows, element "
                    "for element, so pass that very array, or other memory"
                )
            overwritten.append(other_name)
        taken[name] = buffer
        buffers.append(buffer)
    return buffers, overwritten


def _for_each_result(out: Any, layout: Layout) -> Sequence[Any]:
    count = len(layout.results)
    if is_branch(out) or isinstance(out, list):
        if len(given := list(leaves(tuple(out)))) != count:
            raise ArgumentError(
                f"out has {len(given)} entries for {count} results; give an array or None for each"
            )
        return given
    rows = [at for at, (labels, _) in enumerate(layout.results) if count == 1 or layout.is_full(labels)]
    rows = rows or [at for at, (labels, _) in enumerate(layout.results) if layout.is_rows(labels)]
    if len(rows) != 1:
        raise ArgumentError(
            f"out is one array, but there are {count} results; pass a tuple, with None for any"
        )
    return [out if position in rows else None for position in range(count)]


def _checked(name: str, array: Any, shape: tuple[int, ...], dtype: np.dtype, device: int | None) -> Buffer:
    buffer = array if type(array) is Buffer else _described(name, array, dtype)
    if buffer.shape != shape:
        raise ArgumentError(f"{name} has shape {buffer.shape}; the result needs {shape}")
    if buffer.dtype != dtype:
        raise ArgumentTypeError(f"{name} has dtype {buffer.dtype}; the result needs {dtype}")
    if buffer.device != device:
        here, there = ("the host" if each is None else f"GPU {each}" for each in (buffer.device, device))
        raise ArgumentError(f"{name} is on {here}, and the arguments are on {there}; move them together")
    if not buffer.writable:
        raise ArgumentError(
            f"{name} is read-only or immutable; pass a writable array, or leave it out and use the result"
        )
    if buffer.size and _repeats_elements(buffer):
        raise ArgumentError(f"{name} has elements that share memory; pass an array that is not broadcast")
    return buffer


def _described(name: str, array: Any, dtype: np.dtype) -> Buffer:
    # `describe` would suggest a converted copy, which would not fill the caller's array.
    if isinstance(array, np.ndarray) and not array.dtype.isnative:
        raise ArgumentTypeError(f"{name} has the other byte order; the result needs a native {dtype}")
    if isinstance(array, loaded_type("torch", "Tensor")) and is_lazy(array):
        raise ArgumentTypeError(f"{name} is a lazy view, which cannot be written; pass a plain tensor")
    if (buffer := describe(name, array)) is None:
        kind = f"{type(array).__module__.partition('.')[0]}.{type(array).__name__}".removeprefix("builtins.")
        raise ArgumentTypeError(f"{name} is a {kind}; pass an array that can be written in place, or None")
    # The call returns the owner, which for DLPack would be the loan.
    return buffer if buffer.owner is array else buffer._replace(owner=array)


def is_flat(buffer: Buffer, labels: Labels) -> bool:
    axes = zip(labels, buffer.shape, buffer.strides, strict=True)
    inside = [(length, stride) for label, length, stride in axes if is_inside_row(label) and length > 1]
    return all(outer == length * stride for (_, outer), (length, stride) in itertools.pairwise(inside))


def _repeats_elements(buffer: Buffer) -> bool:
    reach = buffer.dtype.itemsize
    for stride, length in sorted(zip(map(abs, buffer.strides), buffer.shape, strict=True)):
        if length > 1 and stride < reach:
            return True
        reach += stride * (length - 1)
    return False


def _overlap(first: Buffer, second: Buffer) -> bool:
    if first.device != second.device or not first.extent_overlaps(second):
        return False
    try:
        # It compares addresses and reads nothing, so device pointers will do.
        return np.shares_memory(first.as_numpy(), second.as_numpy(), max_work=_OVERLAP_WORK)
    except np.exceptions.TooHardError:
        return True


def _same_elements(first: Buffer, second: Buffer) -> bool:
    strides = zip(first.shape, first.strides, second.strides, strict=True)
    same_start = (first.pointer, first.dtype.itemsize) == (second.pointer, second.dtype.itemsize)
    return same_start and all(length == 1 or ours == theirs for length, ours, theirs in strides)
