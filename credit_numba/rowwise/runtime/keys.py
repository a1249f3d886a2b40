"""Cache keys: what a call's plan depends on, and what its results' shapes and dtypes depend on."""

from typing import Any

from credit_numba.kernel.backend import Backend
from credit_numba.kernel.buffer import Buffer
from credit_numba.rowwise.frontend.arguments import Argument, Static
from credit_numba.rowwise.frontend.definition import Taken
from credit_numba.rowwise.frontend.outside.recorded import Recorded
from credit_numba.rowwise.frontend.outside.watch import OUTSIDE
from credit_numba.rowwise.schedule import Schedule
from credit_numba.rowwise.targets.cuda.schedule.addressing import ADDRESS_PERIOD


def call_key(taken: Taken, wanted: Schedule, backend: Backend | None) -> tuple[Any, ...]:
    """It leaves out the outside values, so that a tuned schedule outlasts them."""
    if OUTSIDE in taken:
        taken = {name: value for name, value in taken.items() if name != OUTSIDE}
    return (backend, wanted, *taken, *map(plan_key, taken.values()))


def plan_key(argument: Argument) -> Any:
    if isinstance(argument, Buffer):
        return (
            argument.shape,
            argument.strides,
            argument.dtype,
            argument.pointer % ADDRESS_PERIOD,
            argument.device,
        )
    return layout_key(argument)


def layout_key(argument: Argument) -> Any:
    if isinstance(argument, Buffer):
        return argument.shape, argument.dtype
    if not isinstance(argument, Static):
        return type(argument)
    if isinstance(argument.value, Recorded):
        return argument.value.digest
    # With its type or text, because a dtype equals its own name, and (1,) equals (1.0,).
    return (
        repr(argument.value) if isinstance(argument.value, tuple) else (type(argument.value), argument.value)
    )
