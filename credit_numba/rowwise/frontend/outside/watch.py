"""Keeps a user's row function in step with the values that it reads from outside.

Each call takes a `Snapshot` along with its arguments, and so does its backward pass.
"""

import enum
import inspect
import itertools
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from credit_numba.errors import RowFunctionError
from credit_numba.kernel.cache import BoundedCache
from credit_numba.rowwise.frontend import ambiguous, spelling
from credit_numba.rowwise.frontend.definition import Taken, Written
from credit_numba.rowwise.frontend.outside.reads import Reads
from credit_numba.rowwise.frontend.outside.recorded import Recorded, graph_of
from credit_numba.rowwise.frontend.questions import Answered, Questions, Runs
from credit_numba.rowwise.frontend.tracer import FUNCTIONS

# The name of the argument that holds the snapshot, and once the arguments are taken, the recorded body.
OUTSIDE = "outside?"
_SNAPSHOTS_KEPT = 8
_numbers = itertools.count()


class Snapshot:
    """The outside values of some functions at one time, and the body's runs with those values."""

    def __init__(self, functions: tuple[Any, ...]) -> None:
        self.functions, self.reads, self.number = functions, Reads(functions), next(_numbers)
        self.defaults: dict[str, Any] | None = None
        self.runs: Runs[Recorded] = Runs()

    def __repr__(self) -> str:
        return self.reads.digest[:32]


class Snapshots:
    """The latest few for each tuple of functions, since values often return, as a training flag does."""

    def __init__(self) -> None:
        self._latest: BoundedCache[list[Snapshot]] = BoundedCache(64)

    def now(self, *functions: Any) -> Snapshot:
        known = self._latest.get(key := tuple(map(id, functions)), [])
        for snapshot in known:
            if snapshot.reads.are_unchanged():
                if snapshot is not known[0]:
                    self._latest.add(key, [snapshot, *[each for each in known if each is not snapshot]])
                return snapshot
        snapshot = Snapshot(functions)
        if not snapshot.reads.obstacle:
            self._latest.add(key, [snapshot, *known[: _SNAPSHOTS_KEPT - 1]])
        return snapshot


class Watched(Written):
    """A user's function. Its body runs once for each snapshot and layout, and is replayed after that."""

    def __init__(self, function: Callable[..., Any], rules: Any) -> None:
        super().__init__(function, rules)
        self.function, self._snapshots = function, Snapshots()
        self._runs: BoundedCache[Recorded] = BoundedCache(32)  # by digest, so that equal runs share plans

    def snapshot(self, arguments: Iterable[Any] = ()) -> Snapshot:
        """Functions, classes and enums among the arguments may read outside values too."""
        others = [each for each in arguments if callable(each) or isinstance(each, enum.Enum)]
        return self._snapshots.now(self.function, *others)

    def complete(self, arguments: Taken, omitted: Iterable[str]) -> None:
        """Add the snapshot to a call's arguments, and give those that it omitted today's defaults."""
        snapshot = self.snapshot()
        if snapshot.defaults is None:
            parameters = inspect.signature(self.function).parameters
            snapshot.defaults = {
                name: each.default for name, each in parameters.items() if each.default is not each.empty
            }
        arguments |= {name: snapshot.defaults[name] for name in omitted if name in snapshot.defaults}
        if any([callable(each) or isinstance(each, enum.Enum) for each in arguments.values()]):
            snapshot = self.snapshot(arguments.values())
        arguments[OUTSIDE] = snapshot

    def recorded(self, snapshot: Snapshot, own: Taken, layout: Hashable) -> Recorded:
        """The body's run on its `own` arguments, with the snapshot's values."""
        if (found := snapshot.runs.find(layout, own)) is not None:
            return found[0]
        if snapshot.runs and not (snapshot.reads.are_unchanged() or snapshot.reads.obstacle):
            raise RowFunctionError(
                f"a value that {self.name} reads from outside has changed since this graph was traced, and "
                "these shapes are new to it; trace it again, or pass the value as an argument"
            )
        (run, answered), is_torch = spelling.until_consistent(trace := lambda: self._run(own))
        if not snapshot.reads.are_unchanged():
            # A counter of calls or a memo is harmless, as long as the next row would get the same.
            if spelling.until_consistent(trace)[0][0].digest != run.digest:
                cause = snapshot.reads.obstacle or "a value that it changes itself"
                raise RowFunctionError(
                    f"{self.name} computes something else each time that it runs, since it reads {cause}, "
                    "but all rows share one kernel; work that value out first, and pass it as an argument"
                )
            if not snapshot.reads.obstacle:
                snapshot.reads = Reads(snapshot.functions)
        if is_torch and "torch" in sys.modules:
            snapshot.reads.add(sys.modules["torch"].get_default_dtype)
        run = self._runs.get(run.digest) or self._runs.add(run.digest, run)
        snapshot.runs.add(layout, run, answered)
        return run

    def _run(self, own: Taken) -> tuple[Recorded, Sequence[Answered]]:
        runs, questions, batch = [], Questions(own), self.batch(own)

        def record(stand_ins: Taken) -> Any:
            returned = Written.body(self, stand_ins)
            runs.append(Recorded(graph_of(stand_ins), returned))
            return returned

        ambiguous.traced_unless_per_row(record, own, batch, self.rules.per_row, questions)
        return runs[0], questions.answered

    def _called(self, given: tuple[Any, ...], named: dict[str, Any], is_inlined: bool) -> Any:
        with spelling.of_row_function(self, (self.function, *given, *named.values())):
            returned = FUNCTIONS["along_every_path"](self.function, given, named, is_inlined)
            return returned if is_inlined else FUNCTIONS["torch results"](returned)

    def body(self, stand_ins: Taken, is_inlined: bool = False) -> Any:
        if is_inlined:  # the caller's snapshot covers it
            return super().body(stand_ins, is_inlined)
        return stand_ins[OUTSIDE].replay(graph_of(stand_ins))
