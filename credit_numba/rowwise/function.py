"""`credit.rowwise`: one row's mathematics, callable on whole arrays."""

import functools
import inspect
import re
from collections.abc import Callable, Collection
from typing import Any

from credit_numba.dispatch.placement import select_backend
from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.gpu.compiler import Compiled, compile_kernel
from credit_numba.kernel.backend import Backend, Source
from credit_numba.kernel.buffer import Buffer
from credit_numba.kernel.cache import BoundedCache
from credit_numba.kernel.limits import Limits, limits_of
from credit_numba.rowwise.addressing import ADDRESS_PERIOD
from credit_numba.rowwise.arguments import Argument, Static, broadcast, take
from credit_numba.rowwise.emit import kernel_source
from credit_numba.rowwise.plan import Plan
from credit_numba.rowwise.schedule import Schedule
from credit_numba.rowwise.trace import trace
from credit_numba.rowwise.tracer import Tracer
from credit_numba.rowwise.variant import Variant

_DEFAULT_ARCH = "sm_90"


def rowwise(function: Callable[..., Any] | None = None, *, per_row: str | Collection[str] = ()) -> Any:
    """Compile a NumPy function of one row into one clustered kernel over all rows.

    `[..., N]` arguments are rows, `[N]` is shared by all rows, and `[..., 1]` is one value per row.
    Arguments named in `per_row` are one value per row as `[...]` too.
    """
    if function is None:
        return functools.partial(rowwise, per_row=per_row)
    return RowFunction(function, (per_row,) if isinstance(per_row, str) else tuple(per_row))


class RowFunction:
    def __init__(self, function: Callable[..., Any], per_row: tuple[str, ...]) -> None:
        if not callable(function):
            raise ArgumentTypeError(f"credit.rowwise decorates a function, not {function!r}")
        functools.update_wrapper(self, function)
        self._function, self._per_row = function, per_row
        self._name = re.sub(r"\W", "", getattr(function, "__name__", "row_function"))
        self._signature = inspect.signature(function)
        for parameter in self._signature.parameters.values():
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise ArgumentTypeError(
                    f"{self._name} takes {parameter}; give a row function named parameters"
                )
            if parameter.name == "schedule":
                raise ArgumentTypeError(
                    f"{self._name} has a parameter `schedule`, which every row op has; rename it"
                )
        if unknown := set(per_row) - self._signature.parameters.keys():
            raise ArgumentError(
                f"per_row names {unknown.pop()!r}, which is no parameter of {self._name}{self._signature}"
            )
        self._plans: BoundedCache[Plan] = BoundedCache()
        self._sources: dict[Variant, Source] = {}

    def __repr__(self) -> str:
        return f"<row function {self._name}{self._signature}>"

    def __call__(self, *given: Any, schedule: Schedule | None = None, **named: Any) -> Any:
        if any([isinstance(value, Tracer) for value in (*given, *named.values())]):
            return self._function(*given, **named)  # inside another row function, and so in its kernel
        results, launch = self._prepare(given, named, schedule)
        launch()
        return results

    def schedule(self, *given: Any, schedule: Schedule | None = None, **named: Any) -> Schedule:
        """The complete schedule that this call would use. With no GPU, it is the one for sm_90."""
        return self._plan(self._take(given, named), schedule).variant.schedule

    def ptx(
        self, *given: Any, schedule: Schedule | None = None, arch: str = _DEFAULT_ARCH, **named: Any
    ) -> str:
        """The PTX that this call would run on `arch`. It needs no GPU."""
        return self._compile(self._take(given, named), schedule, arch).ptx

    def _prepare(
        self, given: tuple[Any, ...], named: dict[str, Any], schedule: Schedule | None
    ) -> tuple[Any, Callable[[], None]]:
        arguments = self._take(given, named)
        return self._plan(arguments, schedule).prepare(arguments)

    def _compile(self, arguments: dict[str, Argument], schedule: Schedule | None, arch: str) -> Compiled:
        plan = self._new_plan(arguments, _checked(schedule), None, limits_of(arch))
        return compile_kernel(self._source(plan.variant), plan.kernel_arguments(arguments), arch)

    def _take(self, given: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Argument]:
        try:
            bound = self._signature.bind(*given, **named)
        except TypeError as error:
            raise ArgumentTypeError(f"{self._name}{self._signature}: {error}") from None
        bound.apply_defaults()
        return {name: take(name, value) for name, value in bound.arguments.items()}

    def _plan(self, arguments: dict[str, Argument], schedule: Schedule | None) -> Plan:
        backend = select_backend(
            {name: value for name, value in arguments.items() if isinstance(value, Buffer)}
        )
        wanted = _checked(schedule)
        key = (backend, wanted, *map(_what_a_plan_depends_on, arguments.values()))
        if (plan := self._plans.get(key)) is None:
            limits = backend.limits if backend else limits_of(_DEFAULT_ARCH)
            plan = self._plans.add(key, self._new_plan(arguments, wanted, backend, limits))
        return plan

    def _new_plan(
        self, arguments: dict[str, Argument], wanted: Schedule, backend: Backend | None, limits: Limits
    ) -> Plan:
        def call(stand_ins: dict[str, Any]) -> Any:
            bound = inspect.BoundArguments(self._signature, stand_ins)
            return self._function(*bound.args, **bound.kwargs)

        batch = broadcast(arguments, self._per_row)
        return Plan(trace(call, arguments, batch), batch, backend, limits, wanted, self._source)

    def _source(self, variant: Variant) -> Source:
        return self._sources.get(variant) or self._sources.setdefault(
            variant, kernel_source(variant, self._name)
        )


_UNCONSTRAINED = Schedule()


def _checked(schedule: Any) -> Schedule:
    if schedule is not None and not isinstance(schedule, Schedule):
        raise ArgumentTypeError(
            f"schedule is {schedule!r}; pass a credit.Schedule, such as Schedule(cluster=4)"
        )
    return schedule or _UNCONSTRAINED


def _what_a_plan_depends_on(argument: Argument) -> Any:
    if isinstance(argument, Buffer):
        return (
            argument.shape,
            argument.strides,
            argument.dtype,
            argument.pointer % ADDRESS_PERIOD,
            argument.device,
        )
    if not isinstance(argument, Static):
        return type(argument)
    # With its type or text, because a dtype equals its own name, and (1,) equals (1.0,).
    return (
        repr(argument.value) if isinstance(argument.value, tuple) else (type(argument.value), argument.value)
    )
