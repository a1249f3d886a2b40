"""Hands calls on Dask's and xarray's arrays, which hold other arrays, to the layers for those libraries."""

from typing import Any

from credit_numba.dispatch.libraries import loaded_type
from credit_numba.errors import ArgumentTypeError


def has_dask(arguments: dict[str, Any]) -> bool:
    kind = loaded_type("dask.array", "Array")
    return any([isinstance(value, kind) for value in arguments.values()])


def has_xarray(arguments: dict[str, Any]) -> bool:
    kinds = loaded_type("xarray", "DataArray"), loaded_type("xarray", "Dataset")
    return any([isinstance(value, kinds) for value in arguments.values()])


def refuse(arguments: dict[str, Any]) -> None:
    """For a call that is described and not run."""
    for name, value in arguments.items():
        if has_xarray({name: value}):
            raise ArgumentTypeError(f"{name} is xarray's, which only a call takes; pass its .data, and axis=")
        if has_dask({name: value}):
            raise ArgumentTypeError(
                f"{name} is a Dask array, which runs a chunk at a time; pass a NumPy array of a chunk's shape"
            )


def call_on_dask(op: Any, arguments: dict[str, Any], schedule: Any, out: Any) -> Any:
    from credit_numba.dask import entry  # late, since it imports Dask

    return entry.call(op, arguments, schedule, out)


def call_on_xarray(op: Any, arguments: dict[str, Any], schedule: Any, out: Any, dim: Any) -> Any:
    from credit_numba.xarray import entry

    return entry.call(op, arguments, schedule, out, dim)
