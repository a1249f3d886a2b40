"""A workload and a choice, bound to a backend and to the layouts of its operands."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from credit_numba.dispatch.allocation import allocate, model_for_scratch
from credit_numba.dispatch.libraries import describe
from credit_numba.dispatch.placement import run
from credit_numba.kernel.backend import Backend
from credit_numba.kernel.buffer import Buffer, blank
from credit_numba.ops.pipelined.workload import Choice, Workload, stages_of
from credit_numba.sync import Pipeline
from credit_numba.sync.launching import Mode
from credit_numba.sync.prepared import Prepared
from credit_numba.sync.timeline import Timeline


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
        self._backend = backend
        stages = stages_of(workload, choice, backend.limits)
        is_in_order = choice.link == "stream" or not (stages.dependencies or backend.limits.has_clusters)
        self._pipeline = Pipeline(
            stages.in_order, stages.dependencies, launch="stream" if is_in_order else launch
        )
        (rows, outputs, channels, *_), dtype = workload.second, like[0].dtype
        given = {name: each._replace(owner=None) for name, each in zip(workload.operands, like, strict=True)}
        self._layouts = given | {
            "y": blank((rows, outputs), dtype),
            "h": blank((rows, workload.first.result_columns), dtype),
            "attended": blank((rows if workload.heads else 0, channels), dtype),
            "sums1": stages.first.sums_of_splits,
            "sums2": stages.second.sums_of_splits,
        }
        self.prepared = Prepared(self._pipeline, backend, self._layouts)
        self._scratch = list(self.prepared.layouts.values())[len(given) + 1 :]

    def __call__(self, matrices: Sequence[Buffer], y: Buffer) -> None:
        run(self._backend, self.prepared, self._with_scratch(matrices, y))

    def trace(self, matrices: Sequence[Buffer], y: Buffer) -> Timeline:
        traced, arrays = (
            Prepared(self._pipeline, self._backend, self._layouts, True),
            self._with_scratch(matrices, y),
        )
        times = [np.zeros(each.shape, each.dtype) for each in list(traced.layouts.values())[len(arrays) :]]
        run(self._backend, traced, [*arrays, *[describe("times", each) for each in times]])
        return self._pipeline._timeline(times)  # noqa: SLF001

    def _with_scratch(self, matrices: Sequence[Buffer], y: Buffer) -> list[Any]:
        model = model_for_scratch([y, *matrices])
        # An empty array is never touched, so any other can stand in for it.
        return [
            *matrices,
            y,
            *[allocate(model, each.shape, each.dtype) if each.size else y for each in self._scratch],
        ]
