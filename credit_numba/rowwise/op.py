"""An op as users see it: a callable with `schedule`, `explain`, `tune` and `ptx`."""

import copy
import functools
from collections.abc import Callable
from typing import Any, Self

from credit_numba.dispatch.entry_point import entry_point
from credit_numba.dispatch.launch_cache import shortcuts
from credit_numba.dispatch.libraries import library_of
from credit_numba.errors import ArgumentError
from credit_numba.intrinsics.help_text import call_of, with_signature
from credit_numba.kernel.integers import as_count
from credit_numba.rowwise.explain.facts import Explanation
from credit_numba.rowwise.frontend.tracer import Tracer
from credit_numba.rowwise.runtime import containers, jax_tracers, tensors
from credit_numba.rowwise.runtime.op_impl import Arguments, OpBase, OpImpl
from credit_numba.rowwise.schedule import Schedule, checked


class Op(OpBase):
    """A row function, a shipped op, or the gradient of either."""

    def __init__(self, impl: OpImpl, gradient_of: "Op | None" = None) -> None:
        self._impl, self._gradient_of = impl, gradient_of
        self.__name__, self.__signature__ = impl.name, impl.signature
        self.__module__ = impl.module
        self._watched = impl.watched  # for the outside values of a row function that calls this one
        self._gradients: dict[OpImpl, Op] = {}
        self._names = impl.names
        self._has_array_default = any(library_of(each.default) for each in impl.signature.parameters.values())

    def _wrapping(self, function: Callable[..., Any]) -> Self:
        """Takes the function's name, docstring and attributes."""
        vars(self).update(getattr(function, "__dict__", {}) | vars(self))
        functools.update_wrapper(self, function, updated=())
        self.__doc__ = with_signature(self, function.__doc__)
        return self

    def __repr__(self) -> str:
        return f"<row function {call_of(self._impl.name, self)}>"

    def __deepcopy__(self, memo: Any) -> "Op":
        if (origin := self._impl.origin) is None or self._gradient_of is None:
            return self
        return copy.deepcopy(self._gradient_of, memo)._gradient(origin.wrt, origin.with_value)

    def __reduce__(self) -> Any:
        """By name, as a function is pickled, so that a model may hold an op."""
        if (origin := self._impl.origin) is None:
            return getattr(self, "__qualname__", self._impl.name)
        return Op._gradient, (self._gradient_of, origin.wrt, origin.with_value)

    def __call__(self, /, *given: Any, schedule: Schedule | None = None, **named: Any) -> Any:
        if self._has_array_default:  # a recording could not tell it from the same array as an argument
            return self._call_in_full(given, named, schedule)
        if not named and schedule is None:
            return shortcuts.call(self, given, Op._call_in_full, (self, given, named, None), self._names)
        if "out" in named:
            named["out"] = named.pop("out")  # a shortcut expects it last
        names, values = (*self._names[: len(given)], *named), (*given, *named.values())
        site = self, schedule, names, len(given)
        return shortcuts.call(site, values, Op._call_in_full, (self, given, named, schedule), names)

    def _call_in_full(self, given: tuple[Any, ...], named: Arguments, schedule: Schedule | None) -> Any:
        if tensors.among(given, named):
            return tensors.call(self, given, named, schedule)
        return self._call_without_tensors(given, named, schedule)

    @entry_point
    def _call_without_tensors(
        self, given: tuple[Any, ...], named: Arguments, schedule: Schedule | None
    ) -> Any:
        dim = None
        if "dim" in named and "dim" not in self._names:
            named = dict(named)
            dim = named.pop("dim")
        arguments, out = self._impl.bind(given, named)
        if containers.has_xarray(arguments):
            return containers.call_on_xarray(self, arguments, schedule, out, dim)
        if dim is not None:
            raise ArgumentError(f"dim is {dim!r}, but no argument is an xarray DataArray; use axis=")
        if any([isinstance(value, Tracer) for value in arguments.values()]):
            return self._impl.inline(arguments, out)
        if jax_tracers.among(arguments):
            return jax_tracers.call(self._impl, arguments, schedule, out)
        if containers.has_dask(arguments):
            return containers.call_on_dask(self, arguments, schedule, out)
        results = self._impl.run(arguments, schedule, out)
        return results.pack(results)

    @entry_point
    def schedule(self, /, *given: Any, schedule: Schedule | None = None, **named: Any) -> Schedule:
        """The complete schedule that this call would use. With no GPU, it is the one for an H100."""
        return self._impl.schedule(self._described(given, named), schedule)

    @entry_point
    def explain(
        self, /, *given: Any, schedule: Schedule | None = None, device: Any = None, **named: Any
    ) -> Explanation:
        """Why this call gets its schedule. Print the result. It needs no GPU, and launches nothing.

        `device` is "h100", "h200" or the path of a profile. By default it is the call's GPU, or else an H100.
        """
        function, taken = self._impl.main(self._described(given, named), schedule)
        return function.explain(self._impl.name, taken, schedule, device)

    @entry_point
    def tune(
        self, /, *given: Any, schedule: Schedule | None = None, candidates: int = 8, **named: Any
    ) -> Schedule:
        """Time the best-ranked schedules on the GPU, and use the quickest for calls like this from now on."""
        candidates = as_count("candidates", candidates)
        if checked(schedule).batch_invariant:
            raise ArgumentError(
                "schedule is batch-invariant, so it cannot be tuned to one batch; tune without it, "
                "then set batch_invariant=True on the result and pass that to every call"
            )
        function, taken = self._impl.main(self._impl.bind(given, named)[0], schedule, with_copies=True)
        quickest = function.tune(taken, schedule, candidates)
        shortcuts.forget()
        return quickest

    @entry_point
    def ptx(self, /, *given: Any, schedule: Schedule | None = None, arch: str = "sm_90", **named: Any) -> str:
        """The PTX that this call would run on `arch`. It needs no GPU."""
        function, taken = self._impl.main(self._described(given, named), schedule)
        return function.compile(taken, schedule, arch).ptx

    def _described(self, given: tuple[Any, ...], named: Arguments) -> Arguments:
        containers.refuse(dict(zip(self._names, given, strict=False)) | named)
        return tensors.described(self._impl.bind(given, named)[0])

    def _gradient(self, wrt: str | tuple[str, ...], with_value: bool = False) -> "Op":
        """Stored pickles name this method."""
        gradient = self._impl.gradient(wrt, with_value)
        return self._gradients.get(gradient) or self._gradients.setdefault(gradient, Op(gradient, self))
