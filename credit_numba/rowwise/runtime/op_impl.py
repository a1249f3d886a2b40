"""The interface through which the rest of the package runs, inspects and differentiates an op."""

import abc
import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Any

from credit_numba.dispatch.launch_cache import shortcuts
from credit_numba.dispatch.launch_cache.recording import Numbers, listening
from credit_numba.errors import ArgumentTypeError
from credit_numba.kernel.cache import BoundedCache
from credit_numba.kernel.nested import check_nesting, is_branch, leaves
from credit_numba.rowwise.autodiff.origin import Origin
from credit_numba.rowwise.frontend.axes import as_axis
from credit_numba.rowwise.frontend.outside.watch import OUTSIDE, Watched
from credit_numba.rowwise.runtime.call import Pending
from credit_numba.rowwise.runtime.layout import Layout
from credit_numba.rowwise.runtime.memory_order import ORDER
from credit_numba.rowwise.schedule import Schedule

_OPTIONS = ("arch", "candidates", "device")
Arguments = dict[str, Any]


class Results(list[Any]):
    """A call's results, flat."""

    pack: Callable[[Sequence[Any]], Any]
    totals: tuple[tuple[str, Any], ...] = ()  # as in `Pending`


class OpBase:
    """The base of `Op`, for code that recognises an op and that `Op` itself calls."""

    _impl: "OpImpl"


def impl(op: OpBase) -> "OpImpl":
    return op._impl


class OpImpl(abc.ABC):
    """The object behind an `Op`. Users never see it, and `impl(op)` returns it.

    Its methods take flat `arguments`: the caller's own values by name, as `bind` returns them.
    """

    def __init__(self, name: str, signature: inspect.Signature, origin: Origin | None = None) -> None:
        self.name, self.signature, self.origin = name, signature, origin
        self.module, self.names = type(self).__module__, tuple(signature.parameters)
        # For a user's function and its gradients. A shipped op reads nothing that changes.
        self.watched: Watched | None = None if origin is None else origin.op.watched
        # Runs this op or its gradients on DTensors, if running it on each rank's rows is not enough.
        self.sharding_rule: Callable[..., Any] | None = None if origin is None else origin.op.sharding_rule
        # Whether the flat argument `axis` says where the rows lie. A user's parameter of that name does not.
        self.takes_axis: bool = origin is not None and origin.op.takes_axis
        self._keywords: tuple[str, ...] = () if origin is None else (*origin.op._keywords, origin.keyword)
        self._gradients: dict[Any, OpImpl] = {}
        # For each count of positional arguments and set of keywords that fits the signature.
        self._defaults: BoundedCache[Arguments] = BoundedCache()

    def bind(self, given: tuple[Any, ...], named: dict[str, Any]) -> tuple[Arguments, Any]:
        """The flat arguments, and `out`. A function with a parameter named `out` or `axis` keeps it."""
        out = None
        if "out" in named and "out" not in self.signature.parameters:
            named = dict(named)
            out = named.pop("out")
            check_nesting("out", tuple(out) if isinstance(out, list) else out)
        if (defaults := self._defaults.get(form := (len(given), *named))) is None:
            defaults = self._defaults.add(form, self._bind_blanks(len(given), named))
        arguments = {**defaults, **dict(zip(self.names, given, strict=False)), **named}
        if self.watched is not None:
            self.watched.complete(arguments, [name for name in self.names[len(given) :] if name not in named])
        if self.takes_axis and "axis" in arguments:
            arguments["axis"] = as_axis(arguments["axis"])
        for keyword in self._keywords:
            if is_branch(arguments[keyword]):
                check_nesting(keyword, arguments[keyword])
                arguments |= _numbered(keyword, arguments.pop(keyword))
        return arguments, out

    def _bind_blanks(self, count: int, keywords: Collection[str]) -> Arguments:
        """Every parameter in order, with None for those that are given."""
        options = {ORDER, "axis"} if self.takes_axis else {ORDER}
        keywords = [name for name in keywords if name in self.names or name not in options]
        try:
            bound = self.signature.bind(*[None] * count, **dict.fromkeys(keywords))
        except TypeError as error:
            clashes = [name for name in _OPTIONS if repr(name) in str(error) and "missing" in str(error)]
            hint = (
                f"; explain, tune and ptx have their own {clashes[0]}, so pass it by position"
                if clashes
                else ""
            )
            raise ArgumentTypeError(f"{self.name}{self.signature}: {error}{hint}") from None
        bound.apply_defaults()
        return dict(bound.arguments)

    def run(self, arguments: Arguments, schedule: Schedule | None = None, out: Any = None) -> Results:
        """Launches the call, through the launch cache if it has no `out`."""

        def in_full() -> tuple[Any, ...]:
            pending = self.start(arguments, schedule, out)
            pending.launch()
            if (recording := listening.get()) is not None:
                recording.numbers = self.numbers(arguments)
            totals = tuple([(name, buffer.owner) for name, buffer in pending.totals])
            return pending.pack, totals, *[buffer.owner for buffer in pending.results]

        names, values = tuple(arguments), tuple(arguments.values())
        site: tuple[Any, ...] = self, schedule, names, "flat"
        if self.watched is not None:
            # These values are the snapshot's, even if they have changed since, as before a backward pass.
            snapshot = arguments[OUTSIDE]
            site, values = (
                (*site, snapshot.number),
                tuple([None if each is snapshot else each for each in values]),
            )
        pack, totals, *arrays = (
            in_full() if out is not None else shortcuts.call(site, values, in_full, (), names)
        )
        if self.watched is not None and (recording := listening.get()) is not None:
            recording.is_whole &= not snapshot.reads.obstacle
            recording.conditions.add(snapshot.reads.are_unchanged)
        results = Results(arrays)
        results.pack, results.totals = pack, totals
        return results

    def numbers(self, arguments: Arguments) -> Numbers | None:
        """The numbers that a shortcut for this call can take new values of."""
        return None

    def schedule(self, arguments: Arguments, schedule: Schedule | None = None) -> Schedule:
        """The complete schedule that this call would use."""
        function, taken = self.main(arguments, schedule)
        return function.plan(taken, schedule).schedule

    def gradient(self, wrt: str | tuple[str, ...], with_value: bool = False) -> "OpImpl":
        """The op that gives the gradient with respect to the parameters in `wrt`."""
        if (known := self._gradients.get((wrt, with_value))) is not None:
            return known
        keyword = "upstream"
        while keyword in self.signature.parameters:
            keyword += "_"
        gradient = self.differentiate(Origin(self, wrt, with_value, keyword))
        return self._gradients.setdefault((wrt, with_value), gradient)

    def with_upstream(self, arguments: Arguments, upstreams: Sequence[Any]) -> Arguments:
        """For a gradient op: its arguments, from those of its origin and one upstream for each result."""
        return arguments | _numbered(self._keywords[-1], upstreams)

    @abc.abstractmethod
    def start(self, arguments: Arguments, schedule: Schedule | None, out: Any) -> Pending:
        """Checks the call and allocates its results, but launches nothing yet."""

    @abc.abstractmethod
    def layout(self, arguments: Arguments) -> Layout:
        """The results' shapes and dtypes. It reads no array, so any may be a blank `Buffer`."""

    @abc.abstractmethod
    def main(
        self, arguments: Arguments, schedule: Schedule | None, with_copies: bool = False
    ) -> tuple[Any, Arguments]:
        """The row function whose kernel takes the schedule, and the arguments that it has taken.

        Where the kernel reads a copy of an argument, that is only a layout, unless `with_copies`.
        """

    @abc.abstractmethod
    def inline(self, arguments: Arguments, out: Any) -> Any:
        """The call inside another row function, and so in its kernel."""

    @abc.abstractmethod
    def differentiate(self, origin: Origin) -> "OpImpl":
        """A new gradient op. Callers use `gradient`, which keeps it."""


def _numbered(keyword: str, values: Sequence[Any]) -> Arguments:
    return {f"{keyword}[{position}]": value for position, value in enumerate(leaves(tuple(values)))}
