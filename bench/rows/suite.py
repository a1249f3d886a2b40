"""The CREDIT paper's six workloads."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import torch

from bench.harness.contest import Contest, Form, Verdict
from bench.harness.first_call import measure_first_call
from bench.harness.inductor import MODE, compiled
from bench.harness.inputs import random_tensors
from bench.harness.results import Record
from bench.harness.schedules import spelled
from bench.harness.suite import Task
from bench.harness.timing import Tensors
from bench.rows.check import check_rows
from bench.rows.formulas import FORMULAS, REFERENCES
from bench.rows.points import EXTRA_POINTS, HEADLINE_WIDTH, MAIN_POINTS, WORKLOADS, FirstCall, Point
from credit_numba import CreditError, Schedule, ops

_WARM_UP_ROWS = 8  # enough to compile our kernels and Triton's, and few enough for all workers to have them


class Rows(Contest):
    """Time the six row workloads beside the ceiling, torch.compile, tuned Triton and our other schedules."""

    alone = (FirstCall,)

    def points(self) -> Sequence[Point | FirstCall]:
        return [*MAIN_POINTS, *EXTRA_POINTS, *map(FirstCall, WORKLOADS)]

    def contenders(self, point: Point | FirstCall) -> Sequence[str]:
        if isinstance(point, FirstCall) or point.is_extra:
            return ["ours"]
        return ["ours", "one_block", "two_barrier", "compile", "triton"]

    def forms(self, point: Point, contender: str) -> list[Form]:
        if contender == "compile":
            return [Form(compiled(FORMULAS[point.workload]), MODE, tunes=True)]
        if contender == "triton":
            from bench.rows import triton_peer  # so that it can fail only where it is used

            return triton_peer.candidates(point)
        op, forms, dtype = getattr(ops, point.workload), [], getattr(torch, point.dtype)
        inputs = [torch.empty(shape, dtype=dtype, device=self.device) for shape in point.shapes]
        for request in _requests(point, contender):
            with contextlib.suppress(*[CreditError] * (request is not None)):
                # Spelled out, so that the warm-up on a few rows compiles the kernel that all the rows get.
                schedule = op.schedule(*inputs, schedule=request)
                forms.append(Form(functools.partial(op, schedule=schedule), spelled(schedule)))
        return forms

    def inputs(self, point: Point) -> Tensors:
        return random_tensors(WORKLOADS[point.workload].arguments, point.shapes, point.dtype, self.device)

    def warm_up_inputs(self, point: Point) -> Tensors:
        return self.inputs(point._replace(few_rows=_WARM_UP_ROWS))

    def check(self, point: Point, contender: str, inputs: list[Tensors], outputs: list[Tensors]) -> Verdict:
        dtypes = [getattr(torch, point.dtype)] * WORKLOADS[point.workload].matrices_written
        dtypes = [torch.int8, torch.float32] if point.writes_int8 else dtypes
        return check_rows(REFERENCES[point.workload], dtypes, inputs, outputs)

    def measure(self, task: Task) -> list[Record]:
        if not isinstance(first := task.point, FirstCall):
            return super().measure(task)
        point = Point(first.workload, HEADLINE_WIDTH)
        return [measure_first_call(first.name, getattr(ops, first.workload), self.inputs(point))]


def _requests(point: Point, contender: str) -> Sequence[Schedule | None]:
    if contender == "one_block":
        counts = (128, 256, 512) if point.width <= 8192 else (256, 512, 1024)
        keeps: tuple[Any, ...] = ("shared", "registers", "reread")
        return [Schedule(cluster=1, threads=threads, keep=keep) for keep in keeps for threads in counts]
    if contender == "two_barrier":
        return [Schedule(cluster=size, keep="shared", exchange="barrier") for size in (2, 4, 8)]
    return [None]
