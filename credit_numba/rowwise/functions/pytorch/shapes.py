"""PyTorch's views, splits and joins."""

import itertools
import math
from typing import Any

import numpy as np

from credit_numba.errors import RowFunctionError
from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.tracer import Tracer
from credit_numba.rowwise.functions.lines import check_choice, count_of, whole_number
from credit_numba.rowwise.functions.pytorch import dtypes
from credit_numba.rowwise.functions.pytorch.table import Kind, spell_all, spells
from credit_numba.rowwise.functions.reshaping import is_contiguous
from credit_numba.rowwise.functions.shapes import axis_of, fixed
from credit_numba.rowwise.functions.views import View

_PADDINGS = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def axis(value: Any, dim: Any, added: int = 0) -> int:
    """Counted from the front. As in PyTorch, a tensor with no axes takes 0 and -1."""
    count, dim = np.ndim(value) + added, fixed(dim)
    try:
        return axis_of(dim, max(count, 1))
    except RowFunctionError:
        raise refusals.refusal(
            f"dim is {dim!r}, but the body sees one row and no batch, so this tensor has {count} "
            f"{'axis' if count == 1 else 'axes'}; use dim=-1 for the last"
        ) from None


def axes(value: Any, dim: Any) -> Any:
    """None stands for all of them."""
    if dim is None or (type(dim) in (tuple, list) and not dim):
        return None
    found = tuple(axis(value, each) for each in dim) if isinstance(dim, tuple | list) else axis(value, dim)
    return found if np.ndim(value) else None


def places(value: Any, along: int) -> Any:
    """Each element's index along an axis, in a shape that broadcasts."""
    if value.is_masked:
        return value.like(value.selection.ranks)
    length = value.shape[along]
    return Tracer(value.graph, value.graph.columns(length)).shaped(
        (length, *[1] * (value.ndim - 1 - along % value.ndim))
    )


def sizes(given: tuple[Any, ...]) -> tuple[Any, ...]:
    """They come one by one, or in one sequence."""
    return fixed(tuple(given[0]) if len(given) == 1 and isinstance(given[0], tuple | list) else given)


def at(value: Any, dim: Any, index: Any) -> Any:
    return value[(*[slice(None)] * axis(value, dim), index, ...)]


def _reshape(input: Any, *given: Any, shape: Any = None, size: Any = None) -> Any:
    if given and dtypes.is_dtype(given[0]):
        raise refusals.refusal(
            "`view` cannot read bits as another dtype here; use .to(dtype) to convert values"
        )
    wanted = sizes(given or (size if shape is None else shape,))
    if not input.is_row and all(each in (1, -1) for each in wanted):
        return _squeeze(input)[(None,) * len(wanted) + (...,)]  # it stays one value per row
    return input if input.is_masked and wanted == (-1,) else np.reshape(input, wanted)


def _squeeze(input: Any, dim: Any = None) -> Any:
    if input.is_masked or not input.ndim:
        return input
    chosen = range(input.ndim) if (found := axes(input, dim)) is None else np.atleast_1d(found)
    index = [0 if each in chosen and length == 1 else slice(None) for each, length in enumerate(input.shape)]
    return input[(*index, ...)]


def _flatten(input: Any, start_dim: Any = 0, end_dim: Any = -1) -> Any:
    start, end = axis(input, start_dim), axis(input, end_dim) + 1
    if input.ndim == 1:
        return input
    return _reshape(input, (*input.shape[:start], math.prod(input.shape[start:end]), *input.shape[end:]))


def _unflatten(input: Any, dim: Any, sizes: Any) -> Any:
    along = axis(input, dim)
    return _reshape(input, (*input.shape[:along], *sizes, *input.shape[along + 1 :]))


def _expand(input: Any, *given: Any, size: Any = None) -> Any:
    wanted = sizes(given or (size,))
    own = (-1,) * (len(wanted) - input.ndim) + input.shape
    shape = tuple(old if new == -1 else new for new, old in zip(wanted, own, strict=False))
    return input if shape == input.shape else np.broadcast_to(input, shape)


def _broadcast_tensors(*tensors: Any) -> Any:
    pairs = zip(tensors, np.broadcast_arrays(*tensors), strict=True)
    return tuple(old if old.shape == new.shape else new for old, new in pairs)


def _split(input: Any, split_size_or_sections: Any = None, dim: Any = 0, *, split_size: Any = None) -> Any:
    given = fixed(split_size if split_size_or_sections is None else split_size_or_sections)
    length = input.shape[along := axis(input, dim)]
    if not isinstance(given, tuple | list):
        step = whole_number("split_size", given, 1)
        return tuple(np.split(input, np.arange(step, length, step), along))
    if sum(given) != length or min(given) < 0:
        raise refusals.refusal(f"the sizes {list(given)} must add up to the axis's length, {length}")
    return tuple(np.split(input, list(itertools.accumulate(given[:-1])), along))


def _chunk(input: Any, chunks: Any, dim: Any = 0) -> Any:
    return _split(input, max(1, -(-input.shape[axis(input, dim)] // whole_number("chunks", chunks, 1))), dim)


def _narrow(input: Any, dim: Any, start: Any, length: Any) -> Any:
    size = input.shape[axis(input, dim)]
    start = whole_number("start", start, -size, size)
    start += size * (start < 0)
    return at(input, dim, slice(start, start + whole_number("length", length, 0, size - start)))


def _unfold(input: Any, dimension: Any, size: Any, step: Any) -> Any:
    windows = np.lib.stride_tricks.sliding_window_view(input, fixed(size), along := axis(input, dimension))
    return at(windows, along, slice(None, None, whole_number("step", step, 1)))


def _diagonal(input: Any, offset: Any = 0, dim1: Any = 0, dim2: Any = 1) -> Any:
    """NumPy's is read-only."""
    view: Any = np.diagonal(input, offset, dim1, dim2)
    return View(input, view.window)


def _size(input: Any, dim: Any = None) -> Any:
    shape = (input.count,) if input.is_masked else input.shape
    return shape if dim is None else shape[axis(input, dim)]


spell_all(
    Kind.OWN,
    {
        "view reshape": _reshape,
        "view_as reshape_as": lambda input, other: _reshape(input, other.shape),
        "unsqueeze": lambda input, dim: input[(*[slice(None)] * axis(input, dim, added=1), None, ...)],
        "squeeze": _squeeze,
        "flatten": _flatten,
        "ravel": lambda input: _flatten(input),
        "unflatten": _unflatten,
        "expand broadcast_to": _expand,
        "expand_as": lambda input, other: _expand(input, other.shape),
        "broadcast_tensors": _broadcast_tensors,
        "transpose swapaxes swapdims": lambda input, dim0, dim1: np.swapaxes(
            input, axis(input, dim0), axis(input, dim1)
        ),
        "t": lambda input: np.transpose(input),
        "permute": lambda input, *given, dims=None: np.transpose(input, sizes(given or (dims,))),
        "movedim moveaxis": lambda input, source, destination: np.moveaxis(input, source, destination),
        "diagonal": _diagonal,
        "linalg.diagonal": lambda input, *, offset=0, dim1=-2, dim2=-1: _diagonal(input, offset, dim1, dim2),
        "contiguous": lambda input: (
            input
            if not input.is_masked and is_contiguous(input) and not input.is_transposed
            else input.renewed()
        ),
        "split": _split,
        "chunk": _chunk,
        "tensor_split": lambda input, indices_or_sections, dim=0: tuple(
            np.array_split(input, indices_or_sections, axis(input, dim))
        ),
        "unbind": lambda input, dim=0: np.unstack(input, axis=axis(input, dim)),
        "narrow": _narrow,
        "select": lambda input, dim, index: at(input, dim, index),
        "unfold": _unfold,
        "size": _size,
        "dim ndimension": lambda input: input.ndim,
        "numel nelement": lambda input: count_of(input),
    },
)


@spells("pad", Kind.INDEXED, is_method=False)
def _pad(input: Any, pad: Any, mode: Any = "constant", value: Any = None) -> Any:
    """The last axis comes first, and a negative width crops."""
    check_choice("mode", mode, _PADDINGS)
    if len(pad := fixed(tuple(pad))) % 2 or len(pad) > 2 * input.ndim:
        raise refusals.refusal(
            f"pad is {pad}; pass two widths for each of the last axes, of which one row has {input.ndim} here"
        )
    pairs = [(0, 0)] * (input.ndim - len(pad) // 2) + list(zip(pad[::2], pad[1::2], strict=True))[::-1]
    fill: Any = {"constant_values": 0 if value is None else value} if mode == "constant" else {}
    padding: Any = _PADDINGS[mode]
    padded = np.pad(input, [(max(before, 0), max(after, 0)) for before, after in pairs], padding, **fill)
    return padded[tuple(slice(max(-before, 0), after if after < 0 else None) for before, after in pairs)]


def _cat(tensors: Any, dim: Any = 0) -> Any:
    return np.concatenate(tensors, axis(tensors[0], dim))


def _stack(tensors: Any, dim: Any = 0) -> Any:
    return np.stack(tensors, axis(tensors[0], dim, added=1))


def _repeat_interleave(input: Any, repeats: Any, dim: Any = None, *, output_size: Any = None) -> Any:
    return np.repeat(input, repeats, None if dim is None else axis(input, dim))


spell_all(
    Kind.INDEXED,
    {
        "repeat tile": lambda input, *given, dims=None: np.tile(input, sizes(given or (dims,))),
        "repeat_interleave": _repeat_interleave,
        "flip": lambda input, *given, dims=None: np.flip(input, axes(input, sizes(given or (dims,)))),
        "roll": lambda input, shifts, dims=None: np.roll(input, shifts, axes(input, dims)),
        "tril": lambda input, diagonal=0: np.tril(input, diagonal),
        "triu": lambda input, diagonal=0: np.triu(input, diagonal),
        "diag": lambda input, diagonal=0: np.diag(input, diagonal),
    },
)
spell_all(
    Kind.PROMOTING,
    {
        "cat concat concatenate": _cat,
        "stack": _stack,
        "hstack": lambda tensors: np.hstack(tensors),
        "vstack": lambda tensors: np.vstack(tensors),
    },
    is_method=False,
)
