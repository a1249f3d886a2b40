"""What `torch.compile` traces in place of a call. It sees one node, which the custom op then replaces."""

import ctypes
import dataclasses
import enum
import types
from typing import Any

import numpy as np
import torch

from credit_numba.errors import ArgumentTypeError
from credit_numba.rowwise.frontend.outside.watch import Snapshots
from credit_numba.rowwise.runtime.op_impl import OpBase, impl
from credit_numba.rowwise.schedule import Schedule
from credit_numba.torch import calls

_SCHEDULE_FIELDS = tuple([field.name for field in dataclasses.fields(Schedule)])
# An op may check a number or specialise on it, so the graph is tied to each one's value.
_CONCRETE: dict[type, type] = {torch.SymFloat: float, torch.SymInt: int, torch.SymBool: bool}
_HANDLE = "credit_numba_constant_"
# Ops, functions and NumPy dtypes cannot be arguments of a graph's node, so they cross as handles.
_constants: dict[str, Any] = {}
_snapshots = Snapshots()


def _state_of(handle: str) -> str:
    """Text that changes with the outside values of an op or a function. It is empty if they have no guard."""
    if handle not in _constants:
        raise AttributeError(handle)
    value = _constants[handle]
    watched = impl(value).watched if isinstance(value, OpBase) else None
    snapshot = _snapshots.now(None, value) if watched is None else watched.snapshot()
    return "" if snapshot.reads.obstacle else str(snapshot.number)


# Dynamo does not trace a module's `__getattr__`, but its guards call it before each run of the graph.
_states = types.ModuleType(f"{__name__}.states")
_states.__getattr__ = _state_of  # type: ignore[method-assign]


def call(op: OpBase, given: tuple[Any, ...], named: dict[str, Any], schedule: Schedule | None) -> Any:
    return _node(*encoded_call(op, given, named, schedule))


def encoded_call(op: OpBase, given: Any, named: dict[str, Any], schedule: Schedule | None) -> tuple[Any, ...]:
    """A call as values that a graph's node can take."""
    if schedule is not None and not isinstance(schedule, Schedule):
        raise ArgumentTypeError("schedule must be a credit.Schedule, such as Schedule(cluster=4)")
    fields = None if schedule is None else tuple([getattr(schedule, name) for name in _SCHEDULE_FIELDS])
    return _encoded(op), _encoded(given), tuple(named), _encoded(tuple(named.values())), fields


def _encoded(value: Any) -> Any:
    if isinstance(value, (tuple, list)):
        members = [_encoded(member) for member in value]
        return members if isinstance(value, list) else tuple(members)
    if value is None or isinstance(value, (torch.Tensor, bool, int, float, str, torch.dtype)):
        return value
    if isinstance(value, (np.ndarray, np.generic)):
        raise ArgumentTypeError("under torch.compile, pass tensors and Python numbers in place of NumPy's")
    if isinstance(value, OpBase) and impl(value).watched is None:
        return _handle_at(id(value))
    handle = _handle_at(id(value)) if isinstance(value, OpBase) else _handle(value)
    if (callable(value) or isinstance(value, enum.Enum)) and getattr(_states, handle) == "":
        raise ArgumentTypeError(
            "a row function reads an outside value that torch.compile cannot guard, such as a tensor; "
            "pass that value as an argument"
        )
    return handle


@torch.compiler.assume_constant_result
def _handle_at(address: int) -> str:
    """PyTorch 2.11 passes no instance to a constant function. `id` also makes it guard on this one."""
    return _handle(ctypes.cast(address, ctypes.py_object).value)


@torch.compiler.assume_constant_result
def _handle(value: Any) -> str:
    handle = f"{_HANDLE}{id(value)}"
    _constants[handle] = value
    return handle


@torch.compiler.allow_in_graph
def _node(*call: Any) -> Any:
    return calls.run(*decoded_call(*call))


def decoded_call(op: str, given: Any, names: tuple[str, ...], values: Any, fields: Any) -> tuple[Any, ...]:
    schedule = None if fields is None else Schedule(*_decoded(fields))
    return impl(_constants[op]), _decoded(given), dict(zip(names, _decoded(values), strict=True)), schedule


def _decoded(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple([_decoded(member) for member in value])
    if isinstance(value, list):
        return [_decoded(member) for member in value]
    if type(value) in _CONCRETE:
        return _CONCRETE[type(value)](value)
    return _constants[value] if isinstance(value, str) and value.startswith(_HANDLE) else value
