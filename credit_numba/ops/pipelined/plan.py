"""A workload and a choice, bound to a backend and to the layouts of its three matrices."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from credit_numba.dispatch.allocation import allocate, model_for_scratch
from credit_numba.dispatch.libraries import describe
from credit_numba.dispatch.placement import run
from credit_numba.errors import DeadlockError
from credit_numba.kernel.backend import Backend
from credit_numba.kernel.buffer import Buffer, blank
from credit_numba.ops.pipelined.workload import Choice, Workload, stages_of
from credit_numba.sync import Pipeline
from credit_numba.sync.launching import Mode
from credit_numba.sync.prepared import Prepared
from credit_numba.sync.reports import new_report, take_fault
from credit_numba.sync.timeline import Timeline

_GIVEN = ("x", "w1", "w2")
# Their waits always end, so this is only for a GPU that has stopped.
_TIME_LIMIT = 60
_report_of: Callable[..., Buffer] = functools.cache(new_report)


class Plan:
    """`launch` is how overlapping stages start, as for a `Pipeline`."""

    def __init__(
        self,
        backend: Backend,
        workload: Workload,
        choice: Choice,
        like: Sequence[Buffer],
        launch: Mode | None = None,
    ) -> None:
        self._backend, self._report = backend, _report_of(backend)
        stages = stages_of(workload, choice, backend.limits)
        is_in_order = choice.link == "stream" or not (stages.dependencies or backend.limits.has_clusters)
        self._pipeline = Pipeline(
            stages.in_order,
            stages.dependencies,
            launch="stream" if is_in_order else launch,
            time_limit=_TIME_LIMIT,
        )
        (rows, hidden, *_), (_, outputs, channels, _), dtype = workload.first, workload.second, like[0].dtype
        self._layouts = {name: each._replace(owner=None) for name, each in zip(_GIVEN, like, strict=True)} | {
            "y": blank((rows, outputs), dtype),
            "h": blank((rows, hidden), dtype),
            "attended": blank((rows if workload.heads else 0, channels), dtype),
            "sums1": stages.first.sums_of_splits,
            "sums2": stages.second.sums_of_splits,
        }
        self.prepared = Prepared(self._pipeline, backend, self._layouts, self._report)
        self._scratch = list(self.prepared.layouts.values())[len(_GIVEN) + 1 :]

    def __call__(self, matrices: Sequence[Buffer], y: Buffer) -> None:
        run(self._backend, self._launch, self._with_scratch(matrices, y))
        self.check()

    def _launch(self, arrays: Sequence[Any], stream: Any) -> None:
        self.check()
        self.prepared(arrays, stream)

    def check(self) -> None:
        """With device arrays, the fault may be that of any earlier op."""
        if fault := take_fault(self._report):
            raise DeadlockError(
                f"tile {fault.own_row, fault.own_column} of an op's kernel {fault.stage + 1} gave up "
                f"waiting after {_TIME_LIMIT} s, and that call's result is not valid; "
                'if the GPU is being paused, as by a debugger, pass sync="stream"'
            )

    def trace(self, matrices: Sequence[Buffer], y: Buffer) -> Timeline:
        traced, arrays = (
            Prepared(self._pipeline, self._backend, self._layouts, self._report, True),
            self._with_scratch(matrices, y),
        )
        times = [np.zeros(each.shape, each.dtype) for each in list(traced.layouts.values())[len(arrays) :]]
        run(self._backend, traced, [*arrays, *[describe("times", each) for each in times]])
        self.check()
        return self._pipeline._timeline(times)

    def _with_scratch(self, matrices: Sequence[Buffer], y: Buffer) -> list[Any]:
        model = model_for_scratch([y, *matrices])
        # An empty array is never touched, so any other can stand in for it.
        return [
            *matrices,
            y,
            *[allocate(model, each.shape, each.dtype) if each.size else y for each in self._scratch],
        ]
