"""The way in for a call on DataArrays: their dimensions are matched by name, and the rows go last."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from credit_numba.dispatch.libraries import loaded_type
from credit_numba.errors import ArgumentError, ArgumentTypeError, brief
from credit_numba.kernel.buffer import blank
from credit_numba.rowwise.frontend.arguments import take
from credit_numba.rowwise.frontend.batch import is_inside_row
from credit_numba.rowwise.frontend.outside.watch import OUTSIDE
from credit_numba.rowwise.function import RowFunction
from credit_numba.rowwise.runtime.op_impl import Arguments, OpBase, OpImpl, impl
from credit_numba.rowwise.schedule import Schedule
from credit_numba.rowwise.transforms.samples import chain, own_arguments


class _Frame(NamedTuple):
    """How a plain array of the call becomes a DataArray."""

    axes: tuple[Hashable | None, ...]  # the dimension of each axis, or None for an added one of length 1
    dims: tuple[Hashable, ...]  # in the order that the caller sees
    coords: xr.Coordinates
    like: xr.DataArray  # it gives the name and any attributes

    def labelled(self, data: Any) -> xr.DataArray:
        data = data[(*[0 if each is None else slice(None) for each in self.axes], ...)]
        dims = [each for each in self.axes if each is not None]
        attrs = self.like.attrs if xr.get_options()["keep_attrs"] is True else None
        array = xr.DataArray(data, self.coords, dims, attrs=attrs)
        array.name = self.like.name  # given None, it would take a Dask array's key
        return array.transpose(*self.dims)


def call(op: OpBase, arguments: Arguments, schedule: Schedule | None, out: Any, dim: Any) -> Any:
    function = impl(op)
    root, *gradients = chain(function)
    labelled = _checked(function, arguments, out)
    if not isinstance(root, RowFunction):
        raise ArgumentTypeError(f"{root.name} takes its axes by position; pass each DataArray's .data")
    own = own_arguments(function, root, arguments)
    if not (first := [name for name in own if name in labelled]):
        raise ArgumentTypeError(
            f"only {next(iter(labelled))} is a DataArray; pass its .data, or DataArrays for the rows too"
        )
    rows = _Rows(root, {name: labelled[name] for name in first}, dim)
    plain = arguments | rows.axis
    frames: dict[str, _Frame] = {}

    def place(name: str, axes: tuple[Hashable | None, ...]) -> None:
        array = labelled[name]
        data = array.transpose(*[each for each in axes if each is not None]).data
        plain[name] = data[(*[None if each is None else slice(None) for each in axes], ...)]
        frames[name] = _Frame(axes, array.dims, array.coords, array)

    per_row = root.definition.rules.per_row_among(own)
    differentiated = {name for each in gradients if each.origin for name in each.origin.names}
    for name, value in own.items():
        if name not in labelled:
            if name != OUTSIDE:
                rows.check_plain(name, value, name in per_row)
            continue
        # The ops take one value for all rows, or one for each. A gradient keeps its argument's shape.
        if name in per_row and value.ndim and name not in differentiated:
            labelled[name] = labelled[name].expand_dims(rows.lacking_in(value))
        place(name, rows.axes_of(name, labelled[name], name in per_row))
    results: Sequence[_Frame | None] = rows.results(_blanks(own_arguments(function, root, plain)))
    for gradient in gradients:
        origin = gradient.origin
        assert origin is not None
        for name, result in zip(origin.upstream_names(arguments), results, strict=False):
            if name in labelled:
                place(name, _upstream_axes(name, labelled[name], result))
            elif result is not None and len(result.dims) > 1 and np.ndim(arguments[name]):
                raise _needs_names(name)
        results = [*(results if origin.with_value else ()), *map(frames.get, origin.names)]

    if any(map(_is_lazy, plain.values())):
        from credit_numba.dask.entry import flat_call

        layout, found = flat_call(op, plain, schedule, None)
        pack = layout.pack
    else:
        found = function.run(plain, schedule)
        pack = found.pack
    pairs = zip(results, found, strict=True)
    return pack([data if frame is None else frame.labelled(data) for frame, data in pairs])


def _checked(function: OpImpl, arguments: Arguments, out: Any) -> dict[str, xr.DataArray]:
    for name, value in arguments.items():
        if isinstance(value, xr.Dataset):
            raise ArgumentTypeError(
                f"{name} is a Dataset; pass one of its variables, or use {name}.map({function.name}, dim=...)"
            )
    if out is not None:
        raise ArgumentError(f"{function.name} takes no out= with DataArrays; use the result, or pass .data")
    if function.takes_axis and arguments.get("axis", -1) != -1:
        raise ArgumentError(f"axis is {arguments['axis']}, but a DataArray's axes have names; use dim=")
    labelled = {name: value for name, value in arguments.items() if isinstance(value, xr.DataArray)}
    for name, array in labelled.items():
        if len(set(array.dims)) < array.ndim:
            raise ArgumentError(f"{name} has the dimensions {array.dims}; give each a name of its own")
    for name, value in arguments.items():
        if (name in labelled or _is_lazy(value)) and any(map(math.isnan, value.shape)):
            raise ArgumentError(
                f"{name} has chunks of unknown size; call compute_chunk_sizes() on its Dask array first"
            )
    return labelled


def _require_aligned(names: Sequence[str], arrays: Sequence[Any]) -> None:
    """An inner join, as in xarray's arithmetic, would drop elements from a row and change all its results."""
    try:
        xr.align(*arrays, join="exact", copy=False)
    except ValueError as error:
        raise ArgumentError(
            f"{' and '.join(names)} differ along a dimension that they share ({error}); "
            'give them the same coordinates, as with xarray.align(..., join="inner")'
        ) from None


def _is_lazy(value: Any) -> bool:
    return isinstance(value, loaded_type("dask.array", "Array"))


def _blanks(arguments: Arguments) -> Arguments:
    return {
        name: blank(tuple(value.shape), value.dtype.newbyteorder("=")) if _is_lazy(value) else value
        for name, value in arguments.items()
    }


def _needs_names(name: str) -> ArgumentTypeError:
    return ArgumentTypeError(
        f"{name} is a plain array beside DataArrays, so nothing says which of their dimensions it has; "
        "make it a DataArray"
    )


def _upstream_axes(name: str, array: xr.DataArray, result: _Frame | None) -> tuple[Hashable | None, ...]:
    if result is None:
        return array.dims
    if not set(array.dims) <= set(result.dims):
        raise ArgumentError(
            f"{name} has the dimensions {array.dims}; give it some of its result's, {result.dims}"
        )
    _require_aligned([name, "its result"], [array, result.coords.to_dataset()])
    return tuple([each if each in array.dims else None for each in result.axes])


class _Rows:
    """The dimensions of one call. `arrays` are the DataArrays among the function's own arguments."""

    def __init__(self, function: RowFunction, arrays: dict[str, xr.DataArray], dim: Any) -> None:
        _require_aligned(list(arrays), list(arrays.values()))
        self._function, self._arrays = function, arrays
        self._first = next((each for each in arrays.values() if each.ndim), next(iter(arrays.values())))
        self._sizes = {name: size for each in arrays.values() for name, size in each.sizes.items()}
        if not self._sizes:
            raise ArgumentTypeError(f"{next(iter(arrays))} has no dimension for a row to lie along")
        dim = tuple(self._sizes) if dim is ... else dim
        named = self._first.dims[-1:] if dim is None else dim if isinstance(dim, list | tuple) else [dim]
        self._row = row = tuple(named)
        are_known = all(isinstance(each, Hashable) and each in self._sizes for each in row)
        if not row or not are_known or len(set(row)) < len(row):
            raise ArgumentError(f"dim is {brief(dim)}; name one or more of {tuple(self._sizes)}, each once")
        if len(row) > 1 and not function.takes_axis:
            raise ArgumentError(
                f"dim is {dim!r}, but {function.name} has its own parameter `axis`; "
                "stack those dimensions into one, or rename the parameter"
            )
        self._leading = tuple([name for name in self._sizes if name not in row])
        self.axis = {"axis": tuple(range(-len(row), 0))} if len(row) > 1 else {}

    def lacking_in(self, array: xr.DataArray) -> dict[Hashable, int]:
        return {name: self._sizes[name] for name in self._leading if name not in array.dims}

    def axes_of(self, name: str, array: xr.DataArray, is_per_row: bool) -> tuple[Hashable | None, ...]:
        if is_per_row and (inside := [each for each in self._row if each in array.dims]):
            raise ArgumentError(
                f"{name} holds one value per row, so it cannot have the dimension {inside[0]!r}"
            )
        if not array.dims or set(array.dims) == set(self._row):  # one row that all rows share
            return self._row if array.dims else ()
        full = self._leading if is_per_row else self._leading + self._row
        return tuple([each if each in array.dims else None for each in full])

    def check_plain(self, name: str, value: Any, is_per_row: bool) -> None:
        """One axis can only lie along the row, or for a per-row value, along the one other dimension."""
        rank = len(getattr(value if _is_lazy(value) else take(name, value), "shape", ()))
        if rank > 1 or (rank and is_per_row and len(self._leading) > 1):
            raise _needs_names(name)

    def results(self, arguments: Arguments) -> list[_Frame]:
        layout = self._function.layout(arguments)
        whole = [label for label in layout.row_labels if is_inside_row(label)]
        own = [each.coords.to_dataset() for each in self._arrays.values()]
        coords = xr.merge(own, compat="minimal", join="exact")
        frames = []
        for (labels, _), shape in zip(layout.results, layout.shapes, strict=True):
            leading = [self._leading[label] for label in labels if label is not None and label >= 0]
            inside = [label for label in labels if is_inside_row(label)]
            is_whole = inside == whole and shape[len(leading) :] == tuple(map(self._sizes.get, self._row))
            row = self._row if is_whole else self._other_dims(len(inside))
            kept = [*leading, *(row if is_whole else ())]
            dropped = [name for name, each in coords.variables.items() if not set(each.dims) <= set(kept)]
            dims = tuple([name for name in self._sizes if name in leading or name in row])
            dims += tuple([name for name in row if name not in dims])
            frames.append(_Frame((*leading, *row), dims, coords.drop_vars(dropped).coords, self._first))
        return frames

    def _other_dims(self, count: int) -> tuple[Hashable, ...]:
        """For a result whose rows have another shape."""
        name = self._row[0] if len(self._row) == 1 else "_".join(map(str, self._row))
        names = (name,) if count == 1 else tuple([f"{name}_{axis}" for axis in range(count)])
        if taken := [each for each in names if each in self._leading]:
            raise ArgumentError(
                f"a result needs the name {taken[0]!r} for a dimension; rename the arrays' own"
            )
        return names
