"""`credit.rowwise`: one row's mathematics, callable on whole arrays."""

import functools
import inspect
import re
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from credit_numba.cost import devices
from credit_numba.dispatch.placement import select_backend
from credit_numba.errors import ArgumentError, ArgumentTypeError, DeviceError
from credit_numba.gpu.compiler import Compiled, compile_kernel
from credit_numba.gpu.device import Device
from credit_numba.kernel.backend import Backend, Source
from credit_numba.kernel.buffer import Buffer
from credit_numba.kernel.cache import BoundedCache
from credit_numba.kernel.launch import as_integer
from credit_numba.kernel.limits import limits_of
from credit_numba.rowwise.addressing import ADDRESS_PERIOD
from credit_numba.rowwise.arguments import Argument, Static, broadcast, take
from credit_numba.rowwise.emit import kernel_source
from credit_numba.rowwise.explanation import Explanation
from credit_numba.rowwise.plan import Plan, Target, target_of
from credit_numba.rowwise.schedule import Schedule
from credit_numba.rowwise.trace import trace
from credit_numba.rowwise.tracer import Tracer
from credit_numba.rowwise.tuning import seconds_per_call
from credit_numba.rowwise.variant import Variant

_OPTIONS = ("arch", "candidates", "device")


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
        self._tuned: dict[Any, Plan] = {}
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
        """The complete schedule that this call would use. With no GPU, it is the one for an H100."""
        return self._plan(self._take(given, named, schedule), schedule).schedule

    def explain(
        self, *given: Any, schedule: Schedule | None = None, device: Any = None, **named: Any
    ) -> Explanation:
        """Why this call gets its schedule. Print the result. It needs no GPU, and launches nothing.

        `device` is "h100" or the path of a profile. By default it is the call's GPU, or else an H100.
        """
        return self._explain(self._take(given, named, schedule), schedule, device)

    def tune(
        self, *given: Any, schedule: Schedule | None = None, candidates: int = 8, **named: Any
    ) -> Schedule:
        """Time the best-ranked schedules on the GPU, and use the quickest for calls like this from now on."""
        if as_integer("candidates", candidates) < 1:
            raise ArgumentError(f"candidates is {candidates}; it must be 1 or more")
        if _checked(schedule).batch_invariant:
            raise ArgumentError(
                "schedule is batch-invariant, so it cannot be tuned to one batch; tune without it, "
                "then set batch_invariant=True on the result and pass that to every call"
            )
        arguments = self._take(given, named, schedule)
        plan = self._plan(arguments, schedule)
        if not isinstance(device := plan.target.backend, Device):
            raise DeviceError(
                f"{self._name}.tune times kernels, so it needs a GPU, outside credit.simulate(); "
                f"{self._name}.explain predicts their times"
            )
        if not plan.is_empty:
            rivals = [plan.using(variant) for variant in plan.ranking().legal[:candidates]]
            seconds = seconds_per_call(device, rivals, arguments)
            plan = self._tuned[_key(arguments, plan.wanted, device)] = rivals[seconds.index(min(seconds))]
        return plan.schedule

    def ptx(self, *given: Any, schedule: Schedule | None = None, arch: str = "sm_90", **named: Any) -> str:
        """The PTX that this call would run on `arch`. It needs no GPU."""
        return self._compile(self._take(given, named, schedule), schedule, arch).ptx

    def _prepare(
        self, given: tuple[Any, ...], named: dict[str, Any], schedule: Schedule | None
    ) -> tuple[Any, Callable[[], None]]:
        arguments = self._take(given, named, schedule)
        return self._plan(arguments, schedule).prepare(arguments)

    def _explain(self, arguments: dict[str, Argument], schedule: Schedule | None, device: Any) -> Explanation:
        if device is None:
            return Explanation(self._name, self._plan(arguments, schedule))
        costs = devices.named(device)
        target = Target(None, costs.profile.limits, costs)
        return Explanation(self._name, self._new_plan(arguments, _checked(schedule), target))

    def _compile(self, arguments: dict[str, Argument], schedule: Schedule | None, arch: str) -> Compiled:
        plan = self._new_plan(
            arguments, _checked(schedule), Target(None, limits_of(arch), devices.reference())
        )
        return compile_kernel(plan.source, plan.kernel_arguments(arguments), arch)

    def _take(
        self, given: tuple[Any, ...], named: dict[str, Any], schedule: Schedule | None = None
    ) -> dict[str, Argument]:
        try:
            bound = self._signature.bind(*given, **named)
        except TypeError as error:
            clashes = [name for name in _OPTIONS if repr(name) in str(error) and "missing" in str(error)]
            hint = (
                f"; explain, tune and ptx have their own {clashes[0]}, so pass it by position"
                if clashes
                else ""
            )
            raise ArgumentTypeError(f"{self._name}{self._signature}: {error}{hint}") from None
        bound.apply_defaults()
        if schedule is not None and _checked(schedule).batch_invariant:
            # One row's value, `values[row]`, must take the path that the whole array takes.
            for name in self._per_row:
                if isinstance(bound.arguments[name], np.generic):
                    bound.arguments[name] = np.asarray(bound.arguments[name])
        return {name: take(name, value) for name, value in bound.arguments.items()}

    def _plan(self, arguments: dict[str, Argument], schedule: Schedule | None) -> Plan:
        backend = select_backend(
            {name: value for name, value in arguments.items() if isinstance(value, Buffer)}
        )
        wanted = _checked(schedule)
        key = _key(arguments, wanted, backend)
        plan = (self._tuned and self._tuned.get(key)) or self._plans.get(key)
        return plan or self._plans.add(key, self._new_plan(arguments, wanted, target_of(backend)))

    def _new_plan(self, arguments: dict[str, Argument], wanted: Schedule, target: Target) -> Plan:
        def call(stand_ins: dict[str, Any]) -> Any:
            bound = inspect.BoundArguments(self._signature, stand_ins)
            return self._function(*bound.args, **bound.kwargs)

        batch = broadcast(arguments, self._per_row)
        return Plan(trace(call, arguments, batch), batch, target, wanted, self._source)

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


def _key(arguments: dict[str, Argument], wanted: Schedule, backend: Backend | None) -> tuple[Any, ...]:
    return (backend, wanted, *map(_what_a_plan_depends_on, arguments.values()))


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
