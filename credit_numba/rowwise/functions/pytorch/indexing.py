"""PyTorch's `x[index]`, and its gathers and scatters, which take no negative index."""

from typing import Any

import numpy as np

from credit_numba.rowwise.frontend import refusals, spelling
from credit_numba.rowwise.frontend.tracer import Tracer
from credit_numba.rowwise.functions.lines import require, whole_number
from credit_numba.rowwise.functions.pytorch.pointwise import as_element
from credit_numba.rowwise.functions.pytorch.shapes import axis, places
from credit_numba.rowwise.functions.pytorch.table import Kind, detached_if_no_grad, spell_all, spells, written


def get_item(value: Any, index: Any) -> Any:
    value, parts = _after_integers(value, index)
    is_element = not value.is_masked and all(map(_is_integer, parts))
    # The ellipsis makes it a view, as in PyTorch.
    return detached_if_no_grad(value[(*parts, ...) if is_element else parts])


def set_item(value: Any, index: Any, assigned: Any) -> None:
    value, parts = _after_integers(value, index)
    if not spelling.is_under_no_grad():
        value[parts] = assigned
        return
    changed = detached_if_no_grad(value.renewed())
    changed[parts] = detached_if_no_grad(assigned)
    written(value, changed)


def _after_integers(value: Any, index: Any) -> tuple[Any, tuple[Any, ...]]:
    """A view, and the rest of the index. In `x[0, :, ids]` NumPy would put the axis of `ids` first."""
    parts = index if type(index) is tuple else (index,)
    if any(isinstance(part, Tracer) and part.ndim and part.dtype == np.uint8 for part in parts):
        raise refusals.refusal(
            "PyTorch takes a uint8 index as a mask; pass .bool(), or .long() for positions"
        )
    rest = tuple([part for part in parts if not _is_integer(part)])
    arrays = [part for part in rest if not (part is None or part is ... or type(part) is slice)]
    if not 0 < len(arrays) < len(rest) < len(parts):
        return value, parts
    first = []
    for part in parts:
        if part is ... or _is_integer(part):
            first.append(part)
        elif part is not None:
            is_mask = getattr(part, "dtype", None) == np.bool_
            first += [slice(None)] * (part.ndim if is_mask else 1)
    return value[tuple(first)], rest


def _is_integer(index: Any) -> bool:
    if isinstance(index, Tracer):
        return not index.ndim and index.dtype.kind in "iu"
    return type(index) is int or isinstance(index, np.integer)


def _checked(index: Any, length: int, name: str = "index") -> Any:
    if not isinstance(index, Tracer) or index.dtype.kind not in "iu":
        raise refusals.refusal(f"{name} is {index!r}; pass a tensor of integers, as from .long()")
    given: Any = index
    message = (
        f"a row function's {name} is outside 0 to {length - 1}; "
        "replace a label such as -100 first, as with .clamp(min=0), and mask its result"
    )
    require(index.graph, (given >= 0) & (given < length), message)
    return index


def _coordinates(input: Any, dim: Any, index: Any) -> tuple[Any, ...]:
    """The index does not broadcast: along the other axes it covers only as much as it has."""
    along = axis(input, dim)
    index = _checked(index, input.shape[along])
    if max(index.ndim, 1) != input.ndim or any(
        length > input.shape[each] for each, length in enumerate(index.shape) if each != along
    ):
        raise refusals.refusal(
            f"within one row, index has shape {index.shape} and the tensor {input.shape}; give index as many "
            "axes, none of the others longer. A label of shape [...] must be named in per_row"
        )
    return tuple(index if each == along else places(index, each) for each in range(input.ndim))


@spells("gather", Kind.INDEXED)
def gather(input: Any, dim: Any, index: Any, *, sparse_grad: Any = False) -> Any:
    return input[_coordinates(input, dim, index)]


def _source(input: Any, index: Any, src: Any) -> Any:
    src = as_element(src, input)
    return src[tuple(map(slice, index.shape))] if np.ndim(src) and index.ndim else src


@spells("scatter", Kind.INDEXED)
def _scatter(input: Any, dim: Any, index: Any, src: Any = None, *, value: Any = None) -> Any:
    result = input.renewed()
    result[_coordinates(input, dim, index)] = _source(input, index, value if src is None else src)
    return result


@spells("scatter_add", Kind.INDEXED)
def _scatter_add(input: Any, dim: Any, index: Any, src: Any) -> Any:
    np.add.at(result := input.renewed(), _coordinates(input, dim, index), _source(input, index, src))
    return result


def _along(input: Any, dim: Any, index: Any) -> tuple[Any, ...]:
    along = axis(input, dim)
    return *[slice(None)] * along, np.ravel(_checked(index, input.shape[along]))


@spells("index_add", Kind.INDEXED)
def _index_add(input: Any, dim: Any, index: Any, source: Any, *, alpha: Any = 1) -> Any:
    np.add.at(result := input.renewed(), _along(input, dim, index), source * alpha)
    return result


@spells("index_fill", Kind.INDEXED)
def _index_fill(input: Any, dim: Any, index: Any, value: Any) -> Any:
    result = input.renewed()
    result[(*[slice(None)] * axis(input, dim), index)] = as_element(value, input)
    return result


@spells("one_hot", Kind.INDEXED, is_method=False)
def _one_hot(input: Any, num_classes: Any = -1) -> Any:
    if type(num_classes) is int and num_classes == -1:
        raise refusals.refusal("every row needs the same length; pass num_classes, such as x.size(-1)")
    classes = whole_number("num_classes", num_classes, 1)
    columns = Tracer(input.graph, input.graph.columns(classes))
    return (_checked(input, classes, "class")[..., None] == columns).astype(np.int64)


def _filled(input: Any, value: Any) -> Any:
    return np.where(np.ones_like(input, bool), as_element(value, input), input)


spell_all(
    Kind.INDEXED,
    {
        "take_along_dim": lambda input, indices, dim=None: np.take_along_axis(
            input,
            indices if dim is not None else np.ravel(indices),
            None if dim is None else axis(input, dim),
        ),
        "index_select": lambda input, dim, index: input[_along(input, dim, index)],
        "take": lambda input, index: np.take(input, index),
        "masked_select": lambda input, mask: input[mask],
    },
)
spell_all(
    Kind.OWN,
    {
        "fill": _filled,
        "zero": lambda input: _filled(input, 0),
        "Tensor.copy": lambda input, src: as_element(src, input),
    },
)
