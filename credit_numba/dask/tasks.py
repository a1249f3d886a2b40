"""What Dask's workers run on each chunk of rows.

A row function travels as its traced graph. A worker then needs neither the user's module nor its globals, and
what the body read from outside has the values that it had at the call.
"""

import copy
import functools
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle
import numpy as np

from credit_numba.dispatch.libraries import describe_input
from credit_numba.dispatch.placement import select_backend
from credit_numba.intrinsics.convert import INT64
from credit_numba.kernel.buffer import Buffer, blank
from credit_numba.kernel.cache import BoundedCache
from credit_numba.rowwise.compile import compile_traced
from credit_numba.rowwise.frontend.trace import Traced
from credit_numba.rowwise.runtime.call import Call
from credit_numba.rowwise.runtime.keys import plan_key
from credit_numba.rowwise.runtime.op_impl import impl
from credit_numba.rowwise.runtime.parts import ROW_NUMBERS, part_of, row_numbers, with_row_numbers
from credit_numba.rowwise.runtime.plan import Plan, target_of
from credit_numba.rowwise.schedule import Schedule
from credit_numba.rowwise.targets.cuda.emit.kernel import kernel_source

# Stands for an array that a task does not have. The host's checks pass over arrays on a device.
ABSENT = blank((), INT64)._replace(device=0)


@dataclass(frozen=True)
class TracedTask:
    """A part of a row function's call. Its sums over rows are the part's own, as `part_of` gives them."""

    pickled: bytes  # the function's name, and its `Traced`
    numbers: dict[str, int | float]
    schedule: Schedule

    @classmethod
    def of(cls, name: str, traced: Traced, taken: Mapping[str, Any], schedule: Schedule) -> "TracedTask":
        graph = copy.copy(traced.graph)
        graph.forget_the_body()
        numbers = {
            name: int(value) if isinstance(value, int) else float(value)
            for name, value in taken.items()
            if isinstance(value, int | float)
        }
        return cls(cloudpickle.dumps((name, traced._replace(graph=graph, pack=list))), numbers, schedule)

    def __call__(self, slices: Sequence[slice], arrays: Mapping[str, Any]) -> list[np.ndarray]:
        return _loaded(self.pickled).run(slices, arrays, self.numbers, self.schedule)


@dataclass(frozen=True)
class OpTask:
    """A call of an op that is several row functions, and whose rows are independent."""

    op: Any
    constants: dict[str, Any]
    schedule: Schedule | None

    def __call__(self, slices: Sequence[slice], arrays: Mapping[str, Any]) -> list[np.ndarray]:
        return list(impl(self.op).run(self.constants | dict(arrays), self.schedule))


class _Loaded:
    def __init__(self, name: str, traced: Traced) -> None:
        self._whole = with_row_numbers(compile_traced(traced))
        self._source_of = functools.cache(lambda variant: kernel_source(variant, name))
        self._calls: BoundedCache[Call] = BoundedCache()

    def run(
        self,
        slices: Sequence[slice],
        arrays: Mapping[str, Any],
        numbers: dict[str, int | float],
        schedule: Schedule,
    ) -> list[np.ndarray]:
        batch, leading = self._whole.batch, tuple([each.stop - each.start for each in slices])
        # The graph has the strides of a dense array's rows, if those have several axes.
        arrays = {
            name: np.asarray(each, order="C" if name in batch.blocks else None)
            for name, each in arrays.items()
        }
        if ROW_NUMBERS in batch.buffers:
            arrays[ROW_NUMBERS] = row_numbers(batch.leading, slices)
        buffers: dict[str, Any] = {name: describe_input(name, each) for name, each in arrays.items()}
        call = self._call(leading, buffers, schedule)
        pending = call.start(dict.fromkeys(batch.buffers, ABSENT) | numbers | buffers)
        pending.launch()
        return [result.owner for result in pending.results]

    def _call(self, leading: tuple[int, ...], buffers: dict[str, Buffer], schedule: Schedule) -> Call:
        backend = select_backend(buffers)
        key = backend, schedule, leading, *buffers, *map(plan_key, buffers.values())
        if (call := self._calls.get(key)) is not None:
            return call
        batch = replace(self._whole.batch, leading=leading)
        views = {
            name: batch.view(buffer, batch.labels[name], batch.roles[name])._replace(writable=False)
            for name, buffer in buffers.items()
        }
        plan = Plan(part_of(self._whole, leading, views), target_of(backend), schedule, self._source_of)
        return self._calls.add(key, Call(plan))


@functools.lru_cache(64)
def _loaded(pickled: bytes) -> _Loaded:
    return _Loaded(*pickle.loads(pickled))
