"""What a call costs the host."""

from collections.abc import Sequence
from typing import Any, NamedTuple
from unittest import mock

from bench.calls import first, kernels, warm
from bench.calls.titles import TITLES
from bench.harness.results import Record, variant_of
from bench.harness.suite import Sharing, Suite, Task
from credit_numba import ops


class Point(NamedTuple):
    name: str


class Calls(Suite):
    """Time the host's share of warm calls and of first ones, and count the kernels that new shapes need."""

    sharing = Sharing.ONE_PROCESS

    def points(self) -> Sequence[Point]:
        return list(map(Point, TITLES))

    def contenders(self, point: Point) -> Sequence[str]:
        return list(TITLES[point.name])

    def measure(self, task: Task) -> list[Record]:
        part, names = task.point.name, task.contenders
        return [Record(part, *each) for each in zip(names, self._figures(part, names), strict=True)]

    def _figures(self, part: str, names: Sequence[str]) -> list[dict[str, Any]]:
        if part == "kernels":
            series = [kernels.SERIES[variant_of(name)][: 2 if self.is_dry else None] for name in names]
            return [{"kernels": kernels.count(ops.softmax, shapes)} for shapes in series]
        return (warm if part == "warm" else first).measure(names, self.device)

    def stand_ins(self) -> dict[str, Any]:
        return {
            "bench.calls.first.in_new_processes": lambda calls, start, **_: [call() for call in calls],
            "bench.calls.warm._CALLS": 1,
            "bench.calls.warm._ROUNDS": 1,
            "numba.cuda.as_cuda_array": lambda tensor: tensor,
            "credit_numba.jit": mock.MagicMock(),
            "numba.cuda.jit": mock.MagicMock(),
        }
