"""What every op offers, whether it is one row function or several: the call, its schedule, its gradients."""

import abc
import copy
import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from credit_numba.dispatch.entry_point import entry_point
from credit_numba.dispatch.launch_cache import shortcuts
from credit_numba.dispatch.launch_cache.recording import Numbers, listening
from credit_numba.dispatch.libraries import library_of
from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.kernel.cache import BoundedCache
from credit_numba.kernel.integers import as_count
from credit_numba.kernel.nested import check_nesting, is_branch, leaves
from credit_numba.rowwise.explain.facts import Explanation
from credit_numba.rowwise.frontend.outside.watch import OUTSIDE, Watched
from credit_numba.rowwise.frontend.tracer import Tracer
from credit_numba.rowwise.runtime import tensors
from credit_numba.rowwise.runtime.call import Pending
from credit_numba.rowwise.runtime.layout import Layout
from credit_numba.rowwise.schedule import Schedule, checked

_OPTIONS = ("arch", "candidates", "device")
Arguments = dict[str, Any]


class Origin(NamedTuple):
    """What a gradient op is the gradient of."""

    op: "Op"
    wrt: str | tuple[str, ...]
    with_value: bool
    keyword: str  # the parameter that takes the upstream gradients

    @property
    def names(self) -> tuple[str, ...]:
        return (self.wrt,) if isinstance(self.wrt, str) else self.wrt

    @property
    def signature(self) -> inspect.Signature:
        upstream = inspect.Parameter(self.keyword, inspect.Parameter.KEYWORD_ONLY, default=None)
        return self.op._signature.replace(parameters=[*self.op._signature.parameters.values(), upstream])

    def upstream_names(self, arguments: Arguments) -> list[str]:
        return [name for name in arguments if name.partition("[")[0] == self.keyword]

    def packed(self, value: Any, gradients: Sequence[Any]) -> Any:
        together = gradients[0] if isinstance(self.wrt, str) else tuple(gradients)
        return (value, together) if self.with_value else together


class Results(list[Any]):
    """A call's results, flat."""

    pack: Callable[[Sequence[Any]], Any]


class Op(abc.ABC):
    """Its private methods take flat `arguments`: the caller's own values by name, as `_bind` gives them."""

    def __init__(self, name: str, signature: inspect.Signature, origin: Origin | None = None) -> None:
        self._name, self._signature, self._origin = name, signature, origin
        self.__name__, self.__signature__ = name, signature
        self._keywords: tuple[str, ...] = () if origin is None else (*origin.op._keywords, origin.keyword)
        # For a user's function and its gradients. A shipped op reads nothing that changes.
        self._watched: Watched | None = None if origin is None else origin.op._watched
        self._gradients: dict[Any, Op] = {}
        self._names = tuple(signature.parameters)
        self._has_array_default = any(library_of(each.default) for each in signature.parameters.values())
        # For each count of positional arguments and set of keywords that fits the signature.
        self._defaults: BoundedCache[Arguments] = BoundedCache()

    def __repr__(self) -> str:
        return f"<row function {self._name}{self._signature}>"

    def __deepcopy__(self, memo: Any) -> "Op":
        if (origin := self._origin) is None:
            return self
        return copy.deepcopy(origin.op, memo)._gradient(origin.wrt, origin.with_value)

    def __reduce__(self) -> Any:
        """By name, as a function is pickled, so that a model may hold an op."""
        if (origin := self._origin) is None:
            return getattr(self, "__qualname__", self._name)
        return Op._gradient, (origin.op, origin.wrt, origin.with_value)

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
        arguments, out = self._bind(given, named)
        if any([isinstance(value, Tracer) for value in arguments.values()]):
            return self._inline(arguments, out)
        results = self._run(arguments, schedule, out)
        return results.pack(results)

    @entry_point
    def schedule(self, /, *given: Any, schedule: Schedule | None = None, **named: Any) -> Schedule:
        """The complete schedule that this call would use. With no GPU, it is the one for an H100."""
        return self._schedule(self._bind(given, named)[0], schedule)

    @entry_point
    def explain(
        self, /, *given: Any, schedule: Schedule | None = None, device: Any = None, **named: Any
    ) -> Explanation:
        """Why this call gets its schedule. Print the result. It needs no GPU, and launches nothing.

        `device` is "h100" or the path of a profile. By default it is the call's GPU, or else an H100.
        """
        function, taken = self._main(self._bind(given, named)[0], schedule)
        return function._explain(self._name, taken, schedule, device)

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
        function, taken = self._main(self._bind(given, named)[0], schedule)
        quickest = function._tune(taken, schedule, candidates)
        shortcuts.forget()
        return quickest

    @entry_point
    def ptx(self, /, *given: Any, schedule: Schedule | None = None, arch: str = "sm_90", **named: Any) -> str:
        """The PTX that this call would run on `arch`. It needs no GPU."""
        function, taken = self._main(self._bind(given, named)[0], schedule)
        return function._compile(taken, schedule, arch).ptx

    def _bind(self, given: tuple[Any, ...], named: dict[str, Any]) -> tuple[Arguments, Any]:
        """The flat arguments, and `out`. A function with a parameter of that name keeps it."""
        out = None
        if "out" in named and "out" not in self._signature.parameters:
            named = dict(named)
            out = named.pop("out")
            check_nesting("out", tuple(out) if isinstance(out, list) else out)
        if (defaults := self._defaults.get(form := (len(given), *named))) is None:
            defaults = self._defaults.add(form, self._bind_blanks(len(given), named))
        arguments = {**defaults, **dict(zip(self._names, given, strict=False)), **named}
        if self._watched is not None:
            self._watched.complete(
                arguments, [name for name in self._names[len(given) :] if name not in named]
            )
        for keyword in self._keywords:
            if is_branch(arguments[keyword]):
                check_nesting(keyword, arguments[keyword])
                arguments |= _numbered(keyword, arguments.pop(keyword))
        return arguments, out

    def _bind_blanks(self, count: int, keywords: Collection[str]) -> Arguments:
        """Every parameter in order, with None for those that are given."""
        try:
            bound = self._signature.bind(*[None] * count, **dict.fromkeys(keywords))
        except TypeError as error:
            clashes = [name for name in _OPTIONS if repr(name) in str(error) and "missing" in str(error)]
            hint = (
                f"; explain, tune and ptx have their own {clashes[0]}, so pass it by position"
                if clashes
                else ""
            )
            raise ArgumentTypeError(f"{self._name}{self._signature}: {error}{hint}") from None
        bound.apply_defaults()
        return dict(bound.arguments)

    def _run(
        self, arguments: Arguments, schedule: Schedule | None = None, out: Any = None, skip: Any = None
    ) -> Results:
        """If the 0-d array `skip` is true at run time, results that are rows need not be written."""

        def in_full() -> tuple[Any, ...]:
            pending = self._start(arguments, schedule, out, skip)
            pending.launch()
            if (recording := listening.get()) is not None:
                recording.numbers = self._numbers(arguments)
            return pending.pack, *[buffer.owner for buffer in pending.results]

        names, values = tuple(arguments), (*arguments.values(), skip)
        site: tuple[Any, ...] = self, schedule, names, "flat"
        if self._watched is not None:
            # These values are the snapshot's, even if they have changed since, as before a backward pass.
            snapshot = arguments[OUTSIDE]
            site, values = (
                (*site, snapshot.number),
                tuple([None if each is snapshot else each for each in values]),
            )
        pack, *arrays = in_full() if out is not None else shortcuts.call(site, values, in_full, (), names)
        if self._watched is not None and (recording := listening.get()) is not None:
            recording.is_whole &= not snapshot.reads.obstacle
            recording.is_current = snapshot.reads.are_unchanged
        results = Results(arrays)
        results.pack = pack
        return results

    def _numbers(self, arguments: Arguments) -> Numbers | None:
        """The numbers that a shortcut for this call can take new values of."""
        return None

    def _schedule(self, arguments: Arguments, schedule: Schedule | None = None) -> Schedule:
        function, taken = self._main(arguments, schedule)
        return function._plan(taken, schedule).schedule

    def _gradient(self, wrt: str | tuple[str, ...], with_value: bool = False) -> "Op":
        if (known := self._gradients.get((wrt, with_value))) is not None:
            return known
        keyword = "upstream"
        while keyword in self._signature.parameters:
            keyword += "_"
        gradient = self._differentiate(Origin(self, wrt, with_value, keyword))
        return self._gradients.setdefault((wrt, with_value), gradient)

    def _with_upstream(self, arguments: Arguments, upstreams: Sequence[Any]) -> Arguments:
        """For a gradient op: its arguments, from those of its origin and one upstream for each result."""
        return arguments | _numbered(self._keywords[-1], upstreams)

    @abc.abstractmethod
    def _start(
        self, arguments: Arguments, schedule: Schedule | None, out: Any, skip: Any = None
    ) -> Pending: ...

    @abc.abstractmethod
    def _layout(self, arguments: Arguments) -> Layout:
        """It reads no array, so any may be a blank `Buffer`."""

    @abc.abstractmethod
    def _main(self, arguments: Arguments, schedule: Schedule | None) -> tuple[Any, Arguments]:
        """The row function whose kernel takes the schedule, and the arguments that it has taken."""

    @abc.abstractmethod
    def _inline(self, arguments: Arguments, out: Any) -> Any:
        """The call inside another row function, and so in its kernel."""

    @abc.abstractmethod
    def _differentiate(self, origin: Origin) -> "Op": ...


def _numbered(keyword: str, values: Sequence[Any]) -> Arguments:
    return {f"{keyword}[{position}]": value for position, value in enumerate(leaves(tuple(values)))}
