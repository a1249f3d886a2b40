"""The results of a call whose rows were moved, or whose arrays are not in C order."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from credit_numba.dispatch.allocation import allocate, model_among
from credit_numba.kernel.buffer import Buffer
from credit_numba.rowwise.frontend.arguments import Static
from credit_numba.rowwise.frontend.axes import Move
from credit_numba.rowwise.frontend.batch import Labels
from credit_numba.rowwise.frontend.definition import Taken
from credit_numba.rowwise.runtime.call import Call, Pending
from credit_numba.rowwise.runtime.layout import Layout
from credit_numba.rowwise.runtime.memory_order import (
    ORDER,
    blank_results,
    is_in_c_order,
    order_of,
    result_axes,
)
from credit_numba.rowwise.runtime.moved import Copy, Moved, unmoved, view
from credit_numba.rowwise.runtime.op_impl import Arguments
from credit_numba.rowwise.runtime.out import is_flat, take_out

# Among taken arguments: the layouts of the results as the kernel writes them, with None for a dense one.
RESULTS = "results?"
Launch = Callable[[], None]


class MovedResults:
    """Where a kernel writes each result: in a view of the caller's array, or else in scratch."""

    def __init__(self, taken: Taken, moved: Moved | None, inner: Layout, order: Labels | None) -> None:
        self._taken, self._moved, self._inner = taken, moved, inner
        self._outer, self._given = (inner, taken) if moved is None else (moved.layout(inner), moved.given)
        self._order = order_of(self._outer, self._given) if order is None else order
        self._moves = list(
            map(moved.as_read, self._outer.result_moves) if moved else map(Move.none, inner.shapes)
        )

    @classmethod
    def of(
        cls, arguments: Arguments, taken: Taken, moved: Moved | None, layout_of: Callable[[Taken], Layout]
    ) -> "MovedResults | None":
        """None if the results are just what the kernel writes, in C order."""
        order, arrays = arguments.get(ORDER), [each for each in taken.values() if isinstance(each, Buffer)]
        if moved is None and (order == () or (order is None and all(map(is_in_c_order, arrays)))):
            return None
        results = cls(taken, moved, layout_of(taken), order)
        return results if moved or results._order else None

    def taken(self) -> Taken:
        """The call's arguments, with `RESULTS`."""
        layouts = map(self._view, itertools.count(), blank_results(self._outer, self._order))
        return self._taken | {RESULTS: Static(tuple(layouts))}

    def _view(self, position: int, result: Buffer) -> Buffer | None:
        move, (labels, _) = self._moves[position], self._inner.results[position]
        if move.repeated or (moved := view(result, move)) is None:
            return None
        is_refused = (self._inner.is_summed(labels) and moved.order != "C") or not is_flat(moved, labels)
        return None if is_refused else moved

    def _allocate(self, out: Sequence[Buffer | None]) -> tuple[list[Buffer], list[Buffer], list[Copy]]:
        """The caller's results, what the kernel writes, and the copies that follow it."""
        model = model_among([each for each in self._given.values() if isinstance(each, Buffer)])
        results, written, copies = [], [], []
        for position, axes in enumerate(result_axes(self._outer, self._order)):
            move, (_, dtype) = self._moves[position], self._outer.results[position]
            result = (out and out[position]) or allocate(model, move.shape, dtype, axes)
            if (moved := self._view(position, result)) is None:
                moved = allocate(model, move.moved, dtype)
                copies.append(Copy(unmoved(moved, move), result.broadcast(move.padded)))
            results.append(result)
            written.append(moved)
        return results, written, copies

    def start(self, out: Any, call_for: Callable[..., Call], start_copy: Callable[[Copy], Launch]) -> Pending:
        """`call_for(taken, out, overwritten)` is the kernel's call."""
        targets, overwritten = ((), ()) if out is None else take_out(out, self._outer, self._given)
        taken, (results, written, after) = self.taken(), self._allocate(targets)
        call, launches = call_for(taken, () if out is None else written, overwritten), []
        for name, (scratch, copy) in ({} if self._moved is None else self._moved.copies()).items():
            taken[name] = scratch
            launches.append(start_copy(copy))
            if scratch.device is None and scratch.dtype.kind in "iu":  # `call.start` checks such indices
                launches.pop()()
        pending = call.start(taken, written)
        launches += [pending.launch, *map(start_copy, after)]

        def launch() -> None:
            for each in launches:
                each()

        return pending._replace(results=results, launch=launch)
